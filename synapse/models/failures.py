"""What a provider's error means, and how long to go on trying.

Providers agree on neither statuses nor error codes, so an error is mostly judged by its words.
"""

import random
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import trio

from synapse.contract.errors import ModelError, Remedy
from synapse.contract.values import one_line

RETRY_DELAYS_S = (0.0, 1.0, 4.0, 10.0, 30.0)  # The first is at once, because a reused connection may just have closed.
MAX_RETRYING_S = 600  # This runs from a call's first failure to its last attempt.

_QUOTA_SPENT = r"insufficient.(quota|balance|credits)|credit balance|billing.(hard|not|error)"
_PERMANENT = r"invalid.(request|api.key|prompt)|authentication|permission|not_found"

# The words by which a server says what is wrong with a request, under the remedy for each. The first match wins.
_WORDS_BY_REMEDY: dict[Remedy, str] = {
    "shorten": (
        r"context.(length|window|size|limit)|(prompt|input|request).(is.)?too.(long|large)|too many tokens"
        r"|maximum (number of tokens|model length|prompt length)|token limit|reduce the length"
    ),
    "images": r"image|\bvision\b|multimodal",
    "reasoning": r"thinking|signature|encrypted.content|reasoning|item.* not found",
}


def classify(body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """Turn a provider's error into ours, with the remedy that may help. With no status, it came inside a stream."""
    summary, text = _read_error(body)
    verb = f"answered {status}" if status else "reported"
    message = f"the model server {verb}: {summary or 'no reason given'}"
    if status == 402 or _mentions(text, _QUOTA_SPENT):
        return ModelError(f"the quota or credit is spent; {message}")
    if status == 413:
        return ModelError(message, "lighten")
    if _blames_the_request(status, text):
        for remedy, words in _WORDS_BY_REMEDY.items():
            if _mentions(text, words):
                return ModelError(message, remedy)
    return ModelError(message, "wait" if _may_pass(status, text) else None, _retry_after(headers or {}))


def _mentions(text: str, pattern: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _blames_the_request(status: int | None, text: str) -> bool:
    if status is None:
        return "rate_limit" not in text and _mentions(text, r"invalid|not support|exceed|too.long")
    if status == 500:  # llama.cpp answers a bad request with this.
        return _mentions(text, r"not support|exceed")
    if status == 429:  # OpenAI answers with this when a single request is above its rate limit.
        return _mentions(text, r"request too large")
    return status in (400, 404, 415, 422)


def _may_pass(status: int | None, text: str) -> bool:
    if status is None:
        return not _mentions(text, _PERMANENT)
    return status in (408, 409, 429) or status >= 500


def _read_error(body: bytes) -> tuple[str, str]:
    """Return the provider's own message, and the text of its whole error.

    Some providers echo the request around the error. That is left out, since its words would be misread.
    """
    try:
        error = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        error = None
    if isinstance(error, list) and error:
        error = error[0]
    error = _unwrap(error, "response", "error")
    text = msgspec.json.encode(error).decode() if error else body.decode(errors="replace")
    message = _unwrap(error, "message", "detail")
    if not isinstance(message, str):
        message = text
    return one_line(message, 1000), text[:4000]


def _unwrap(value: Any, *keys: str) -> Any:
    """Step into each of these keys in turn, and pass over those that are missing."""
    for key in keys:
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return value


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", headers.get(name, "")):
            return float(headers[name]) * unit_s
    date = headers.get("retry-after")
    if not date:
        return None
    from email.utils import parsedate_to_datetime  # It is slow to import.

    try:
        return max(parsedate_to_datetime(date).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


class Retries:
    """Counts the attempts of one model call, and spaces them out."""

    def __init__(self) -> None:
        self._delays = iter(RETRY_DELAYS_S)
        self._deadline: float | None = None

    def delay(self, error: ModelError) -> float:
        """Return how long to wait before the next attempt, or raise the error if there is to be none."""
        if error.remedy != "wait":
            raise error
        usual_delay = next(self._delays, None)
        if usual_delay is None:
            raise error
        now = trio.current_time()
        if self._deadline is None:
            self._deadline = now + MAX_RETRYING_S
        # The delay varies, so that sessions that failed together do not all return together.
        delay = error.retry_after or usual_delay * random.uniform(0.75, 1.25)
        if now + delay <= self._deadline:
            return delay
        if error.retry_after:
            raise ModelError(f"{error} (it asks for a wait of {delay:.0f} s)")
        raise ModelError(str(error))
