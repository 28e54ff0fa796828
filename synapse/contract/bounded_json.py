"""Parses JSON within the wire's bounds.

msgspec accepts an object that repeats a key, so this builds on the standard library's parser instead.
"""

import json
import sys
from typing import Any, NoReturn

MAX_DEPTH = 64
MAX_ITEMS = 4096
MAX_INTEGER = 2**63 - 1


def parse(text: str) -> Any:
    """Parse JSON, or raise a `ValueError` that names the broken bound."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_DEPTH}") from None
    _check_bounds(value, depth=1)
    return value


def _check_bounds(value: Any, depth: int) -> None:
    if isinstance(value, str):
        if not value.isascii():
            _check_encodable(value)
    elif isinstance(value, list | dict):
        if depth > MAX_DEPTH:
            raise ValueError(f"nested deeper than {MAX_DEPTH}")
        if len(value) > MAX_ITEMS:
            raise ValueError(f"more than {MAX_ITEMS} items in an array or object")
        items = (*value.keys(), *value.values()) if isinstance(value, dict) else value
        for item in items:
            _check_bounds(item, depth + 1)
    elif value is not None:
        largest = MAX_INTEGER if isinstance(value, int) else sys.float_info.max
        if abs(value) > largest:
            raise ValueError("a number is out of range")


def _check_encodable(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds a lone surrogate") from None


def _object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("an object repeats a key")
    return result


def _refuse_constant(name: str) -> NoReturn:
    """Refuse `NaN` and `Infinity`, which the standard parser would accept."""
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_object_with_unique_keys, parse_constant=_refuse_constant)
