"""The Run machine. A Run is one submitted turn, and its status is a fold over its events."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from synapse.contract.events import Actor, Payload, TurnFailed, Usage

Mode = Literal["read-only", "ask", "workspace", "full"]
MODES: tuple[Mode, ...] = get_args(Mode)  # from strictest to loosest

Api = Literal["chat", "responses", "anthropic"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Plain = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]

Status = Literal["new", "queued", "running", "waiting", "succeeded", "failed", "cancelled", "interrupted"]

# From each status: the events that change it, and to what. An ended Run has no row, so it takes no event.
TRANSITIONS: dict[Status, dict[str, Status]] = {
    "new": {"turn_queued": "queued", "activity_started": "running"},
    "queued": {"activity_started": "running", "turn_cancelled": "cancelled"},
    "running": {
        "turn_waiting_approval": "waiting",
        "turn_completed": "succeeded",
        "turn_failed": "failed",
        "turn_cancelled": "cancelled",
        "interrupted": "interrupted",
    },
    "waiting": {"approval_resolved": "running", "turn_cancelled": "cancelled", "turn_failed": "failed"},
}
_TRIGGERS = frozenset(trigger for row in TRANSITIONS.values() for trigger in row)


class IllegalTransition(Exception):
    """A bug: an event that the Run's status rules out."""


def next_status(status: Status, payload: Payload) -> Status:
    # Wire v1 has three endings, so an interruption travels as a failure with a reason.
    interrupted = isinstance(payload, TurnFailed) and payload.reason == "interrupted"
    trigger = "interrupted" if interrupted else payload.kind
    row = TRANSITIONS.get(status)
    if row is None or (trigger in _TRIGGERS and trigger not in row):
        raise IllegalTransition(f"a {status} run cannot take {trigger}")
    return row.get(trigger, status)


class Price(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """US dollars for a million tokens. Cached ones cost as much as other input, unless it says otherwise."""

    input: Annotated[float, Meta(ge=0, le=1e6)]
    output: Annotated[float, Meta(ge=0, le=1e6)]
    cache_read: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    cache_write: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    above: int = 0  # it holds for requests of more input tokens than this


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """A model and where it is served. It names the key's variable and never holds the key."""

    alias: str
    provider: str
    api: Api
    name: str
    base_url: str
    api_key_env: str | None
    context_window: int | None = None
    max_output_tokens: int | None = None
    effort: Effort | None = None
    images: bool | None = None
    replay_reasoning: bool | None = None
    stall_timeout_s: float | None = None
    prices: tuple[Price, ...] = ()

    @property
    def model(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def origin(self) -> str:
        """Opaque reasoning state is good only where this is the same."""
        return f"{self.api} {self.name} {self.base_url}"


class McpServer(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    command: tuple[Plain, ...] = ()
    url: Plain = ""
    cwd: Plain = ""
    env: dict[Plain, Plain] = {}
    headers: dict[Plain, Plain] = {}
    description: Annotated[str, Meta(max_length=500)] = ""
    allow: tuple[str, ...] = ()  # tools that need no approval, as globs
    timeout_s: Annotated[float, Meta(gt=0, le=86400)] = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give `command` or `url`")


class Budget(Struct, frozen=True, omit_defaults=True):
    max_cost: float | None = None  # in US dollars
    max_tokens: int | None = None
    max_steps: int | None = None
    timeout_s: float | None = None
    daily_cost: float | None = None  # of the whole project


class RunSpec(Struct, frozen=True, omit_defaults=True):
    """What a Run works with, fixed when it is submitted."""

    endpoint: Endpoint
    mode: Mode
    root: str  # the project's folder, or its place in the session's worktree
    network: bool = False
    writable: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = {}
    env: dict[str, str] = {}  # the caller's PATH and VIRTUAL_ENV
    secret_env: tuple[str, ...] = ()  # variables that no command may see
    notices: tuple[str, ...] = ()
    compact: bool = False  # its one job is to summarise the conversation
    setup: str | None = None
    until: str | None = None  # the check
    attempts: int = 5
    budget: Budget = Budget()


class Worktree(Struct, frozen=True):
    path: str
    root: str  # the project's folder within it
    branch: str
    base: str  # the commit that it started from


class Undone(Struct, frozen=True):
    paths: list[str]
    conversation: bool  # the model no longer sees the turn


class Run(Struct):
    id: str
    spec: RunSpec
    created_us: int
    status: Status = "new"
    first_sequence: int = 0
    number: int | None = None  # its place among the session's turns, once it has started
    started_us: int | None = None
    ended_us: int | None = None
    undone: Undone | None = None
    parent_id: str | None = None  # the Run whose sub-agent it is
    deadline_us: int | None = None
    actor: Actor = "user"  # who submitted it
    reason: str | None = None  # why it failed, as a code
    usage: Usage = Usage()  # with its sub-agents'
