"""Turns: submitting, steering, approving and cancelling."""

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

MAX_PROMPT_BYTES = 1_040_000  # as JSON, so that the event that carries it fits in one frame
MAX_IMAGES = 8
MAX_DECISIONS = 256
MAX_DECISION_MESSAGE_BYTES = 256

Prompt = Annotated[str, text()]
PromptOrBlank = Annotated[str, text(min_length=0)]  # from Python 3.14, `text` in a class would name its field
Title = Annotated[str, text(max_length=MAX_TITLE)]
StageCommand = Annotated[str, text(max_length=16384)]
VariableValue = Annotated[str, text(max_length=32768)]
CallerVariable = Literal["PATH", "VIRTUAL_ENV", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"]


def check_prompt(prompt: str) -> None:
    if not prompt.strip():
        raise ValueError("`text` is blank")
    if json_size(prompt) > MAX_PROMPT_BYTES:
        raise ValueError(f"`text` takes more than {MAX_PROMPT_BYTES} bytes as JSON")


class Submitted(Receipt):
    turn_id: str
    queued: bool
    cursor: int  # watch after this to see the whole turn
    accepted: bool = True


class RunOptions(Command[R], kw_only=True):
    """What a caller may choose of a Run's plan."""

    needs = Permission.RUN_START
    model: Id | None = None  # it stays the session's model
    mode: Mode | None = None  # later turns keep it only where it is stricter than the settings
    effort: Effort | None = None
    network: bool = False  # this also needs `run.approve`
    worktree: bool = False  # give the session one, if it has none
    env: dict[CallerVariable, VariableValue] = {}
    title: Title | None = None  # taken only if this turn creates the session
    setup: StageCommand | None = None  # runs first
    until: StageCommand | None = None  # the run succeeds only if this does
    attempts: Annotated[int, Meta(ge=1, le=100)] = 5
    max_cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_steps: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    timeout_s: Annotated[float, Meta(gt=0, le=1e8)] | None = None

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (self.needs, Permission.RUN_APPROVE) if self.network else (self.needs,)


class SubmitTurn(RunOptions[Submitted]):
    """Start a turn or, with `queue`, wait behind a busy one. Opens the session if needed."""

    method = "turn.submit"
    session: SessionRef
    text: PromptOrBlank  # blank only with attachments
    queue: bool = False
    compact: bool = False  # only summarise the conversation, with `text` as the focus
    attachment_refs: Annotated[list[Id], Meta(max_length=MAX_IMAGES)] = []
    mcp: Annotated[dict[Id, McpServer], Meta(max_length=64)] = {}  # more servers, for a caller that may use `full`
    attachments: Annotated[list[Any], Meta(max_length=0)] = []
    config_overrides: dict[str, Any] = {}  # part of wire v1, with no portable meaning: ignored

    def __post_init__(self) -> None:
        super().__post_init__()
        check_prompt(self.text + "." * bool(self.attachment_refs))

    @property
    def project(self) -> str:
        return self.session.project_id

    @property
    def thread(self) -> str:
        return self.session.thread_id


class Cancelling(Receipt):
    turn_id: str
    cancellation_requested: bool


class CancelTurn(SessionCommand[Cancelling]):
    """Cancel a running, waiting or queued turn."""

    method = "turn.cancel"
    needs = Permission.RUN_CANCEL
    expected_turn_id: Id
    reason: Id = "user"


class Steered(Receipt):
    turn_id: str
    pending_count: int
    accepted: bool = True


class SteerTurn(SessionCommand[Steered]):
    """Add a message that the model sees at its next call in this turn."""

    method = "turn.steer"
    needs = Permission.RUN_START
    expected_turn_id: Id
    text: Prompt

    def __post_init__(self) -> None:
        super().__post_init__()
        check_prompt(self.text)


class PendingAction(Action, kw_only=True):
    index: int


class PendingApproval(Struct):
    turn_id: str
    actions: list[PendingAction]
    question: int


class GetApproval(SessionRequest[PendingApproval]):
    """What a waiting turn asks for."""

    method = "turn.approval.get"
    needs = Permission.SESSION_READ
    expected_turn_id: Id


class Resumed(Receipt):
    turn_id: str
    accepted: bool = True


class ResumeTurn(SessionCommand[Resumed]):
    """Answer a waiting turn, with one decision for each action. The first answer wins."""

    method = "turn.approval.resume"
    needs = Permission.RUN_APPROVE
    expected_turn_id: Id
    decisions: Annotated[list[Decision], Meta(min_length=1, max_length=MAX_DECISIONS)]
    question: int | None = None  # given, a late answer cannot be taken for one to the turn's next question

    def __post_init__(self) -> None:
        super().__post_init__()
        for message in filter(None, (decision.message for decision in self.decisions)):
            if "\0" in message or len(message.encode()) > MAX_DECISION_MESSAGE_BYTES:
                raise ValueError(f"a `message` holds NUL or more than {MAX_DECISION_MESSAGE_BYTES} bytes")
