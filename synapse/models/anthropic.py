"""The codec for Anthropic's Messages API."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from synapse.contract.errors import ModelError
from synapse.contract.events import Part
from synapse.contract.runs import Endpoint
from synapse.models.codec import Codec, PartialCall, ReplyDecoder, token_count
from synapse.models.failures import classify
from synapse.models.messages import Assistant, Listener, Prompt, Reply, TokenUsage, ToolCall, ToolResult, User, plain_id

MAX_OUTPUT_TOKENS = 32_000  # The API needs a figure, and every current model takes this one.
MIN_THINKING_TOKENS = 1024

_NO_CACHE_MARKERS = "cache_control"  # This is the one quirk.
_WITHOUT_ADAPTIVE_THINKING = re.compile(r"claude-(3|[a-z]+-4(-[015])?(-\d{8})?$)")
_THINKING_DIVISORS = {"minimal": 16, "low": 8, "medium": 4}  # They divide the output limit. More effort gets half.
_STOPS = {"max_tokens": "length", "refusal": "refusal"}


def _headers(key: str) -> dict[str, str]:
    headers = {"anthropic-version": "2023-06-01"}
    if key:
        headers["x-api-key"] = key
    return headers


def _encode_request(endpoint: Endpoint, prompt: Prompt, quirks: Container[str]) -> dict[str, Any]:
    limit = _output_limit(endpoint)
    # A marker at the top level follows the last block by itself, so no earlier byte of the request ever changes.
    cache_marker = {} if _NO_CACHE_MARKERS in quirks else {"cache_control": {"type": "ephemeral"}}
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in prompt.tools
    ]
    return {
        "max_tokens": limit,
        **_thinking_fields(endpoint, limit),
        **cache_marker,
        "tools": tools or None,
        "system": [{"type": "text", "text": prompt.system, **cache_marker}],
        "messages": _encode_messages(endpoint, prompt),
    }


def _output_limit(endpoint: Endpoint) -> int:
    if endpoint.max_output_tokens:
        return endpoint.max_output_tokens
    if endpoint.context_window:
        return min(MAX_OUTPUT_TOKENS, endpoint.context_window // 4)
    return MAX_OUTPUT_TOKENS


def _thinking_fields(endpoint: Endpoint, output_limit: int) -> dict[str, Any]:
    """Newer Claude models take an effort. Older ones, and other makers' models, take a budget of tokens."""
    effort = endpoint.effort
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if endpoint.name.startswith("claude-") and not _WITHOUT_ADAPTIVE_THINKING.match(endpoint.name):
        fields: dict[str, Any] = {"thinking": {"type": "adaptive", "display": "summarized"}}
        if effort:
            fields["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        return fields
    if not effort:
        return {}
    budget = max(output_limit // _THINKING_DIVISORS.get(effort, 2), MIN_THINKING_TOKENS)
    if budget >= output_limit:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _encode_messages(endpoint: Endpoint, prompt: Prompt) -> list[dict[str, Any]]:
    encoded: list[dict[str, Any]] = []
    previous = None
    for message in prompt.messages:
        if isinstance(message, Assistant):
            if message.calls or message.text.strip():
                encoded.append({"role": "assistant", "content": _assistant_blocks(endpoint, message)})
        elif isinstance(message, User):
            encoded.append({"role": "user", "content": _content_blocks(prompt, message)})
        else:
            if not isinstance(previous, ToolResult):  # All the results of one reply go in one message.
                encoded.append({"role": "user", "content": []})
            encoded[-1]["content"].append(_result_block(prompt, message))
        previous = message
    return encoded


def _result_block(prompt: Prompt, result: ToolResult) -> dict[str, Any]:
    return {
        "type": "tool_result",
        "tool_use_id": plain_id(result.call_id),
        "is_error": result.error,
        "content": _content_blocks(prompt, result),
    }


def _content_blocks(prompt: Prompt, message: User | ToolResult) -> list[dict[str, Any]]:
    text, images = prompt.content(message)
    blocks: list[dict[str, Any]] = []
    for image in images:
        blocks.append({"type": "image", "source": {"type": "base64", "media_type": image.mime, "data": image.base64}})
    # The API refuses a blank text block, and a message with no block at all.
    if text.strip():
        blocks.append({"type": "text", "text": text})
    return blocks or [{"type": "text", "text": "[Empty.]"}]


def _assistant_blocks(endpoint: Endpoint, message: Assistant) -> list[dict[str, Any]]:
    blocks = []
    for part, opaque in message.parts(endpoint.origin):
        if part is None:
            blocks.append(opaque)
        elif isinstance(part, ToolCall):
            arguments = msgspec.Raw(part.arguments)
            blocks.append({"type": "tool_use", "id": plain_id(part.id), "name": part.name, "input": arguments})
        elif part.strip():
            blocks.append({"type": "text", "text": part})
    return blocks


class _Block(Struct, gc=False):
    """A content block, a change to one, or a change to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _MessagesEvent(Struct, gc=False):
    """Any event of the stream, or a whole message. The first event holds a message, which is read in the same way."""

    type: str | None = None
    index: int | None = None
    delta: _Block | None = None
    content_block: _Block | None = None
    message: "_MessagesEvent | str | None" = None
    content: list[_Block] | None = None  # Only a whole message has this.
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


@dataclass
class _ThinkingBlock:
    """A thinking block that is still arriving, in pieces, with its place in the reply."""

    part: Part
    text: list[str] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)


class MessagesDecoder(ReplyDecoder):
    """Decodes a reply of the Messages API. It tells blocks apart by their content, and not by the events' types."""

    event_decoder = msgspec.json.Decoder(_MessagesEvent)

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._calls_by_index: dict[int | None, PartialCall] = {}
        self._thinking_by_index: dict[int | None, _ThinkingBlock] = {}
        self._initial_inputs: list[tuple[PartialCall, Any]] = []  # Each counts only if no arguments are streamed.
        self._counts: dict[str, int] = {}

    def on_event(self, event: _MessagesEvent, data: bytes) -> None:
        if event.error or event.type == "error":
            raise classify(data)
        if isinstance(event.message, _MessagesEvent):
            self.on_event(event.message, data)
        if event.content:
            for index, whole_block in enumerate(event.content):
                self._on_block(index, whole_block)
        block = event.content_block or event.delta
        if block:
            self._on_block(event.index, block)
        if event.usage:
            self._on_usage(event.usage)
        if event.stop_reason:
            self._on_stop(event.stop_reason)
        elif block and block.stop_reason:
            self._on_stop(block.stop_reason)
        if event.type == "message_stop":
            self.stream_ended = True

    def finish(self) -> Reply:
        for call, initial_input in self._initial_inputs:
            if initial_input and not call.arguments:
                call.add_arguments(initial_input)
        for thinking in self._thinking_by_index.values():
            if signature := "".join(thinking.signature):
                thinking.part.data = {"type": "thinking", "thinking": "".join(thinking.text), "signature": signature}
        # Thinking that got no signature cannot be sent back, so its part is dropped.
        self.parts = [part for part in self.parts if part.data or part.kind != "opaque"]

        uncached = self._counts.get("input_tokens", 0)
        cached = self._counts.get("cache_read_input_tokens", 0)
        cache_written = self._counts.get("cache_creation_input_tokens", 0)
        output = self._counts.get("output_tokens", 0)
        self.usage = TokenUsage(uncached + cached + cache_written, output, cached, cache_written)
        return super().finish()

    def _on_block(self, index: int | None, block: _Block) -> None:
        if block.text:
            self.add_answer(block.text)
        elif block.partial_json and self.calls:
            call = self._calls_by_index.get(index, self.calls[-1])
            call.arguments.append(block.partial_json)
        elif block.thinking or block.signature:
            self._on_thinking(index, block.thinking or "", block.signature or "")
        elif block.type == "redacted_thinking":
            self.parts.append(Part("opaque", {"type": block.type, "data": block.data}))
        elif block.type == "tool_use":
            self._on_tool_use(index, block)

    def _on_thinking(self, index: int | None, text: str, signature: str) -> None:
        thinking = self._thinking_by_index.get(index)
        if thinking is None:
            thinking = _ThinkingBlock(Part("opaque"))
            self._thinking_by_index[index] = thinking
            self.parts.append(thinking.part)
        thinking.text.append(text)
        thinking.signature.append(signature)
        self.add_reasoning(text)

    def _on_tool_use(self, index: int | None, block: _Block) -> None:
        is_repeated = block.id and any(call.id == block.id for call in self.calls)
        if not is_repeated:
            call = self.begin_call(block.id, block.name)
            self._calls_by_index[index] = call
            self._initial_inputs.append((call, block.input))

    def _on_usage(self, usage: dict[str, Any]) -> None:
        """The counts come at the start and at the end. A later 0 does not replace an earlier count."""
        for name in usage:
            if count := token_count(usage, name):
                self._counts[name] = count

    def _on_stop(self, reason: str) -> None:
        if reason == "model_context_window_exceeded":
            raise ModelError("the reply filled the model's context window", "shorten")
        self.reply_ended = True
        self.stop = _STOPS.get(reason)


CODEC = Codec(
    path="/v1/messages",
    quirks=(_NO_CACHE_MARKERS,),
    headers=_headers,
    encode_request=_encode_request,
    decoder=MessagesDecoder,
)
