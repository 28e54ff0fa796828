"""The operations on a run within its session: submitting, steering, approving and cancelling it."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from synapse.contract.events import Action, Decision
from synapse.contract.runs import Effort, McpServer, Mode
from synapse.contract.values import json_size
from synapse.contract.wire.request import (
    Command,
    Id,
    Permission,
    R,
    Receipt,
    SessionCommand,
    SessionRef,
    SessionRequest,
    text,
)
from synapse.contract.wire.sessions import MAX_TITLE

MAX_PROMPT_BYTES = 1_040_000  # This is measured as JSON, so that the event that carries a prompt fits in one frame.
MAX_IMAGES = 8
MAX_DECISIONS = 256
MAX_DECISION_MESSAGE_BYTES = 256

Prompt = Annotated[str, text()]
# This cannot be written inside its class: from Python 3.14, `text` there would name the field.
PromptOrBlank = Annotated[str, text(min_length=0)]
Title = Annotated[str, text(max_length=MAX_TITLE)]
StageCommand = Annotated[str, text(max_length=16384)]
VariableValue = Annotated[str, text(max_length=32768)]
CallerVariable = Literal["PATH", "VIRTUAL_ENV", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"]


def check_prompt(prompt: str, *, may_be_blank: bool = False) -> None:
    """Raise `ValueError` if a prompt is too large, or is blank when it may not be."""
    if not may_be_blank and not prompt.strip():
        raise ValueError("`text` is blank")
    if json_size(prompt) > MAX_PROMPT_BYTES:
        raise ValueError(f"`text` takes more than {MAX_PROMPT_BYTES} bytes as JSON")


class Submitted(Receipt):
    """A run that was accepted."""

    turn_id: str
    queued: bool
    cursor: int  # Watch the session after this to see the whole run.
    accepted: bool = True


class RunOptions(Command[R], kw_only=True):
    """What a caller may choose of a run's spec."""

    needs = Permission.RUN_START
    model: Id | None = None  # It stays the session's model.
    mode: Mode | None = None  # Later runs keep it only where it is stricter than the settings.
    effort: Effort | None = None
    network: bool = False  # This also needs the permission `run.approve`.
    worktree: bool = False  # Give the session a worktree, if it has none.
    env: dict[CallerVariable, VariableValue] = {}
    title: Title | None = None  # This is taken only if the run creates its session.
    setup: StageCommand | None = None  # This command runs first.
    until: StageCommand | None = None  # The run succeeds only if this command does.
    attempts: Annotated[int, Meta(ge=1, le=100)] = 5
    max_cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_steps: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    timeout_s: Annotated[float, Meta(gt=0, le=1e8)] | None = None

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (self.needs, Permission.RUN_APPROVE) if self.network else (self.needs,)


class SubmitTurn(RunOptions[Submitted]):
    """Start a run or, with `queue`, have it wait behind a busy one. The session is opened if need be."""

    method = "turn.submit"
    session: SessionRef
    text: PromptOrBlank  # It may be blank only if there are attachments.
    queue: bool = False
    compact: bool = False  # Only summarise the conversation, with `text` as the focus.
    attachment_refs: Annotated[list[Id], Meta(max_length=MAX_IMAGES)] = []
    # These MCP servers are added to those of the settings. The caller must be allowed the mode `full`.
    mcp: Annotated[dict[Id, McpServer], Meta(max_length=64)] = {}
    attachments: Annotated[list[Any], Meta(max_length=0)] = []
    config_overrides: dict[str, Any] = {}  # This is ignored. It is part of wire v1, but has no portable meaning.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_prompt(self.text, may_be_blank=bool(self.attachment_refs))

    @property
    def project(self) -> str:
        return self.session.project_id

    @property
    def thread(self) -> str:
        return self.session.thread_id


class Cancelling(Receipt):
    """The result of asking a run to stop."""

    turn_id: str
    cancellation_requested: bool


class CancelTurn(SessionCommand[Cancelling]):
    """Cancel a run that is running, waiting or queued."""

    method = "turn.cancel"
    needs = Permission.RUN_CANCEL
    expected_turn_id: Id
    reason: Id = "user"


class Steered(Receipt):
    """The result of steering. `pending_count` messages now wait for the model's next call."""

    turn_id: str
    pending_count: int
    accepted: bool = True


class SteerTurn(SessionCommand[Steered]):
    """Add a message that the model sees at its next call in this run."""

    method = "turn.steer"
    needs = Permission.RUN_START
    expected_turn_id: Id
    text: Prompt

    def __post_init__(self) -> None:
        super().__post_init__()
        check_prompt(self.text)


class PendingAction(Action, kw_only=True):
    """An action that waits, with its place in the list of decisions."""

    index: int


class PendingApproval(Struct):
    """What a waiting run asks for."""

    turn_id: str
    actions: list[PendingAction]
    question: int


class GetApproval(SessionRequest[PendingApproval]):
    """Get what a waiting run asks for."""

    method = "turn.approval.get"
    needs = Permission.SESSION_READ
    expected_turn_id: Id


class Resumed(Receipt):
    """The result of answering a waiting run."""

    turn_id: str
    accepted: bool = True


class ResumeTurn(SessionCommand[Resumed]):
    """Answer a waiting run, with one decision for each action. The first answer wins."""

    method = "turn.approval.resume"
    needs = Permission.RUN_APPROVE
    expected_turn_id: Id
    decisions: Annotated[list[Decision], Meta(min_length=1, max_length=MAX_DECISIONS)]
    # If this is given, a late answer cannot be taken for an answer to the run's next question.
    question: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for decision in self.decisions:
            message = decision.message or ""
            if "\0" in message or len(message.encode()) > MAX_DECISION_MESSAGE_BYTES:
                raise ValueError(f"a `message` holds NUL or more than {MAX_DECISION_MESSAGE_BYTES} bytes")
