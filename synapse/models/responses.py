"""The codec for OpenAI's Responses API.

Nothing is stored at the provider, so each request holds the whole conversation, with its reasoning in encrypted form.
"""

import re
from collections.abc import Container, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from synapse.contract.events import Part
from synapse.contract.runs import Endpoint
from synapse.models.codec import Codec, PartialCall, ReplyDecoder, bearer_headers, token_count
from synapse.models.failures import classify
from synapse.models.messages import Assistant, Listener, Prompt, TokenUsage, ToolCall, User, plain_id

# The quirks, each as the phrase of a server's refusal.
_NO_SUMMARIES = ("reasoning.summary", "reasoning summaries")  # Summaries need a verified organisation.
_NO_ENCRYPTED_REASONING = "content is not supported"
_NO_CACHE_KEY = "prompt_cache_key"

_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d)(?!.*-chat)")


def _encode_request(endpoint: Endpoint, prompt: Prompt, quirks: Container[str]) -> dict[str, Any]:
    cache_key = "" if _NO_CACHE_KEY in quirks else prompt.cache_key
    tools = [{"type": "function", "strict": False, **asdict(tool)} for tool in prompt.tools]
    return {
        "store": False,
        "include": None if _NO_ENCRYPTED_REASONING in quirks else ["reasoning.encrypted_content"],
        "reasoning": _reasoning_options(endpoint, quirks) or None,
        "max_output_tokens": endpoint.max_output_tokens,
        "prompt_cache_key": cache_key or None,
        "tools": tools or None,
        "instructions": prompt.system,
        "input": _encode_items(endpoint, prompt),
    }


