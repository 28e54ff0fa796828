"""A command's output: its two ends in memory, and the whole in a file once there is more."""

from contextlib import suppress
from pathlib import Path

from synapse.contract.errors import ToolError

HEAD_BYTES = 8_000
TAIL_BYTES = 22_000  # test runners and compilers put their verdict last
PAGE_BYTES = HEAD_BYTES + TAIL_BYTES
MAX_FILE_BYTES = 32 * 1024**2


class Output:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._unread = bytearray()  # with its middle taken out
        self._left_out = 0
        self._unsaved = bytearray()
        self._saved = 0
        self.latest = b""  # the end of it all
        self.size = self.taken = 0

    def add(self, data: bytes | bytearray) -> None:
        self.size += len(data)
        self.latest = (self.latest + data)[-HEAD_BYTES:]
        self._unread += data
        if (excess := len(self._unread) - PAGE_BYTES) > 0:
            del self._unread[HEAD_BYTES : HEAD_BYTES + excess]
            self._left_out += excess
        if self._saved < MAX_FILE_BYTES:
            self._unsaved += data
            if len(self._unsaved) > PAGE_BYTES:
                self.save()

    def take(self) -> str:
        """What has come since the last time."""
        head, tail, gap = self._unread[:HEAD_BYTES], self._unread[HEAD_BYTES:], ""
        if self._left_out:
            self.save()
            offset = self.size - len(tail) - self._left_out
            gap = f"\n[{self._left_out} bytes left out. Read them with job(id={self._file.name}, offset={offset}).]\n"
        self._unread, self._left_out, self.taken = bytearray(), 0, self.size
        return (head + gap.encode() + tail).decode(errors="replace")

    def save(self) -> None:
        """A full disk costs only the middle of the output."""
        self._saved += len(self._unsaved)
        with suppress(OSError), self._file.open("ab") as file:
            file.write(self._unsaved)
        self._unsaved.clear()


def read_page(file: Path, offset: int) -> str:
    try:
        with file.open("rb") as stream:
            size = stream.seek(0, 2)
            stream.seek(min(offset, size))
            page = stream.read(PAGE_BYTES)
    except FileNotFoundError:
        raise ToolError(f"There is no job {file.name}. It may have ended with the session or the daemon.") from None
    if offset + len(page) < size:
        return f"{page.decode(errors='replace')}\n[More follows. Continue with offset={offset + len(page)}.]"
    capped = f" Only the first {MAX_FILE_BYTES >> 20} MiB are kept." * (size >= MAX_FILE_BYTES)
    return f"{page.decode(errors='replace')}\n[End of the output.{capped}]"
