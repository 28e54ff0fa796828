"""Parses server-sent events, from bytes to each event's data. It does no I/O.

Only `data:` lines matter, since every model API repeats an event's type inside its JSON.
"""

import codecs
import re

from synapse.contract.errors import ModelError

MAX_EVENT_BYTES = 16 * 1024 * 1024

# Nearly every chunk is a run of whole events, each with one line of data. These two parse that without a Python loop.
_ONLY_PLAIN_EVENTS = re.compile(rb"(?:(?:event: .*\n)?data: .*(?<!\r)\n\n)++")
_PLAIN_EVENT_DATA = re.compile(rb"data: (.*)\n\n")


class EventParser:
    """Splits one stream into events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._data_lines: list[bytes] = []  # These belong to the event that is still arriving.
        self._unfinished_bytes = 0  # This is 0 only between events.

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        if not self._unfinished_bytes and _ONLY_PLAIN_EVENTS.fullmatch(chunk):
            return _PLAIN_EVENT_DATA.findall(chunk)
        self._unfinished_bytes += len(chunk)
        if self._unfinished_bytes > MAX_EVENT_BYTES:
            raise ModelError(f"the model server sent an event of more than {MAX_EVENT_BYTES >> 20} MiB")
        events = []
        for line in self._whole_lines(chunk):
            line = line.removesuffix(b"\r").removeprefix(codecs.BOM_UTF8)
            ends_event = not line
            if line.startswith(b"data:"):
                data = line[len(b"data:") :].removeprefix(b" ")
                # Some servers leave out the blank line between events, so a line of whole JSON ends one too.
                ends_event = not self._data_lines and data[:1] + data[-1:] in (b"{}", b"[]")
                self._data_lines.append(data)
            if ends_event:
                if self._data_lines:
                    events.append(b"\n".join(self._data_lines))
                    self._data_lines.clear()
                self._unfinished_bytes = 0
        if not self._unfinished_bytes:  # An event ended in this chunk, so count only what came after it.
            self._unfinished_bytes = len(self._unfinished_line) + sum(map(len, self._data_lines))
        return events

    def finish(self) -> list[bytes]:
        """Return the last event, if the server closed without the blank line that should have ended it."""
        return self.feed(b"\n") + self.feed(b"\n")

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished_line + lines[0])
            self._unfinished_line.clear()
        self._unfinished_line += rest
        return lines
