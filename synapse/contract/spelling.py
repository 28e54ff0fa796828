"""Respells names for HTTP and MCP, which use camel case. The WebSocket protocol and the code use snake case."""

import re
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def camel(name: str) -> str:
    """Turn `run_id` into `runId`."""
    return re.sub("_([a-z])", lambda match: match[1].upper(), name)


def in_camel_case(value: Any) -> Any:
    """Respell every key of a JSON value, at any depth."""
    if type(value) is list:
        return list(map(in_camel_case, value))
    if type(value) is dict:
        # Most items are strings and integers, and testing for those here saves a call for each.
        return {camel(key): item if type(item) in (str, int) else in_camel_case(item) for key, item in value.items()}
    return value
