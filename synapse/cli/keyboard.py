"""Reading an answer from the person at the terminal."""

import os
import sys

import click
import trio


def has_keyboard() -> bool:
    """Tell whether a person can be asked. One may be at the terminal even though standard input is a pipe."""
    if not sys.stderr.isatty():
        return False
    if sys.platform != "win32":
        try:
            os.close(_open_keyboard())
        except OSError:
            return False
    return True


def _open_keyboard() -> int:
    if os.isatty(0):
        return os.dup(0)
    return os.open("/dev/tty", os.O_RDONLY)


if sys.platform == "win32":
    import msvcrt

    async def read_line(prompt: str) -> str:
        """Ask for a line. It polls the console, so that it takes no later line once it is cancelled."""
        click.echo(prompt, err=True, nl=False)
        line = ""
        while not line.endswith("\r"):
            if msvcrt.kbhit():
                line += msvcrt.getwche()
            await trio.sleep(0.02)
        return line.strip()

else:
    import termios

    async def read_line(prompt: str) -> str:
        """Ask for a line, ignoring what was typed before the prompt. Once cancelled, it takes no later line."""
        keyboard = _open_keyboard()
        try:
            termios.tcflush(keyboard, termios.TCIFLUSH)
            click.echo(prompt, err=True, nl=False)
            await trio.lowlevel.wait_readable(keyboard)
            return os.read(keyboard, 4096).decode(errors="replace").strip()
        finally:
            os.close(keyboard)
