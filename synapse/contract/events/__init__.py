"""What a session's log holds.

A session's status, its history and the conversation that the model sees are all folds over these events. An `Event` is
a payload in encoded form with its place in the log, and each kind of event has a `Payload` class.

Wire v1 calls a run a turn, so the names of events and fields do too.
"""

import msgspec
from msgspec import Struct

from synapse.contract.events.base import Actor, Fragment, Image, Notice, Payload
from synapse.contract.events.model import (
    AnswerCompleted,
    AnswerDelta,
    Briefing,
    Completed,
    ContextCompacted,
    Delta,
    ModelCallStarted,
    ModelRetry,
    ModelState,
    Part,
    Purpose,
    ReasoningCompleted,
    ReasoningDelta,
    Usage,
    UsageUpdated,
    Withheld,
)
from synapse.contract.events.run import (
    ActivityStarted,
    ActivityStopped,
    AgentFinished,
    AgentStarted,
    CancelRequested,
    CheckFinished,
    CheckStarted,
    Ending,
    Outcome,
    Reason,
    SetupFinished,
    SetupStarted,
    Stage,
    StageFinished,
    StageOutput,
    StageStarted,
    TurnCancelled,
    TurnCompleted,
    TurnFailed,
    TurnQueued,
    TurnResumed,
    TurnSuspended,
    TurnWaitingApproval,
    UserMessage,
)
from synapse.contract.events.tools import (
    Action,
    ApprovalRequired,
    ApprovalResolved,
    Category,
    Change,
    Decision,
    DecisionKind,
    KnownFile,
    PlanEntry,
    PlanUpdated,
    RequestedCall,
    ToolBatchFinished,
    ToolBatchStarted,
    ToolFinished,
    ToolOutput,
    ToolStarted,
    TurnChanges,
    grant,
)

__all__ = [
    "COMPLETES", "ENDING_KINDS", "FINISHES", "PAYLOADS", "UNUSED_KINDS", "Action", "ActivityStarted",
    "ActivityStopped", "Actor", "AgentFinished", "AgentStarted", "AnswerCompleted", "AnswerDelta",
    "ApprovalRequired", "ApprovalResolved", "Briefing", "CancelRequested", "Category", "Change", "CheckFinished",
    "CheckStarted", "Completed", "ContextCompacted", "Decision", "DecisionKind", "Delta", "Ending", "Event",
    "Fragment", "Image", "KnownFile", "ModelCallStarted", "ModelRetry", "ModelState", "Notice", "Outcome", "Part",
    "Payload", "PlanEntry", "PlanUpdated", "Purpose", "Reason", "ReasoningCompleted", "ReasoningDelta",
    "RequestedCall", "SetupFinished", "SetupStarted", "Stage", "StageFinished", "StageOutput", "StageStarted",
    "ToolBatchFinished", "ToolBatchStarted", "ToolFinished", "ToolOutput", "ToolStarted", "TurnCancelled",
    "TurnChanges", "TurnCompleted", "TurnFailed", "TurnQueued", "TurnResumed", "TurnSuspended",
    "TurnWaitingApproval", "Usage", "UsageUpdated", "UserMessage", "Withheld", "grant",
]  # fmt: skip

# The payload class of each kind. The classes with no `kind` are only bases of others.
PAYLOADS: dict[str, type[Payload]] = {
    value.kind: value
    for value in list(globals().values())
    if isinstance(value, type) and issubclass(value, Payload) and hasattr(value, "kind")
}
# The whole message that replaces each kind of delta.
COMPLETES: dict[type[Delta], type[Completed]] = {
    AnswerDelta: AnswerCompleted,
    ReasoningDelta: ReasoningCompleted,
}
# The event that ends each stage.
FINISHES: dict[Stage, type[StageFinished]] = {
    each.stage: each for each in (SetupFinished, AgentFinished, CheckFinished)
}
ENDING_KINDS = frozenset(kind for kind, payload in PAYLOADS.items() if issubclass(payload, Ending))

# These kinds are never sent. They are part of wire v1, so a filter may still name them.
UNUSED_KINDS = frozenset({
    "activity_updated", "collaboration_input", "diff_updated", "info", "plan_removed",
    "subagent_status_changed", "tool_result", "tool_updated",
})  # fmt: skip


class Event(Struct, gc=False):
    """A payload with its place in the log. The payload is encoded once, for the store and for every watcher."""

    sequence: int  # It ascends through the session's whole life.
    turn_sequence: int  # It ascends within the run.
    turn_id: str
    kind: str
    payload: msgspec.Raw
    version: int = 1

    def decode(self) -> Payload | None:
        """Return the typed payload, or None for a kind from a later release."""
        payload_type = PAYLOADS.get(self.kind)
        return msgspec.json.decode(self.payload, type=payload_type) if payload_type else None
