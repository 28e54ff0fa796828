"""The events of talking to a model: its calls, its replies, and what they used."""

from typing import Any, Literal

from msgspec import Struct

from synapse.contract.events.base import Fragment, Image, Notice, Payload

# What a model call was for.
Purpose = Literal["answer", "summary", "subagent"]
# What requests leave out after a model server has refused it.
Withheld = Literal["reasoning", "images", "latest images", "older images"]


class Briefing(Payload):
    """The model is told of its surroundings. Only new or changed sections are listed, and an empty one is gone."""

    kind = "briefing"
    by = "system"
    sections: dict[str, str]


class ModelRetry(Notice):
    """A model call failed and is made again. From now on, requests leave out what `without` names."""

    kind = "model_retry"
    without: Withheld | None = None


class ModelCallStarted(Payload):
    """A request went to the model."""

    kind = "model_call_started"
    model: str
    purpose: Purpose = "answer"
    tokens: int = 0  # This is an estimate of the request's size.
    continues: bool = False  # The answer so far was cut off, and this call's text goes on from it.


class Part(Struct, omit_defaults=True):
    """One stretch of a reply: some text, a tool call, or something that only its model can read."""

    kind: Literal["opaque", "text", "call"]
    data: Any = None
    length: int = 0  # A text part covers this many characters of the answer.


class ModelState(Payload):
    """This keeps the order of a reply's parts, and the data in them that only their model can read."""

    kind = "model_state"
    origin: str
    parts: list[Part]


class ContextCompacted(Payload):
    """The conversation was shortened. All but the last `kept` messages became a summary, or lost their tool output."""

    kind = "context_compacted"
    by = "system"
    summary: str | None
    kept: int
    max_output_chars: int  # Each tool result among the kept messages is cut to this length.
    tokens_before: int
    tokens_after: int
    images: list[Image] = []  # These pictures of the current request go with the summary.


class Delta(Fragment):
    """A fragment of a message."""

    message_id: str

    @property
    def stream(self) -> str:
        return self.message_id


class Completed(Payload):
    """A whole message or, with `cut_off`, as much of it as had arrived."""

    text: str
    message_id: str
    cut_off: bool = False


class AnswerDelta(Delta):
    """More of the model's answer has arrived."""

    kind = "answer_delta"


class AnswerCompleted(Completed):
    """This is the whole answer or, with `cut_off`, as much of it as had arrived."""

    kind = "answer_completed"


class ReasoningDelta(Delta):
    """More of the model's reasoning has arrived."""

    kind = "reasoning_delta"


class ReasoningCompleted(Completed):
    """This is the whole reasoning or, with `cut_off`, as much of it as had arrived."""

    kind = "reasoning_completed"


class Usage(Struct, frozen=True):
    """The tokens and the cost of one or more model calls."""

    input_tokens: int = 0  # This includes the cached tokens.
    output_tokens: int = 0
    cache_tokens: int = 0
    cost_usd: float | None = 0.0  # This is null once a model with no known price was called.

    def __add__(self, other: "Usage") -> "Usage":
        cost_usd = None
        if self.cost_usd is not None and other.cost_usd is not None:
            cost_usd = self.cost_usd + other.cost_usd
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_tokens + other.cache_tokens,
            cost_usd,
        )


class UsageUpdated(Payload):
    """A model call was counted. The `turn_` fields cover the run so far with its sub-agents, and `last_` that call."""

    kind = "usage_updated"
    turn_input: int = 0
    turn_output: int = 0
    turn_cache: int = 0
    last_input: int = 0
    last_output: int = 0
    last_cache: int = 0
    model_calls: int = 0
    context_size: int | None = None
    output_tokens_per_second: float | None = None
    ttft_s: float | None = None
    rate_basis: str = "end_to_end"
    rate_estimated: bool = False  # The server gave no counts, so all of them are estimates.
    turn_cost_usd: float | None = 0.0
    last_cost_usd: float | None = 0.0
    cut_short: bool = False  # The provider stopped the last reply.
    context_tokens: int = 0  # This much of `context_size` is filled.
    purpose: Purpose = "answer"

    @property
    def turn(self) -> Usage:
        """What the run has used so far."""
        return Usage(self.turn_input, self.turn_output, self.turn_cache, self.turn_cost_usd)

    @property
    def last(self) -> Usage:
        """What the last model call used."""
        return Usage(self.last_input, self.last_output, self.last_cache, self.last_cost_usd)
