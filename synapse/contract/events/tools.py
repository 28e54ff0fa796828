"""The events of tool calls, of their approvals, and of the changes that they make."""

from typing import Any, Literal

from msgspec import Struct

from synapse.contract.events.base import Fragment, Image, Payload

Category = Literal["read", "edit", "list", "glob", "search", "run", "task", "other"]
DecisionKind = Literal["allow_once", "allow_always", "reject_once", "reject_always"]


class PlanEntry(Struct):
    """One item of the model's to-do list."""

    content: str
    status: Literal["pending", "in_progress", "completed"]
    priority: str = "medium"


class PlanUpdated(Payload):
    """The model changed its to-do list. This is the whole list."""

    kind = "plan_updated"
    entries: list[PlanEntry]
    plan_id: str = "plan"


class RequestedCall(Struct):
    """A tool call that the model asked for. `item_id` is our id for it, and `call_id` is the model's."""

    item_id: str
    call_id: str
    name: str
    args_preview: str
    arguments: str  # This is always a JSON object, as model servers refuse a history that holds anything else.
    problem: str | None = None  # This says why the arguments that the model sent were unusable.


class ToolBatchStarted(Payload):
    """The model asked for these calls."""

    kind = "tool_batch_started"
    calls: list[RequestedCall]
    parallel: bool
    group_id: str
    items: list[Any] = []


class ToolBatchFinished(Payload):
    """Every call of the batch has its result."""

    kind = "tool_batch_finished"
    group_id: str


class ToolStarted(Payload):
    """A call began. One that can change anything begins only after this event is on disk."""

    kind = "tool_started"
    item_id: str
    call_id: str
    name: str
    category: Category
    label: str
    path: str | None = None
    status: str = "running"
    preview: str | None = None
    error: bool = False
    sub: bool = False
    parent_id: str | None = None
    workspace_changed: bool = False
    subagent_thread_id: str | None = None  # A sub-agent works in this session.
    subagent_name: str | None = None
    subagent_model: str | None = None
    subagent_reasoning_effort: str | None = None
    subagent_model_inherited: bool = False
    subagent_reasoning_inherited: bool = False


class ToolOutput(Fragment):
    """A running command printed this. If it floods its output, only the latest part of each moment is sent."""

    kind = "tool_output"
    item_id: str

    @property
    def stream(self) -> str:
        return self.item_id


class KnownFile(Struct):
    """A file, with a digest of the content that the model knows it to have."""

    path: str
    digest: str


class ToolFinished(Payload):
    """A call ended. `output` is what the model is told."""

    kind = "tool_finished"
    item_id: str
    status: Literal["completed", "failed", "rejected", "interrupted"]
    error: bool
    preview: str
    output: str
    diff: str | None = None
    known: KnownFile | None = None  # The model now knows this file's content.
    images: list[Image] = []


class Action(Struct):
    """A tool call that waits for approval."""

    item_id: str
    name: str
    args: dict[str, Any]
    description: str
    subject: str  # An "always" decision covers this: the exact command, or the file.
    outside: bool = False  # The command would run with no sandbox.
    diff: str | None = None
    subagent: str | None = None  # If a sub-agent made the call, this says which sub-agent and which of its calls.
    allowed_decisions: tuple[str, ...] = ("approve", "reject")

    @property
    def grant(self) -> tuple[str, str]:
        return grant(self.name, self.subject, outside=self.outside)


def grant(tool: str, subject: str, *, outside: bool) -> tuple[str, str]:
    """The key of what a decision covers. Allowing a command in the sandbox does not allow it outside."""
    if outside:
        return f"{tool} outside", subject
    return tool, subject


class ApprovalRequired(Payload):
    """These calls wait for a person. `turn_waiting_approval` follows."""

    kind = "approval_required"
    actions: list[Action]
    question: int = 1  # This counts the run's requests for approval.


class Decision(Struct, forbid_unknown_fields=True):
    """A person's answer to one action."""

    kind: DecisionKind
    message: str | None = None


class ApprovalResolved(Payload):
    """Someone answered, with one decision for each action, and the run goes on."""

    kind = "approval_resolved"
    decisions: list[Decision]


class Change(Struct):
    """What a run did to one file."""

    path: str
    status: Literal["added", "modified", "deleted"]
    insertions: int
    deletions: int
    binary: bool


class TurnChanges(Payload):
    """The run changed `total` files. The first 200 are listed."""

    kind = "turn_changes"
    by = "system"
    changes: list[Change]
    total: int
