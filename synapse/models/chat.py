"""The codec for the Chat Completions API.

Many servers imitate this API and garble its framing: the ids and indexes of calls, and the reasons for stopping. So
the decoder trusts only the content.
"""

import hashlib
import re
from collections.abc import Container
from typing import Any

import msgspec
from msgspec import Struct

from synapse.contract.errors import ModelError
from synapse.contract.events import Part
from synapse.contract.runs import Endpoint
from synapse.models.codec import Codec, PartialCall, ReplyDecoder, bearer_headers, token_count, valid_unicode
from synapse.models.failures import classify
from synapse.models.messages import Assistant, Listener, Prompt, Reply, TokenUsage, ToolCall, User

# The quirks, each as the phrase of a server's refusal.
_NO_STREAM_OPTIONS = "stream_options"
_RENAMED_LIMIT = "max_completion_tokens"
_ROLES_ALTERNATE = "roles must alternate"
_NO_USER_AFTER_TOOL = "after role 'tool'"
_SHORT_CALL_IDS = "with a length of 9"  # Mistral takes no other call ids.

_BROKEN_OFF = re.compile("error|malformed|insufficient|abort", re.IGNORECASE)
_STOPS = {"length": "length", "content_filter": "refusal"}


def _encode_request(endpoint: Endpoint, prompt: Prompt, quirks: Container[str]) -> dict[str, Any]:
    limit_field = "max_completion_tokens" if _RENAMED_LIMIT in quirks else "max_tokens"
    caches_only_if_asked = endpoint.provider == "openrouter" and endpoint.name.startswith("anthropic/")
    roles_alternate = _ROLES_ALTERNATE in quirks or _NO_USER_AFTER_TOOL in quirks
    messages = _encode_messages(endpoint, prompt, roles_alternate)
    if _SHORT_CALL_IDS in quirks:
        _shorten_call_ids(messages)
    tools = [{"type": "function", "function": tool} for tool in prompt.tools]
    return {
        "stream_options": None if _NO_STREAM_OPTIONS in quirks else {"include_usage": True},
        "reasoning_effort": endpoint.effort,
        limit_field: endpoint.max_output_tokens,
        "cache_control": {"type": "ephemeral"} if caches_only_if_asked else None,
        "tools": tools or None,
        "messages": messages,
    }


def _encode_messages(endpoint: Endpoint, prompt: Prompt, roles_alternate: bool) -> list[dict[str, Any]]:
    encoded: list[dict[str, Any]] = [{"role": "system", "content": prompt.system}]
    for message in prompt.with_result_images_apart():
        if isinstance(message, Assistant):
            encoded.append(_encode_assistant(endpoint, message))
        elif isinstance(message, User):
            if roles_alternate and encoded[-1]["role"] in ("user", "tool"):
                encoded.append({"role": "assistant", "content": "[No reply.]"})
            encoded.append({"role": "user", "content": _user_content(prompt, message)})
        else:
            encoded.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
    return encoded


def _user_content(prompt: Prompt, message: User) -> str | list[dict[str, Any]]:
    text, images = prompt.content(message)
    if not images:
        return text
    parts: list[dict[str, Any]] = []
    if text.strip():
        parts.append({"type": "text", "text": text})
    for image in images:
        parts.append({"type": "image_url", "image_url": {"url": image.data_url}})
    return parts


