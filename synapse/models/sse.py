"""Server-sent events, from bytes to each event's data. No I/O."""

import codecs
import re

from synapse.contract.errors import ModelError

MAX_EVENT_BYTES = 16 * 1024 * 1024

_PLAIN_EVENTS = re.compile(rb"(?:(?:event: .*\n)?data: .*(?<!\r)\n\n)++")
_DATA = re.compile(rb"data: (.*)\n\n")


class EventParser:
    def __init__(self) -> None:
        self._partial = bytearray()  # the line that is still arriving
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self._size and _PLAIN_EVENTS.fullmatch(chunk):  # as nearly every chunk is
            return _DATA.findall(chunk)
        self._size += len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise ModelError(f"the model server sent an event of more than {MAX_EVENT_BYTES >> 20} MiB")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial + lines[0])
            self._partial.clear()
        self._partial += rest
        events = []
        for line in lines:
            line = line.removesuffix(b"\r").removeprefix(codecs.BOM_UTF8)
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            # Some servers leave out the blank line between events.
            if not line or (len(self._data) == 1 and self._data[0][:1] + self._data[0][-1:] in (b"{}", b"[]")):
                if self._data:
                    events.append(b"\n".join(self._data))
                self._data, self._size = [], 0
        self._size = self._size or len(self._partial) + sum(map(len, self._data))
        return events

    def finish(self) -> list[bytes]:
        """Some servers close without the blank line that should end their last event."""
        return self.feed(b"\n") + self.feed(b"\n")
