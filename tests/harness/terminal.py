"""A `synapse` command on a real pseudo-terminal, whose output goes to a terminal emulator."""

import fcntl
import os
import select
import termios
import time
from contextlib import contextmanager

import pyte

from tests.harness.world import PATIENCE_S

# The chat writes these around each redraw.
BEGIN_UPDATE = b"\x1b[?2026h"
END_UPDATE = b"\x1b[?2026l"


class Terminal:
    """The user's side of the terminal. `written` is every byte so far, and `text` is what a person would see."""

    def __init__(self, descriptor, process, rows, columns):
        self.process = process
        self.written = b""
        self._descriptor = descriptor
        self._expected_through = 0
        self._display = pyte.HistoryScreen(columns, rows, history=10_000)
        self._emulator = pyte.ByteStream(self._display)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def expect(self, text):
        """Wait until this text is written, after whatever the last `expect` found."""
        wanted = text.encode()
        while wanted not in self.written[self._expected_through :]:
            assert self._read(PATIENCE_S), self.written
        self._expected_through = self.written.index(wanted, self._expected_through) + len(wanted)

    def see(self, *texts, without=None):
        """Wait until the window and its scrollback show all these texts, between two redraws. Return what they show."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            shown = self.text
            has_all = all(text in shown for text in texts)
            has_unwanted = without is not None and without in shown
            if has_all and not has_unwanted and not self._is_mid_redraw():
                return shown
            assert self._read(deadline - time.monotonic()), f"no {texts} without {without!r} in:\n{shown}"

    @property
    def rows(self):
        """The cells of the scrollback and then of the window, row by row."""
        scrollback = list(self._display.history.top)
        window = [self._display.buffer[row] for row in range(self._display.lines)]
        return [[line[column] for column in range(self._display.columns)] for line in scrollback + window]

    @property
    def text(self):
        lines = ["".join(cell.data for cell in row).rstrip() for row in self.rows]
        return "\n".join(lines).rstrip()

    @property
    def echoes(self):
        """Whether the terminal echoes what is typed, as it does unless a program has made it raw."""
        local_flags = termios.tcgetattr(self._descriptor)[3]
        return bool(local_flags & termios.ECHO)

    def colour_of(self, text):
        for row in self.rows:
            line = "".join(cell.data or " " for cell in row)  # The second cell of a wide character is empty.
            if text in line:
                return row[line.index(text)].fg
        raise AssertionError(f"no {text!r} in:\n{self.text}")

    def _is_mid_redraw(self):
        return self.written.rfind(BEGIN_UPDATE) > self.written.rfind(END_UPDATE)

    def _read(self, patience_s):
        """Read more output. Return False if none comes in time."""
        if patience_s <= 0:
            return False
        readable, _, _ = select.select([self._descriptor], [], [], patience_s)
        if not readable:
            return False
        data = os.read(self._descriptor, 65536)
        self.written += data
        self._emulator.feed(data)
        return True


@contextmanager
def on_terminal(world, *arguments, rows=30, columns=100, env=None):
    """Run `synapse` with these arguments. `env` is added to this process's environment."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (rows, columns))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    env = os.environ | {"TERM": "xterm-256color", "NO_COLOR": ""} | (env or {})
    try:
        with world.process("synapse", *arguments, **streams, env=env, preexec_fn=_take_as_controlling) as process:
            yield Terminal(ours, process, rows, columns)
    finally:
        os.close(ours)
        os.close(theirs)


def _take_as_controlling():
    """Make standard input the new process's controlling terminal, so that /dev/tty and Ctrl-C work."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
