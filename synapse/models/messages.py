"""A conversation with a model, and the model's reply, in no provider's dialect."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from synapse.contract.events import Image, ModelState, Part

IMAGE_LEFT_OUT = "[An image is left out here, since the model server does not take it.]"

_RESULT_IMAGES_CAPTION = "The images from those results:"
_PLAIN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class User(Struct):
    """A message to the model."""

    text: str
    images: Sequence[Image] = ()


class ToolCall(Struct):
    """The model's request to run a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str


class Assistant(Struct):
    """An earlier reply of the model."""

    text: str
    calls: list[ToolCall] = []
    state: ModelState | None = None

    def parts(self, origin: str) -> Iterator[tuple[str | ToolCall | None, Any]]:
        """Yield the reply's text and calls in the order in which they came, each with its opaque data or None.

        A part that is wholly opaque, such as encrypted reasoning, is yielded as None with its data. The order and the
        data are only for the model that made them. Any other `origin` gets the text, and then the calls.
        """
        calls = iter(self.calls)
        start = 0
        if self.state and self.state.origin == origin:
            for part in self.state.parts:
                if part.kind == "opaque":
                    yield None, part.data
                elif part.kind == "text":
                    yield self.text[start : start + part.length], part.data
                    start += part.length
                elif call := next(calls, None):
                    yield call, part.data
        if start < len(self.text):
            yield self.text[start:], None
        for call in calls:
            yield call, None


class ToolResult(Struct):
    """What the model is told of one of its calls."""

    call_id: str
    text: str
    images: Sequence[Image] = ()
    error: bool = False


Message = User | Assistant | ToolResult


class ToolSpec(Struct):
    """A tool as it is offered to the model. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class InlineImage(NamedTuple):
    """An image as it goes into a request."""

    mime: str
    base64: str

    @property
    def data_url(self) -> str:
        return f"data:{self.mime};base64,{self.base64}"


class Prompt(Struct):
    """All that one model call is given."""

    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    pictures: Mapping[str, str] = {}  # The images that the model can take, in base64, by attachment id.
    cache_key: str = ""

    def content(self, message: User | ToolResult) -> tuple[str, list[InlineImage]]:
        """A message's text and images. The text gets a note for each image that the model cannot take."""
        text = message.text
        images = []
        for image in message.images:
            if data := self.pictures.get(image.attachment_id):
                images.append(InlineImage(image.mime, data))
            else:
                text += f"\n{IMAGE_LEFT_OUT}"
        return text, images

    def with_result_images_apart(self) -> Iterator[Message]:
        """Yield the messages, and after each run of tool results a user's message with their images.

        Some APIs take images only from the user, and allow nothing between the results of one reply.
        """
        images: list[Image] = []
        for message in self.messages:
            if isinstance(message, ToolResult):
                images += message.images
            elif images:
                yield User(_RESULT_IMAGES_CAPTION, images)
                images = []
            yield message
        if images:
            yield User(_RESULT_IMAGES_CAPTION, images)


def plain_id(call_id: str) -> str:
    """Replace a call's id by a digest unless it is short and plain. Another model may have made one that is not."""
    if _PLAIN_ID.fullmatch(call_id):
        return call_id
    return hashlib.sha1(call_id.encode()).hexdigest()


class TokenUsage(Struct):
    """What one model call used."""

    input: int = 0  # This includes the tokens that were read from the cache or written to it.
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    cost_usd: float | None = None  # only if the provider reports it


class Reply(Struct):
    """What is left of a model's reply once its text has been streamed."""

    calls: list[ToolCall]
    parts: list[Part]  # empty unless some part has opaque data
    usage: TokenUsage
    stop: str | None  # "length" or "refusal" if the provider cut the reply short


class Listener(Protocol):
    """Receives a reply's text as it streams."""

    def answer(self, text: str) -> None: ...

    def reasoning(self, text: str) -> None: ...