def _encode_assistant(endpoint: Endpoint, message: Assistant) -> dict[str, Any]:
    if not message.calls:
        return {"role": "assistant", "content": message.text}
    calls: list[dict[str, Any]] = []
    encoded: dict[str, Any] = {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    if endpoint.replay_reasoning:  # Such a server wants the field even on another model's calls.
        encoded["reasoning_content"] = ""
    for part, opaque in message.parts(endpoint.origin):
        if isinstance(part, ToolCall):
            call = {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": part.arguments}}
            if opaque:
                call |= opaque
            calls.append(call)
        elif part is None and endpoint.replay_reasoning is not False:
            encoded |= opaque
    return encoded


def _shorten_call_ids(messages: list[dict[str, Any]]) -> None:
    def shortened(call_id: str) -> str:
        return hashlib.sha1(call_id.encode()).hexdigest()[:9]

    for message in messages:
        if "tool_call_id" in message:
            message["tool_call_id"] = shortened(message["tool_call_id"])
        for call in message.get("tool_calls", ()):
            call["id"] = shortened(call["id"])


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None  # This holds Gemini's thought signature.


class _ContentPart(Struct, gc=False):
    text: str | None = None
    thinking: "list[_ContentPart] | str | None" = None


class _MessageDelta(Struct, gc=False):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _MessageDelta | None = None
    message: _MessageDelta | None = None  # A server that does not stream sends this instead.
    finish_reason: str | None = None


class _ChatEvent(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None


class ChatDecoder(ReplyDecoder):
    """Decodes a reply of the Chat Completions API."""

    event_decoder = msgspec.json.Decoder(_ChatEvent)

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._calls_by_index: dict[int | None, PartialCall] = {}
        self._reasoning_by_field: dict[str, list[str]] = {}  # It must go back in the field that it came in.
        self._reasoning_details: list[dict[str, Any]] = []

    def on_event(self, event: _ChatEvent, data: bytes) -> None:
        if event.error or event.object == "error":
            raise classify(data)
        if event.usage:
            self.usage = _read_usage(event.usage)
        for choice in event.choices or ():
            if choice.delta:
                self._on_delta(choice.delta)
            elif choice.message and not self.parts:  # After deltas, a whole message would only repeat them.
                self._on_delta(choice.message)
            if choice.finish_reason:
                self._on_stop(choice.finish_reason)

    def finish(self) -> Reply:
        reasoning: dict[str, Any]
        if self._reasoning_details:
            reasoning = {"reasoning_details": self._reasoning_details}
        else:
            reasoning = {field: "".join(pieces) for field, pieces in self._reasoning_by_field.items()}
        if reasoning and self.calls:  # Reasoning is sent back only with calls.
            self.parts.append(Part("opaque", reasoning))
        return super().finish()

    def _on_delta(self, delta: _MessageDelta) -> None:
        reasoning = delta.reasoning_content or delta.reasoning
        if reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning_by_field.setdefault(field, []).append(reasoning)
            self.add_reasoning(reasoning)
        content = delta.content or delta.refusal
        if isinstance(content, str):
            self.add_answer(content)
        elif content:
            for part in content:
                self._on_content_part(part)
        for detail in delta.reasoning_details or ():
            self._on_reasoning_detail(detail)
        for call_delta in delta.tool_calls or ():
            self._on_call_delta(call_delta)

    def _on_content_part(self, part: _ContentPart) -> None:
        if isinstance(part.thinking, list):
            self.add_reasoning("".join(piece.text or "" for piece in part.thinking))
        else:
            self.add_reasoning(part.thinking or "")
        self.add_answer(part.text or "")

    def _on_reasoning_detail(self, piece: dict[str, Any]) -> None:
        """Join the pieces of each detail. OpenRouter streams one in pieces, and wants it back whole."""
        if not self._reasoning_details or not _continues_detail(self._reasoning_details[-1], piece):
            self._reasoning_details.append(piece)
            return
        detail = self._reasoning_details[-1]
        for key, value in piece.items():
            if key in ("text", "summary"):
                detail[key] = f"{detail.get(key) or ''}{value or ''}"
            else:
                detail[key] = value or detail.get(key)

    def _on_call_delta(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call_id = str(delta.id or "")
        call = self._calls_by_index.get(delta.index)
        if call is None and self.calls and not function.name:  # A piece with no name cannot begin a call.
            call = self.calls[-1]
        if call is None or _begins_another_call(call, call_id, function):
            call = self.begin_call(call_id, function.name)
        self._calls_by_index[delta.index] = call
        call.id = call.id or call_id
        call.name = call.name or function.name or ""
        if function.arguments:
            call.add_arguments(function.arguments)
        if delta.extra_content:
            call.part.data = {"extra_content": delta.extra_content}

    def _on_stop(self, reason: str) -> None:
        if _BROKEN_OFF.search(reason):
            raise ModelError(f"the model server broke its reply off: {valid_unicode(reason[:100])}", "wait")
        self.reply_ended = True
        self.stop = _STOPS.get(reason)


def _continues_detail(detail: dict[str, Any], piece: dict[str, Any]) -> bool:
    if not detail or "data" in piece:  # Encrypted data always comes whole.
        return False
    return detail.get("type") == piece.get("type") and detail.get("index") == piece.get("index")


def _begins_another_call(current: PartialCall, call_id: str, function: _Function) -> bool:
    """Whether a piece that came under the current call's index is in fact the start of the next call.

    Some servers number every call 0, or number none. Others give each piece of one call a new id.
    """
    if not function.name or not current.name:
        return False
    if call_id and current.id:
        return call_id != current.id
    if function.name != current.name:
        return True
    current_is_whole = bool(current.arguments) and current.arguments[-1].rstrip().endswith("}")
    return current_is_whole and str(function.arguments).startswith("{")


def _read_usage(usage: dict[str, Any]) -> TokenUsage:
    input_tokens = token_count(usage, "prompt_tokens")
    # Some servers count reasoning only in the total.
    output_tokens = max(token_count(usage, "completion_tokens"), token_count(usage, "total_tokens") - input_tokens)
    cached = token_count(usage, "prompt_tokens_details", "cached_tokens")
    cost = usage.get("cost")
    return TokenUsage(
        input=input_tokens,
        output=output_tokens,
        cached=cached or token_count(usage, "prompt_cache_hit_tokens"),
        cache_written=token_count(usage, "prompt_tokens_details", "cache_write_tokens"),
        cost_usd=cost if isinstance(cost, float) and 0 <= cost < 1e6 else None,
    )


CODEC = Codec(
    path="/chat/completions",
    quirks=(_NO_STREAM_OPTIONS, _RENAMED_LIMIT, _ROLES_ALTERNATE, _NO_USER_AFTER_TOOL, _SHORT_CALL_IDS),
    headers=bearer_headers,
    encode_request=_encode_request,
    decoder=ChatDecoder,
)
