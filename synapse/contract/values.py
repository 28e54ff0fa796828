"""Ids, times and bounded text, spelled one way everywhere."""

import operator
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
    return len(text) == 32 and not text.strip("0123456789abcdef")


def now_us() -> int:
    return time.time_ns() // 1000


def today() -> str:
    """In the machine's own zone."""
    return time.strftime("%Y-%m-%d")


def iso(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds")


def json_size(value: object) -> int:
    return len(msgspec.json.encode(value))


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def clip_bytes(text: str, size: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "…"


def one_line(text: str, characters: int) -> str:
    return clip(" ".join(text[: characters * 4].replace("\0", " ").split()), characters)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the start that they share."""
    return sum(takewhile(bool, map(operator.eq, first, second)))
