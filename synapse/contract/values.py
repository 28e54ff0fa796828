"""Ids, times and bounded text, each made in one way everywhere."""

import operator
import re
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import msgspec

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def new_id() -> str:
    return secrets.token_hex(16)


def is_id(text: str) -> bool:
    """Whether `new_id` could have made this text."""
    return len(text) == 32 and not text.strip("0123456789abcdef")


def now_us() -> int:
    return time.time_ns() // 1000


def today() -> str:
    """Today's date, in the machine's own time zone."""
    return time.strftime("%Y-%m-%d")


def iso(microseconds: int) -> str:
    """A time from `now_us` in ISO 8601 form, in UTC."""
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds")


def json_size(value: object) -> int:
    return len(msgspec.json.encode(value))


def clip(text: str, characters: int) -> str:
    """Shorten a text to at most this many characters, of which the last is then an ellipsis."""
    return text if len(text) <= characters else text[: characters - 1] + "…"


def clip_bytes(text: str, size: int) -> str:
    """Shorten a text to at most this many bytes of UTF-8, without splitting a character."""
    encoded = text.encode()
    if len(encoded) <= size:
        return text
    return encoded[: size - 3].decode(errors="ignore") + "…"  # The ellipsis takes three bytes.


def one_line(text: str, characters: int) -> str:
    """Make a short line of any text, with each run of white space as one space."""
    start = text[: characters * 4]  # This bounds the work for a huge text, and leaves room for white space.
    words = start.replace("\0", " ").split()
    return clip(" ".join(words), characters)


def fenced(text: str, language: str = "") -> str:
    """Put text in a Markdown code block. Its fence is longer than any row of backticks inside, so none can end it."""
    longest = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the start that two sequences share."""
    matches = map(operator.eq, first, second)
    return len(list(takewhile(bool, matches)))  # This runs no Python code for each item, as the texts can be long.
