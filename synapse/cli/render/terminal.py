"""Writing untrusted text to a terminal, and reading a line from one."""

import os
import re
import sys
import textwrap
from typing import Any

import click

# Control characters could drive the terminal, and direction overrides could disguise a command.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def styled(text: str, **style: Any) -> str:
    """click drops the colours again where the stream is no terminal."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return printable(text) if plain else click.style(printable(text), **style)


def write_output(text: str) -> None:
    """To stdout: exactly as it is for a pipe or a file, and disarmed for a terminal."""
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def tell(text: str, **style: Any) -> None:
    click.echo(styled(text, **style or {"dim": True}), err=True)


def coloured_diff(diff: str) -> str:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    return "\n".join(styled(line, fg=colours.get(line[:1])) for line in diff.removesuffix("\n").split("\n"))


def show_diff(diff: str) -> None:
    click.echo(textwrap.indent(coloured_diff(diff), "  "), err=True)
