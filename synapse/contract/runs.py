"""A run: its statuses, its spec, and what is stored of it.

A run is one submitted prompt and all that follows from it. Its status is a fold of `next_status` over its events, so
live updates, replay and recovery all follow the one table, `TRANSITIONS`.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from synapse.contract.events import Actor, Payload, TurnFailed, Usage

Mode = Literal["read-only", "ask", "workspace", "full"]
MODES: tuple[Mode, ...] = get_args(Mode)  # They go from the strictest to the loosest.

Api = Literal["chat", "responses", "anthropic"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Plain = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]  # It has no NUL, which no path, argument or variable can hold.

Status = Literal["new", "queued", "running", "waiting", "succeeded", "failed", "cancelled", "interrupted"]

# Each status has a row of the events that change it, and to what. An event that no row names changes nothing.
# An ended run has no row, so it takes no event at all.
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
    """A run was given an event that its status rules out. This is always a bug."""


def next_status(status: Status, payload: Payload) -> Status:
    """The status of a run after one more event."""
    # Wire v1 has three endings, so an interruption travels as a failure with a reason.
    interrupted = isinstance(payload, TurnFailed) and payload.reason == "interrupted"
    trigger = "interrupted" if interrupted else payload.kind
    row = TRANSITIONS.get(status)
    if row is not None:
        if trigger not in _TRIGGERS:
            return status
        if trigger in row:
            return row[trigger]
    raise IllegalTransition(f"a {status} run cannot take {trigger}")


class Price(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a model costs, in US dollars for a million tokens.

    Cached tokens cost as much as other input, unless they have a price of their own.
    """

    input: Annotated[float, Meta(ge=0, le=1e6)]
    output: Annotated[float, Meta(ge=0, le=1e6)]
    cache_read: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    cache_write: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    above: int = 0  # The price holds for requests of more input tokens than this.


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
        """Identifies the maker of a reply. Opaque reasoning state is good only where this is the same."""
        return f"{self.api} {self.name} {self.base_url}"


class McpServer(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to reach one of the user's MCP servers: by starting its `command`, or at its `url`."""

    command: tuple[Plain, ...] = ()
    url: Plain = ""
    cwd: Plain = ""
    env: dict[Plain, Plain] = {}
    headers: dict[Plain, Plain] = {}
    description: Annotated[str, Meta(max_length=500)] = ""
    allow: tuple[str, ...] = ()  # These globs name the tools that need no approval.
    timeout_s: Annotated[float, Meta(gt=0, le=86400)] = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give `command` or `url`")


class Budget(Struct, frozen=True, omit_defaults=True):
    """The limits at which a run is stopped."""

    max_cost: float | None = None  # in US dollars
    max_tokens: int | None = None
    max_steps: int | None = None
    timeout_s: float | None = None
    daily_cost: float | None = None  # This limits the whole project.


class RunSpec(Struct, frozen=True, omit_defaults=True):
    """What a run works with. It is frozen, so settings that change later affect only later runs."""

    endpoint: Endpoint
    mode: Mode
    root: str  # the project's folder, or its place in the session's worktree
    network: bool = False
    writable: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = {}
    env: dict[str, str] = {}  # This has the caller's PATH and VIRTUAL_ENV.
    secret_env: tuple[str, ...] = ()  # No command may see these variables.
    notices: tuple[str, ...] = ()
    compact: bool = False  # The run only summarises the conversation.
    setup: str | None = None
    until: str | None = None  # the command of the run's check
    attempts: int = 5
    budget: Budget = Budget()


class Worktree(Struct, frozen=True):
    """A session's own git worktree, in which it works apart from the project's files."""

    path: str
    root: str  # the project's folder within the worktree
    branch: str
    base: str  # The worktree started from this commit.


class Undone(Struct, frozen=True):
    """What an undo has taken back of a run."""

    paths: list[str]
    conversation: bool  # The model no longer sees the run's messages.


class Run(Struct):
    """What is stored of a run, apart from its events."""

    id: str
    spec: RunSpec
    created_us: int
    status: Status = "new"
    first_sequence: int = 0
    number: int | None = None  # its place among the session's runs, once it has started
    started_us: int | None = None
    ended_us: int | None = None
    undone: Undone | None = None
    parent_id: str | None = None  # A sub-agent's run has the id of the run that started it.
    deadline_us: int | None = None
    actor: Actor = "user"  # who submitted it
    reason: str | None = None  # a code for why it failed
    usage: Usage = Usage()  # This includes what its sub-agents used.
