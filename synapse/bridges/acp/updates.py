"""A session's events as ACP updates. This is a fold with no I/O, the same for history and for what happens now."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from acp import schema

from synapse.bridges.acp.calls import CallTracker, CallUpdate
from synapse.contract import events

Update = (
    CallUpdate
    | schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.AgentPlanUpdate
    | schema.UsageUpdate
    | schema.SessionInfoUpdate
    | schema.CurrentModeUpdate
    | schema.ConfigOptionUpdate
)


@dataclass(frozen=True)
class WaitingApproval:
    """An approval request that nobody has answered, with each of its actions as the editor will show it."""

    run_id: str
    question: int
    calls: list[schema.ToolCallUpdate]


def remark(text: str, message_id: str) -> schema.AgentMessageChunk:
    """Make a message of Synapse's own words. It is a quotation, which sets it apart from the model's."""
    quoted = "".join(f"> {line}\n" for line in text.splitlines())
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"\n\n{quoted}\n"), message_id=message_id)


class EventTranslator:
    """Translates the events of one session, which it must be given in order and from the start."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace  # The folder of the next run to start.
        self.waiting_approval: WaitingApproval | None = None
        self._run_id = ""
        self._calls = CallTracker(self._run_id, workspace)
        self._sent_chars: dict[str, int] = {}  # By message id, for each unfinished message.
        self._usage_of_earlier_runs = events.Usage()
        self._usage_of_run = events.Usage()

    @property
    def unfinished_calls(self) -> list[schema.ToolCallStart]:
        return self._calls.unfinished

    def translate(self, event: events.Event, *, is_ours: bool = False) -> Iterator[Update]:
        """Yield the updates for an event.

        `is_ours` says that the editor started the event's run. It then has the prompt already, and learns of a failure
        from the reply to that prompt, so neither is sent.
        """
        payload = event.decode()
        message_id = f"event-{event.sequence}"
        if isinstance(payload, events.ActivityStarted):
            self._start_run(event.turn_id)
        elif isinstance(payload, events.TurnQueued) and is_ours:
            yield remark("Queued behind another turn.", message_id)
        if payload is None or event.turn_id != self._run_id:
            return

        yield from self._calls.apply(payload)
        match payload:
            case events.UserMessage() if payload.steering or not is_ours:
                yield _user_chunk(payload, message_id)
            case events.Delta():
                sent = self._sent_chars.get(payload.message_id, 0)
                self._sent_chars[payload.message_id] = sent + len(payload.text)
                yield _model_chunk(payload, payload.text)
            case events.Completed():  # Its deltas may have been pruned, so send whatever has not been sent.
                sent = self._sent_chars.pop(payload.message_id, 0)
                if rest := payload.text[sent:]:
                    yield _model_chunk(payload, rest)
            case events.PlanUpdated():
                yield schema.AgentPlanUpdate(entries=msgspec.to_builtins(payload.entries))
            case events.UsageUpdated():
                self._usage_of_run = payload.turn
                if payload.context_size:
                    yield schema.UsageUpdate(used=payload.context_tokens, size=payload.context_size, cost=self._cost())
            case events.Notice():
                yield remark(payload.text, message_id)
            case events.ContextCompacted(summary=str()):
                yield remark("From here on, the model sees a summary of the above.", message_id)
            case events.ApprovalRequired():
                calls = [self._calls.describe_action(action) for action in payload.actions]
                self.waiting_approval = WaitingApproval(event.turn_id, payload.question, calls)
            case events.ApprovalResolved() | events.CancelRequested():
                self.waiting_approval = None
            case events.Ending():
                self.waiting_approval = None
                if payload.status != "completed" and not is_ours:
                    text = f"Failed: {payload.error}" if payload.error else "Cancelled."
                    yield remark(text, message_id)

    def _start_run(self, run_id: str) -> None:
        self._run_id = run_id
        self._calls = CallTracker(run_id, self.workspace)
        self._usage_of_earlier_runs += self._usage_of_run
        self._usage_of_run = events.Usage()

    def _cost(self) -> schema.Cost | None:
        """Return the cost of the whole session so far, if it is known."""
        total = self._usage_of_earlier_runs + self._usage_of_run
        if total.cost_usd is None:
            return None
        return schema.Cost(amount=total.cost_usd, currency="USD")


def _user_chunk(message: events.UserMessage, message_id: str) -> schema.UserMessageChunk:
    lines = [message.text] if message.text else []
    lines += ["[A picture]" for _ in message.images]
    return schema.UserMessageChunk(content=schema.TextContentBlock(text="\n".join(lines)), message_id=message_id)


def _model_chunk(message: events.Delta | events.Completed, text: str) -> Update:
    content = schema.TextContentBlock(text=text)
    if isinstance(message, events.AnswerDelta | events.AnswerCompleted):
        return schema.AgentMessageChunk(content=content, message_id=message.message_id)
    return schema.AgentThoughtChunk(content=content, message_id=message.message_id)
