"""Estimates how many tokens a conversation takes, and works out what a compaction leaves of it. It does no I/O."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from synapse.contract.values import json_size
from synapse.models.messages import Assistant, Message, ToolResult, User

BYTES_PER_TOKEN = 3.5  # Code and English take 3 to 4.5. The provider's own count corrects this after each call.
STATE_BYTES_PER_TOKEN = 8
IMAGE_TOKENS = 1600
MESSAGE_FRAMING_TOKENS = 6
CALL_FRAMING_TOKENS = 12
DROPPED = "[This old output was dropped to save room.]"

_OMISSION_NOTE_CHARS = 60


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode())
    return int(size / BYTES_PER_TOKEN)


def tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += MESSAGE_FRAMING_TOKENS + text_tokens(message.text)
        if isinstance(message, Assistant):
            for call in message.calls:
                total += CALL_FRAMING_TOKENS + text_tokens(call.arguments)
            if message.state:
                total += json_size(message.state) // STATE_BYTES_PER_TOKEN
        else:
            total += IMAGE_TOKENS * len(message.images)
    return total


def without_middle(text: str, characters: int) -> str:
    """Shorten a text to about this many characters, by putting a note in the place of its middle."""
    if len(text) <= characters:
        return text
    half = max(characters - _OMISSION_NOTE_CHARS, 2) // 2
    left_out = len(text) - 2 * half
    return f"{text[:half]}\n[{left_out} characters are left out to fit the context.]\n{text[-half:]}"


def clipped(message: Message, max_output_chars: int) -> Message:
    """Shorten a tool's result. Any other message stays as it is."""
    if isinstance(message, ToolResult):
        return replace(message, text=without_middle(message.text, max_output_chars))
    return message


def compacted(messages: Sequence[Message], summary: User | None, kept: int, max_output_chars: int) -> list[Message]:
    """Apply a compaction.

    The last `kept` messages stay, with their results clipped. The summary replaces the older ones. If there is no
    summary, they only lose their tool output. `kept` counts from the end, so that it stays right when an undo takes
    out an earlier turn.
    """
    start = max(len(messages) - kept, 0)
    while start < len(messages) and isinstance(messages[start], ToolResult):  # A result never stays without its call.
        start += 1
    recent = [clipped(message, max_output_chars) for message in messages[start:]]
    if summary is not None:
        return [summary, *recent]
    older = [_without_output(message) for message in messages[:start]]
    return older + recent


def _without_output(message: Message) -> Message:
    if not isinstance(message, ToolResult):
        return message
    is_worth_dropping = message.images or len(message.text) > 2 * len(DROPPED)
    return ToolResult(message.call_id, DROPPED, error=message.error) if is_worth_dropping else message
