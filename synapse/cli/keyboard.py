"""Reading an answer from the person at the terminal."""

import os
import sys

import click
import trio


def has_keyboard() -> bool:
    """Standard input may be a pipe while a person is at the terminal all the same."""
    if sys.platform == "win32" or not sys.stderr.isatty():
        return sys.stderr.isatty()
    try:
        os.close(_open_keyboard())
    except OSError:
        return False
    return True


def _open_keyboard() -> int:
    return os.dup(0) if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)


async def read_line(prompt: str) -> str:
    """It can be cancelled, and then takes no later line. What was typed before the prompt does not count."""
    if sys.platform == "win32":
        import msvcrt

        click.echo(prompt, err=True, nl=False)
        line = ""
        while not line.endswith("\r"):
            line += msvcrt.getwche() if msvcrt.kbhit() else ""
            await trio.sleep(0.02)
        return line.strip()
    else:  # noqa: RET505 - mypy picks a platform's branch only from if and else
        import termios

        keyboard = _open_keyboard()
        try:
            termios.tcflush(keyboard, termios.TCIFLUSH)
            click.echo(prompt, err=True, nl=False)
            await trio.lowlevel.wait_readable(keyboard)
            return os.read(keyboard, 4096).decode(errors="replace").strip()
        finally:
            os.close(keyboard)
