"""Events of a run's life: its start, its stages and its ending."""

from typing import ClassVar, Literal

from synapse.contract.events.base import Fragment, Image, Payload

Stage = Literal["setup", "agent", "check"]
Reason = Literal[
    "error",
    "interrupted",
    "setup_failed",
    "check_failed",
    "max_cost",
    "max_tokens",
    "max_steps",
    "timeout",
    "daily_cost",
]


class ActivityStarted(Payload):
    """A turn began to run. Clients take it as the turn's start, so only `turn_queued` or a notice comes earlier."""

    kind = "activity_started"
    by = "system"
    phase: str = "thinking"
    detail: str = ""
    reset_timer: bool = True


class ActivityStopped(Payload):
    """The turn is about to end."""

    kind = "activity_stopped"
    by = "system"
    phase: str = "idle"
    detail: str = ""
    reset_timer: bool = False


class TurnQueued(Payload):
    """A prompt waits behind another turn."""

    kind = "turn_queued"
    text: str
    images: list[Image] = []


class UserMessage(Payload):
    """The turn's prompt or, with `steering`, a message that the model sees at its next call."""

    kind = "user_message"
    text: str
    steering: bool = False
    images: list[Image] = []


class StageStarted(Payload):
    """Only a run with a set-up or a check has these."""

    by = "system"
    stage: ClassVar[Stage]
    command: str | None = None


class StageFinished(Payload):
    by = "system"
    stage: ClassVar[Stage]
    status: Literal["succeeded", "failed", "interrupted"]
    output: str = ""


class SetupStarted(StageStarted):
    """The run's set-up command began."""

    kind, stage = "setup_started", "setup"


class SetupFinished(StageFinished):
    """It ended. If it failed, so does the run."""

    kind, stage = "setup_finished", "setup"


class AgentStarted(StageStarted):
    """The agent began an attempt."""

    kind, stage = "agent_started", "agent"


class AgentFinished(StageFinished):
    """It ended that attempt."""

    kind, stage = "agent_finished", "agent"


class CheckStarted(StageStarted):
    """The run's check began."""

    kind, stage = "check_started", "check"


class CheckFinished(StageFinished):
    """It ended. Unless it succeeded, the agent is given its output."""

    kind, stage = "check_finished", "check"


class StageOutput(Fragment):
    """What a set-up or check prints as it runs."""

    kind = "stage_output"

    @property
    def stream(self) -> str:
        return "stage"


class TurnSuspended(Payload):
    """The daemon is stopping. The turn goes on when one starts again."""

    kind = "turn_suspended"
    by = "system"


class TurnResumed(Payload):
    """The turn goes on in a new daemon."""

    kind = "turn_resumed"
    by = "system"
    after_crash: bool


class CancelRequested(Payload):
    """Someone asked to cancel the turn."""

    kind = "cancel_requested"
    reason: str


class Outcome(Payload, kw_only=True):
    status: str
    final_text: str = ""
    error: str | None = None
    interrupted: bool = False  # the wire's word for "awaits approval"
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_tokens: int = 0
    cost_usd: float | None = 0.0
    compact_events: int = 0
    elapsed_s: float = 0.0


class TurnWaitingApproval(Outcome, kw_only=True):
    """The turn is paused. It is no ending: the turn keeps its id."""

    kind = "turn_waiting_approval"
    by = "system"
    status: str = "waiting_approval"
    interrupted: bool = True


class Ending(Outcome):
    """A turn's last event."""


class TurnCompleted(Ending, kw_only=True):
    """The model finished."""

    kind = "turn_completed"
    by = "system"
    status: str = "completed"


class TurnCancelled(Ending, kw_only=True):
    """The turn ended on request."""

    kind = "turn_cancelled"
    by = "system"
    status: str = "cancelled"


class TurnFailed(Ending, kw_only=True):
    """The turn ended with `error`. `reason` says for programs what stopped it."""

    kind = "turn_failed"
    by = "system"
    status: str = "failed"
    reason: Reason = "error"
