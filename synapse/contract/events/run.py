"""The events of a run's life: its start, its stages and its ending."""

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
    """The run began. Clients take this as its start, so only `turn_queued` or a notice comes earlier."""

    kind = "activity_started"
    by = "system"
    phase: str = "thinking"
    detail: str = ""
    reset_timer: bool = True


class ActivityStopped(Payload):
    """The run is about to end."""

    kind = "activity_stopped"
    by = "system"
    phase: str = "idle"
    detail: str = ""
    reset_timer: bool = False


class TurnQueued(Payload):
    """A prompt waits behind another run."""

    kind = "turn_queued"
    text: str
    images: list[Image] = []


class UserMessage(Payload):
    """This is the run's prompt or, with `steering`, a message that the model sees at its next call."""

    kind = "user_message"
    text: str
    steering: bool = False
    images: list[Image] = []


class StageStarted(Payload):
    """A stage began. Only a run with a set-up or a check reports its stages."""

    by = "system"
    stage: ClassVar[Stage]
    command: str | None = None


class StageFinished(Payload):
    """A stage ended."""

    by = "system"
    stage: ClassVar[Stage]
    status: Literal["succeeded", "failed", "interrupted"]
    output: str = ""


class SetupStarted(StageStarted):
    """The run's set-up command began."""

    kind = "setup_started"
    stage = "setup"


class SetupFinished(StageFinished):
    """The set-up command ended. If it failed, so does the run."""

    kind = "setup_finished"
    stage = "setup"


class AgentStarted(StageStarted):
    """The agent began an attempt."""

    kind = "agent_started"
    stage = "agent"


class AgentFinished(StageFinished):
    """The agent ended an attempt."""

    kind = "agent_finished"
    stage = "agent"


class CheckStarted(StageStarted):
    """The run's check began."""

    kind = "check_started"
    stage = "check"


class CheckFinished(StageFinished):
    """The check ended. Unless it succeeded, the agent is given its output."""

    kind = "check_finished"
    stage = "check"


class StageOutput(Fragment):
    """A running set-up or check printed this."""

    kind = "stage_output"

    @property
    def stream(self) -> str:
        return "stage"


class TurnSuspended(Payload):
    """The daemon is stopping. The run goes on when a daemon starts again."""

    kind = "turn_suspended"
    by = "system"


class TurnResumed(Payload):
    """The run goes on in a new daemon."""

    kind = "turn_resumed"
    by = "system"
    after_crash: bool


class CancelRequested(Payload):
    """Someone asked to cancel the run."""

    kind = "cancel_requested"
    reason: str


class Outcome(Payload, kw_only=True):
    """Where a run stands when it stops working, for good or until it gets an approval."""

    status: str
    final_text: str = ""
    error: str | None = None
    interrupted: bool = False  # In wire v1 this means "awaits approval", and not that the run was interrupted.
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_tokens: int = 0
    cost_usd: float | None = 0.0
    compact_events: int = 0
    elapsed_s: float = 0.0


class TurnWaitingApproval(Outcome, kw_only=True):
    """The run is paused until someone answers. This is no ending, and the run keeps its id."""

    kind = "turn_waiting_approval"
    by = "system"
    status: str = "waiting_approval"
    interrupted: bool = True


class Ending(Outcome):
    """A run's last event."""


class TurnCompleted(Ending, kw_only=True):
    """The model finished."""

    kind = "turn_completed"
    by = "system"
    status: str = "completed"


class TurnCancelled(Ending, kw_only=True):
    """The run ended on request."""

    kind = "turn_cancelled"
    by = "system"
    status: str = "cancelled"


class TurnFailed(Ending, kw_only=True):
    """The run failed. `error` says why for people, and `reason` for programs."""

    kind = "turn_failed"
    by = "system"
    status: str = "failed"
    reason: Reason = "error"
