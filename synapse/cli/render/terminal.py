"""Writing untrusted text to a terminal.

Text from a model, a command or a file could hold escape sequences. All such text passes through `printable`, either
directly or by way of the other functions here. Results go to stdout, and remarks to stderr.
"""

import os
import re
import sys
import textwrap
from typing import Any

import click

# Control characters could drive the terminal, and direction overrides could disguise a command.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def printable(text: str) -> str:
    """Spell out each unsafe character as its escape code."""
    return _UNSAFE.sub(_spell_out, text.replace("\r\n", "\n"))


def _spell_out(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def styled(text: str, **style: Any) -> str:
    """Make text printable and give it a `click.style`. `click.echo` drops that where the stream is no terminal."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return printable(text)
    return click.style(printable(text), **style)


def write_output(text: str) -> None:
    """Write to stdout. A terminal gets the text made printable, and a pipe or a file gets it exactly as it is."""
    if sys.stdout.isatty():
        text = printable(text)
    sys.stdout.write(text)
    sys.stdout.flush()


def tell(text: str, **style: Any) -> None:
    """Print a remark on stderr. It is dim unless another style is given."""
    if not style:
        style = {"dim": True}
    click.echo(styled(text, **style), err=True)


def coloured_diff(diff: str) -> str:
    lines = diff.removesuffix("\n").split("\n")
    return "\n".join(styled(line, fg=_DIFF_COLOURS.get(line[:1])) for line in lines)


def show_diff(diff: str) -> None:
    """Print a diff on stderr, indented under the line that introduces it."""
    click.echo(textwrap.indent(coloured_diff(diff), "  "), err=True)


def as_last_drawn(line: str) -> str:
    """Return what a terminal would end up showing of a line that redraws itself, as a progress bar does."""
    return line.rstrip().rpartition("\r")[2]
