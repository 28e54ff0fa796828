"""Keeps a command's output in bounded memory.

The model is given the start and the end of what it has not read yet. Longer output also goes to a file, whose name is
the job's id, and from which the model can read the middle a page at a time.
"""

import os
from contextlib import suppress
from pathlib import Path

from synapse.contract.errors import ToolError

HEAD_BYTES = 8_000
TAIL_BYTES = 22_000  # The end gets more room, because test runners and compilers put their verdict last.
PAGE_BYTES = HEAD_BYTES + TAIL_BYTES
MAX_FILE_BYTES = 32 * 1024**2


class Output:
    """All that one command has printed so far."""

    def __init__(self, file: Path) -> None:
        self.size = 0  # It has printed this many bytes.
        self.taken = 0  # This was `size` at the last `take`.
        self.latest = b""  # These are the last bytes, for those who watch the output live.

        self._unread = bytearray()  # This came after the last `take`. Its middle is dropped to keep it within a page.
        self._dropped_bytes = 0

        self._file = file
        self._unsaved = bytearray()
        self._saved_bytes = 0

    def add(self, data: bytes | bytearray) -> None:
        self.size += len(data)
        self.latest = (self.latest + data)[-HEAD_BYTES:]

        self._unread += data
        excess = len(self._unread) - PAGE_BYTES
        if excess > 0:
            del self._unread[HEAD_BYTES : HEAD_BYTES + excess]
            self._dropped_bytes += excess

        if self._saved_bytes < MAX_FILE_BYTES:
            self._unsaved += data
            if len(self._unsaved) > PAGE_BYTES:
                self.save()

    def take(self) -> str:
        """Gives what has come since the last call. If its middle was dropped, a note there says how to read that."""
        unread = self._unread
        if self._dropped_bytes:
            self.save()
            offset = self.taken + HEAD_BYTES
            how_to_read = f"job(id={self._file.name}, offset={offset})"
            note = f"\n[{self._dropped_bytes} bytes left out. Read them with {how_to_read}.]\n"
            unread = unread[:HEAD_BYTES] + note.encode() + unread[HEAD_BYTES:]
        self._unread = bytearray()
        self._dropped_bytes = 0
        self.taken = self.size
        return unread.decode(errors="replace")

    def save(self) -> None:
        """Brings the file up to date. A failure is ignored, so a full disk costs only the middle of the output."""
        self._saved_bytes += len(self._unsaved)
        with suppress(OSError), self._file.open("ab") as file:
            file.write(self._unsaved)
        self._unsaved.clear()


def read_page(file: Path, offset: int) -> str:
    """Gives one page of a job's saved output, and a note that says whether more follows."""
    try:
        with file.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(min(offset, size))
            page = stream.read(PAGE_BYTES)
    except FileNotFoundError:
        raise ToolError(f"There is no job {file.name}. It may have ended with the session or the daemon.") from None

    next_offset = offset + len(page)
    if next_offset < size:
        note = f"More follows. Continue with offset={next_offset}."
    elif size >= MAX_FILE_BYTES:
        note = f"End of the output. Only the first {MAX_FILE_BYTES // 1024**2} MiB are kept."
    else:
        note = "End of the output."
    return f"{page.decode(errors='replace')}\n[{note}]"