def _reasoning_options(endpoint: Endpoint, quirks: Container[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    if endpoint.effort:
        options["effort"] = endpoint.effort
    model_reasons = endpoint.effort or _REASONING_MODEL.match(endpoint.name)
    if model_reasons and not any(phrase in quirks for phrase in _NO_SUMMARIES):
        options["summary"] = "auto"
    return options


def _encode_items(endpoint: Endpoint, prompt: Prompt) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for message in prompt.with_result_images_apart():
        if isinstance(message, Assistant):
            items += _assistant_items(endpoint, message)
        elif isinstance(message, User):
            items.append({"role": "user", "content": _user_content(prompt, message)})
        else:
            items.append({"type": "function_call_output", "call_id": plain_id(message.call_id), "output": message.text})
    return items


def _user_content(prompt: Prompt, message: User) -> list[dict[str, Any]]:
    text, images = prompt.content(message)
    parts = []
    if text.strip():
        parts.append({"type": "input_text", "text": text})
    for image in images:
        parts.append({"type": "input_image", "detail": "auto", "image_url": image.data_url})
    return parts


def _assistant_items(endpoint: Endpoint, message: Assistant) -> Iterator[dict[str, Any]]:
    for part, opaque in message.parts(endpoint.origin):
        if part is None:
            yield opaque
        elif isinstance(part, ToolCall):
            call_id = plain_id(part.id)
            yield {"type": "function_call", "call_id": call_id, "name": part.name, "arguments": part.arguments}
        elif part:
            yield {"type": "message", "role": "assistant", "content": part, **(opaque or {})}


class _OutputText(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _OutputItem(Struct, gc=False):
    """A message, a call or a stretch of reasoning."""

    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_OutputText] | None = None
    summary: list[dict[str, Any]] | None = None
    encrypted_content: str | None = None
    phase: str | None = None


class _ResponsesEvent(Struct, gc=False):
    """Any event of the stream, or a whole response. A server that does not stream sends that by itself."""

    type: str = ""
    delta: Any = None
    item: _OutputItem | None = None
    item_id: str | None = None
    response: "_ResponsesEvent | None" = None
    # The fields below belong to a response.
    status: str | None = None
    output: list[_OutputItem] | None = None
    usage: dict[str, Any] | None = None
    incomplete_details: dict[str, Any] | None = None
    error: Any = None


class ResponsesDecoder(ReplyDecoder):
    """Decodes a reply of the Responses API.

    The same content can come three times: as deltas, as a whole item, and in the final response. Servers differ in
    which of these they send, so the later forms only fill in what is missing.
    """

    event_decoder = msgspec.json.Decoder(_ResponsesEvent)

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._calls_by_id: dict[str | None, PartialCall] = {}  # Each is there under its call's id and its item's id.
        self._message_was_streamed = False  # The current message's text has come as deltas.
        self._has_reasoned = False
        self._types_seen_whole: set[str | None] = set()

    def on_event(self, event: _ResponsesEvent, data: bytes) -> None:
        kind = event.type.removeprefix("response.")
        if isinstance(event.delta, str):
            self._on_delta(kind, event.delta, event.item_id)
            return
        response = event.response or event
        is_unstreamed_response = not kind and response.output is not None
        if response.error or kind in ("error", "failed"):
            raise classify(data)
        if event.item and kind == "output_item.done":
            self._on_whole_item(event.item)
        elif event.item:
            if event.item.type == "function_call":
                self._on_call(event.item, is_whole=False)
        elif kind == "reasoning_summary_part.added" and self._has_reasoned:
            self.add_reasoning("\n\n")
        elif kind in ("completed", "incomplete") or is_unstreamed_response:
            self._on_final_response(response, is_incomplete="incomplete" in (kind, response.status))

    def _on_delta(self, kind: str, text: str, item_id: str | None) -> None:
        if kind in ("output_text.delta", "refusal.delta"):
            self._message_was_streamed = True
            self.add_answer(text)
        elif kind.startswith("reasoning"):
            self._has_reasoned = True
            self.add_reasoning(text)
        elif kind == "function_call_arguments.delta" and self.calls:
            call = self._calls_by_id.get(item_id, self.calls[-1])
            call.arguments.append(text)

    def _on_whole_item(self, item: _OutputItem) -> None:
        self._types_seen_whole.add(item.type)
        if item.type == "function_call":
            self._on_call(item, is_whole=True)
        elif item.type == "message":
            self._on_whole_message(item)
        elif item.type == "reasoning" and item.encrypted_content:  # The provider could not look up a bare id.
            reasoning = {
                "type": "reasoning",
                "id": item.id,
                "summary": item.summary or [],
                "encrypted_content": item.encrypted_content,
            }
            self.parts.append(Part("opaque", reasoning))

    def _on_call(self, item: _OutputItem, *, is_whole: bool) -> None:
        call_id = item.call_id or item.id
        call = None
        if call_id or is_whole:  # Without ids, each start is a new call, and a whole item ends the latest.
            call = self._calls_by_id.get(call_id)
        if call is None:
            call = self.begin_call(call_id, item.name)
        self._calls_by_id[call_id] = call
        self._calls_by_id[item.id] = call
        if is_whole and item.arguments:
            call.arguments.clear()
            call.add_arguments(item.arguments)

    def _on_whole_message(self, item: _OutputItem) -> None:
        if not self._message_was_streamed:
            self.add_answer("".join(part.text or part.refusal or "" for part in item.content or ()))
        self._message_was_streamed = False
        if item.phase and self.parts and self.parts[-1].kind == "text":
            self.parts[-1].data = {"phase": item.phase}
            self.parts.append(Part("text"))  # Later text must not join this message, since its phase may differ.

    def _on_final_response(self, response: _ResponsesEvent, *, is_incomplete: bool) -> None:
        unseen = [item for item in response.output or () if item.type not in self._types_seen_whole]
        for item in unseen:
            self._on_whole_item(item)
        self.usage = TokenUsage(
            input=token_count(response.usage, "input_tokens"),
            output=token_count(response.usage, "output_tokens"),
            cached=token_count(response.usage, "input_tokens_details", "cached_tokens"),
            cache_written=token_count(response.usage, "input_tokens_details", "cache_write_tokens"),
        )
        if is_incomplete:
            details = response.incomplete_details or {}
            self.stop = "refusal" if details.get("reason") == "content_filter" else "length"
        self.stream_ended = True


CODEC = Codec(
    path="/responses",
    quirks=(*_NO_SUMMARIES, _NO_ENCRYPTED_REASONING, _NO_CACHE_KEY),
    headers=bearer_headers,
    encode_request=_encode_request,
    decoder=ResponsesDecoder,
)
