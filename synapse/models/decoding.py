"""What the three stream decoders share: lenient JSON, whole characters, and the reply's parts in order."""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec

from synapse.contract.errors import ModelError
from synapse.contract.events import Part
from synapse.models.messages import Listener, Reply, TokenUsage, ToolCall


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    part: Part = field(default_factory=lambda: Part("call"))

    def add_arguments(self, more: Any) -> None:
        """Some servers send an object instead of its text, or at the end all of the text again."""
        text = more if isinstance(more, str) else json.dumps(more)
        if text.startswith("{") and self.arguments and text.startswith(so_far := "".join(self.arguments)):
            self.arguments = [] if so_far.endswith("}") or so_far.count('"') >= 2 else self.arguments
        self.arguments.append(text)


class ReplyDecoder:
    """A subclass gives the type of its events, and takes each in `on_event`."""

    events: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._half = ""  # of a character whose other half is still to come
        self._untold: list[str] = []
        self._is_thinking = False
        self.calls: list[PartialCall] = []
        self.parts: list[Part] = []
        self.usage = TokenUsage()
        self.stop: str | None = None
        self.complete = False  # the server has said why the reply ends
        self.done = False  # and nothing more is to come

    def on_event(self, event: Any, data: bytes) -> None:
        raise NotImplementedError

    def feed(self, *events: bytes) -> None:
        """The text of events that came together reaches the listener together."""
        try:
            for data in events:
                if self.done:
                    break
                self._take(data)
        finally:
            self._tell()

    def _tell(self) -> None:
        if self._untold:
            text, self._untold = "".join(self._untold), []
            (self._listener.reasoning if self._is_thinking else self._listener.answer)(text)

    def _note(self, text: str, *, is_thinking: bool) -> None:
        if is_thinking != self._is_thinking:
            self._tell()
            self._is_thinking = is_thinking
        self._untold.append(text)

    def _take(self, data: bytes) -> None:
        try:
            event = self.events.decode(data)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            if data.strip() in (b"[DONE]", b"", b"null"):
                self.done |= b"[DONE]" in data
                return
            try:  # the standard parser takes half a surrogate pair, and raw control characters
                found = json.loads(data.decode(errors="replace"), strict=False)
                event = msgspec.convert(found, self.events.type, strict=False)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                raise ModelError(f"the model server sent an unreadable event: {mended(str(error))}", "wait") from None
        self.on_event(event, data)

    def say(self, text: str) -> None:
        if text := self._whole(text):
            if not self.parts or self.parts[-1].kind != "text":
                self.parts.append(Part("text"))
            self.parts[-1].length += len(text)
            self._note(text, is_thinking=False)

    def think(self, text: str) -> None:
        if text := self._whole(text):
            self._note(text, is_thinking=True)

    def begin_call(self, call_id: str | None, name: str | None) -> PartialCall:
        self.calls.append(call := PartialCall(call_id or "", name or ""))
        self.parts.append(call.part)
        return call

    def finish(self) -> Reply:
        if not (self.done or self.complete):
            raise ModelError("the model's stream ended before its reply was complete", "wait")
        calls = [ToolCall(mended(each.id), mended(each.name), mended("".join(each.arguments))) for each in self.calls]
        for part in self.parts:
            if part.data:
                part.data = json.loads(mended(json.dumps(part.data, ensure_ascii=False)))
        return Reply(calls, self.parts if any(part.data for part in self.parts) else [], self.usage, self.stop)

    def _whole(self, text: str) -> str:
        if text.isascii() and not self._half:
            return text
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return mended(text)


def mended(text: str) -> str:
    """With surrogate pairs joined, and lone halves replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(usage: Any, *path: str) -> int:
    """A number of tokens from a usage object, however that is garbled."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**31 else 0
