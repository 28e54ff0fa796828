"""What a codec for a model API consists of, and what the decoders of all APIs share.

Servers that call themselves compatible bend every rule, so decoding is lenient. It takes JSON that is not quite valid,
characters that are split between events, and counts that are no numbers. Whatever comes, the outcome is either a reply
that can be stored or a `ModelError`.
"""

import json
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec

from synapse.contract.errors import ModelError
from synapse.contract.events import Part
from synapse.contract.runs import Endpoint
from synapse.models.messages import Listener, Prompt, Reply, TokenUsage, ToolCall


@dataclass(frozen=True)
class Codec:
    """How to speak one API.

    A quirk is a phrase by which a server refuses some feature of a request. Once a server has used it, the client
    passes it to `encode_request`, which then avoids that feature.

    `encode_request` returns the request's fields, and a field that is None is left out. The conversation must come
    last, so that each request extends the one before and the provider can cache it.
    """

    path: str  # It follows the endpoint's base URL.
    quirks: tuple[str, ...]
    headers: Callable[[str], dict[str, str]]  # It takes the API key, which may be empty.
    encode_request: Callable[[Endpoint, Prompt, Container[str]], dict[str, Any]]
    decoder: "type[ReplyDecoder]"


def bearer_headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


@dataclass
class PartialCall:
    """A tool call that is still arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)  # These are pieces of JSON text.
    part: Part = field(default_factory=lambda: Part("call"))

    def add_arguments(self, more: Any) -> None:
        """Add a piece. Some servers send an object instead of its text, or all of the text again at the end."""
        text = more if isinstance(more, str) else json.dumps(more)
        if self._is_repeated_by(text):
            self.arguments.clear()
        self.arguments.append(text)

    def _is_repeated_by(self, text: str) -> bool:
        if not text.startswith("{"):
            return False
        so_far = "".join(self.arguments)
        # A start as short as `{"` may match by chance, so it has to hold a whole key or be a whole object.
        is_distinctive = so_far.endswith("}") or so_far.count('"') >= 2
        return is_distinctive and text.startswith(so_far)


class ReplyDecoder:
    """Turns the events of one reply into text for a listener, and in the end into a `Reply`.

    A subclass sets `event_decoder` and implements `on_event`. That calls `add_answer`, `add_reasoning` and
    `begin_call`, and sets the public attributes.
    """

    event_decoder: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, listener: Listener) -> None:
        self.calls: list[PartialCall] = []
        self.parts: list[Part] = []
        self.usage = TokenUsage()
        self.stop: str | None = None
        self.reply_ended = False  # The server has said why the reply ends. Its usage may still follow.
        self.stream_ended = False  # The server has said that nothing more is to come.
        self._listener = listener
        self._high_surrogate = ""  # This is half of a character whose other half is still to come.
        self._pending: list[str] = []  # The listener has not been given this text yet.
        self._pending_is_reasoning = False

    def feed(self, *events: bytes) -> None:
        """Take the data of some events. The text of events that came together reaches the listener together."""
        try:
            for data in events:
                if self.stream_ended:
                    break
                try:
                    event = self.event_decoder.decode(data)
                except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
                    self._on_irregular_event(data)
                else:
                    self.on_event(event, data)
        finally:
            self._flush()

    def finish(self) -> Reply:
        """Return the reply, or raise `ModelError` if the stream was cut off."""
        if not (self.stream_ended or self.reply_ended):
            raise ModelError("the model's stream ended before its reply was complete", "wait")
        calls = []
        for call in self.calls:
            arguments = "".join(call.arguments)
            calls.append(ToolCall(valid_unicode(call.id), valid_unicode(call.name), valid_unicode(arguments)))
        parts_with_data = [part for part in self.parts if part.data]
        for part in parts_with_data:
            part.data = json.loads(valid_unicode(json.dumps(part.data, ensure_ascii=False)))
        return Reply(calls, self.parts if parts_with_data else [], self.usage, self.stop)

    def on_event(self, event: Any, data: bytes) -> None:
        """Take one decoded event. `data` is its JSON, for reporting an error."""
        raise NotImplementedError

    def add_answer(self, text: str) -> None:
        text = self._whole_characters(text)
        if not text:
            return
        if not self.parts or self.parts[-1].kind != "text":
            self.parts.append(Part("text"))
        self.parts[-1].length += len(text)
        if self._pending_is_reasoning:
            self._flush()
            self._pending_is_reasoning = False
        self._pending.append(text)

    def add_reasoning(self, text: str) -> None:
        text = self._whole_characters(text)
        if not text:
            return
        if not self._pending_is_reasoning:
            self._flush()
            self._pending_is_reasoning = True
        self._pending.append(text)

    def begin_call(self, call_id: str | None, name: str | None) -> PartialCall:
        call = PartialCall(call_id or "", name or "")
        self.calls.append(call)
        self.parts.append(call.part)
        return call

    def _on_irregular_event(self, data: bytes) -> None:
        """Take an event that msgspec refused."""
        stripped = data.strip()
        if stripped == b"[DONE]":
            self.stream_ended = True
            return
        if stripped in (b"", b"null"):
            return
        try:
            # The standard parser takes half a surrogate pair, and raw control characters.
            value = json.loads(data.decode(errors="replace"), strict=False)
            event = msgspec.convert(value, self.event_decoder.type, strict=False)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            cause = valid_unicode(str(error))
            raise ModelError(f"the model server sent an unreadable event: {cause}", "wait") from None
        self.on_event(event, data)

    def _flush(self) -> None:
        if not self._pending:
            return
        text = "".join(self._pending)
        self._pending.clear()
        if self._pending_is_reasoning:
            self._listener.reasoning(text)
        else:
            self._listener.answer(text)

    def _whole_characters(self, text: str) -> str:
        """Complete a character that the last event split, and hold back one that this event splits."""
        if text.isascii() and not self._high_surrogate:
            return text
        text = self._high_surrogate + text
        self._high_surrogate = ""
        if "\ud800" <= text[-1:] <= "\udbff":
            self._high_surrogate = text[-1]
            text = text[:-1]
        return valid_unicode(text)


def valid_unicode(text: str) -> str:
    """Join surrogate pairs and replace lone halves, so that the text can be encoded."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def token_count(usage: Any, *path: str) -> int:
    """The number at a path of keys in a usage object, or 0 if it is missing or garbled."""
    value = usage
    for key in path:
        if not isinstance(value, dict):
            return 0
        value = value.get(key)
    if isinstance(value, int | float) and 0 <= value < 2**31:
        return int(value)
    return 0
