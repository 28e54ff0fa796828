"""A model's Markdown as lines for the terminal, while it is still arriving."""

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
# The terminal's own sixteen colours and no background, so that it suits a light one as well as a dark one.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class _Code(CodeBlock):
    """With no margin, so that it can be copied as it was written."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        code = Syntax("", self.lexer_name, theme="ansi_dark").highlight(str(self.text).rstrip())
        code.rstrip()
        code.justify, code.no_wrap, code.overflow = "default", False, "fold"
        yield code


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield Text(self.text.plain, "bold")


class _Answer(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)  # a link shows its address, which its text could lie about
        self.parsed = _PARSER.parse(text)


def split_final(text: str) -> tuple[str, str]:
    """The blocks that no later text can change, and the rest."""
    lines = text.split("\n")
    tokens = _PARSER.parse(printable("\n".join(lines[:-1])))
    last = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:last]), "\n".join(lines[last:])


def abridged(block: str) -> str:
    """Only the end of a long block is in view. Its first two lines say what kind it is."""
    lines = block.split("\n")
    return "\n".join(lines[:2] + lines[2:][-LIVE_LINES:])


def render(text: str, width: int) -> list[str]:
    console = Console(file=io.StringIO(), width=width, height=LIVE_LINES, theme=_THEME, legacy_windows=False)
    lines = console.render_lines(_Answer(printable(text)), pad=False)
    return "\n".join(map(_draw, lines)).strip("\n").split("\n")


def _draw(line: list[Segment]) -> str:
    """Disarmed again, since parsing turns `&#x202e;` into the character."""
    while line and not line[-1].text.strip():
        line.pop()
    plain = os.environ.get("NO_COLOR")
    return "".join(
        style.render(printable(text)) if style and not plain else printable(text) for text, style, _ in line
    ).rstrip()
