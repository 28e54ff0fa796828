"""A model's Markdown as lines for the terminal, while it is still arriving.

More text can change how the last block looks, but not the blocks before it. So those are printed once, and only the
last is drawn again and again.
"""

import io
import os
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from synapse.cli.render.terminal import printable

LIVE_LINES = 60

# With HTML on, rich would drop the `<T>` of `List<T>`.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
# Use only the terminal's own sixteen colours and no background, to suit a light terminal as well as a dark one.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class _PlainCodeBlock(CodeBlock):
    """A code block with no margin, so that it can be copied as it was written."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        code = Syntax("", self.lexer_name, theme="ansi_dark").highlight(str(self.text).rstrip())
        code.rstrip()
        code.justify = "default"
        code.no_wrap = False
        code.overflow = "fold"
        yield code


class _PlainHeading(Heading):
    """A heading that is only bold, and neither centred nor boxed."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield Text(self.text.plain, "bold")


class _PlainMarkdown(Markdown):
    """rich's Markdown, with our parser and the two elements above."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _PlainCodeBlock,
        "code_block": _PlainCodeBlock,
        "heading_open": _PlainHeading,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)  # Show the address of a link, since its text could lie about it.
        self.parsed = _PARSER.parse(text)


def split_final(text: str) -> tuple[str, str]:
    """Split the text into the blocks that no later text can change, and the rest."""
    lines = text.split("\n")
    whole_lines = lines[:-1]
    tokens = _PARSER.parse(printable("\n".join(whole_lines)))
    block_starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    last_start = max(block_starts, default=0)
    return "\n".join(lines[:last_start]), "\n".join(lines[last_start:])


def abridged(block: str) -> str:
    """Cut a long block down to its end, which is in view, and its first two lines, which say what kind it is."""
    lines = block.split("\n")
    opening = lines[:2]
    body = lines[2:]
    return "\n".join(opening + body[-LIVE_LINES:])


def render(text: str, width: int) -> list[str]:
    """Return the text as styled lines, with no blank one at either end."""
    console = Console(file=io.StringIO(), width=width, height=LIVE_LINES, theme=_THEME, legacy_windows=False)
    lines = console.render_lines(_PlainMarkdown(printable(text)), pad=False)
    drawn = "\n".join(_draw(line) for line in lines)
    return drawn.strip("\n").split("\n")


def _draw(line: list[Segment]) -> str:
    while line and not line[-1].text.strip():  # Drop the padding at the end.
        line.pop()
    use_colour = not os.environ.get("NO_COLOR")
    pieces = []
    for segment in line:
        text = printable(segment.text)  # Do this again, since parsing turns `&#x202e;` into the character itself.
        if segment.style and use_colour:
            text = segment.style.render(text)
        pieces.append(text)
    return "".join(pieces).rstrip()
