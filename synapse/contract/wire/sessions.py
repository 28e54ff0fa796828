"""The operations on sessions. A session is one conversation in a project."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from synapse.contract.events import Usage
from synapse.contract.history import Entry
from synapse.contract.runs import Mode, Worktree
from synapse.contract.wire.request import (
    Command,
    Id,
    Limit,
    Offset,
    Permission,
    ProjectRequest,
    Receipt,
    SessionCommand,
    SessionRef,
    SessionRequest,
    text,
)

MAX_TITLE = 120
MAX_HISTORY_ENTRIES = 4096
MAX_HISTORY_BYTES = 896 * 1024

SearchText = Annotated[str, text(max_length=200, min_length=0)]
ViewStatus = Literal["idle", "queued", "running", "cancelling", "cancelled", "waiting_approval", "failed"]


def _trimmed(title: str) -> str:
    title = title.strip()
    if not 0 < len(title) <= MAX_TITLE:
        raise ValueError(f"`title` must have 1 to {MAX_TITLE} characters")
    return title


class View(Struct):
    """What an open session is doing now."""

    project_id: str
    thread_id: str
    status: ViewStatus
    active_turn_id: str | None
    queued_turn_ids: list[str]
    latest_sequence: int
    usage: Usage
    last_error: str | None
    last_activity_at: str
    active_model: str | None
    model: str | None
    context_tokens: int
    context_size: int | None
    # This is the active run's mode, or else that of a next run that names none. It is null while the settings are
    # broken.
    mode: Mode | None


class Item(Struct):
    """A stored session, as it is listed."""

    thread_id: str
    title: str
    model: str | None
    active_model: str | None
    created_at: str
    updated_at: str
    summary: str | None
    forked_from_thread_id: str | None
    turns: int
    usage: Usage
    context_tokens: int
    context_size: int | None
    worktree: Worktree | None


class Created(Receipt):
    """The result of creating a session."""

    created: bool
    title: str


class CreateSession(Command[Created]):
    """Store a session without opening it."""

    method = "session.create"
    needs = Permission.SESSION_WRITE
    project_id: Id
    title: Annotated[str, text()] | None = None
    thread_id: Id | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.title:
            self.title = _trimmed(self.title)

    @property
    def project(self) -> str:
        return self.project_id


class Opened(Receipt):
    """The result of opening a session."""

    created: bool  # The session was not open before.
    view: View


class OpenSession(SessionCommand[Opened]):
    """Open a session, new or stored. It stays open, across restarts too, until it is closed."""

    method = "session.open"
    needs = Permission.SESSION_WRITE


class GetSession(SessionRequest[View]):
    """Get an open session's status."""

    method = "session.get"
    needs = Permission.SESSION_READ


class Closed(Receipt):
    """The result of closing a session."""

    closed: bool
    active_turn_id: str | None
    cancellation_requested: bool


class CloseSession(SessionCommand[Closed]):
    """Close a session and complete its watches. Its history stays."""

    method = "session.close"
    needs = Permission.SESSION_WRITE
    cancel_active: bool = False

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (self.needs, Permission.RUN_CANCEL) if self.cancel_active else (self.needs,)


class SessionPage(Struct):
    """A page of sessions."""

    items: list[Item]
    next_offset: int | None
    total: int


class ListSessions(ProjectRequest[SessionPage]):
    """List sessions, latest first."""

    method = "session.list"
    needs = Permission.SESSION_READ
    limit: Limit = 50
    offset: Offset = 0


class SearchSessions(ProjectRequest[SessionPage]):
    """List the sessions whose title, id or model holds the text, in upper or lower case."""

    method = "session.search"
    needs = Permission.SESSION_READ
    limit: Limit = 50
    offset: Offset = 0
    text: SearchText = ""


class Renamed(Receipt):
    """The result of renaming a session."""

    title: str
    renamed: bool


class RenameSession(SessionCommand[Renamed]):
    """Give a session a new title."""

    method = "session.rename"
    needs = Permission.SESSION_WRITE
    title: Annotated[str, text()]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.title = _trimmed(self.title)


class Deleted(Receipt):
    """The result of deleting a session."""

    deleted: bool
    retained_history: bool = False
    purge_failures: list[str] = []


class DeleteSession(SessionCommand[Deleted]):
    """Close a session and erase its history and snapshots. This is refused while its worktree holds work."""

    method = "session.delete"
    needs = Permission.SESSION_WRITE


class Forked(Receipt):
    """The result of a fork. `session` is the new session."""

    forked_from: str
    boundary: Literal["latest", "through_turn"]
    message_count: int


class ForkSession(Command[Forked]):
    """Copy a session's ended runs into a new session: all of them, or up to a count or a run's id."""

    method = "session.fork"
    needs = Permission.SESSION_WRITE
    source: SessionRef
    through_turn: Id | None = None
    thread_id: Id | None = None

    @property
    def project(self) -> str:
        return self.source.project_id

    @property
    def thread(self) -> str:
        return self.source.thread_id


class Rebound(Receipt):
    """The result of choosing a session's model."""

    model: str
    view: View


class RebindSession(SessionCommand[Rebound]):
    """Choose the model for the session's later runs."""

    method = "session.rebind"
    needs = Permission.SESSION_WRITE
    model: Id


class History(Struct):
    """A page of a session's history: the entries of its runs from `start_turn` to `end_turn`."""

    events: list[Entry]
    start_turn: int
    end_turn: int
    total_turns: int
    has_more: bool
    available: bool


class ReadHistory(SessionRequest[History]):
    """Read the latest runs whose number is below `before_turn`, oldest first, as entries for people."""

    method = "session.history"
    needs = Permission.SESSION_READ
    before_turn: Annotated[int, Meta(ge=1)] | None = None
    limit: Limit = 20


class TurnPlace(Struct):
    """Where one run begins in its session's log."""

    turn_id: str
    number: int
    cursor: int  # The run's events come after this.
    undone_paths: list[str]


class TurnPlaces(Struct):
    """Where some runs begin, with what a reader needs to know of their session."""

    title: str
    worktree: Worktree | None
    turns: list[TurnPlace]
    parent_run_id: str | None  # A sub-agent's session has the id of the run that started it.


class ListTurns(SessionRequest[TurnPlaces]):
    """Find where in the log the latest runs whose number is below `before_turn` begin, oldest first."""

    method = "session.turns"
    needs = Permission.SESSION_READ
    before_turn: Annotated[int, Meta(ge=1)] | None = None
    limit: Limit = 20


class GetGoal(SessionRequest[None]):
    """This always gives null. Synapse has no goals, but wire v1 clients ask."""

    method = "session.goal"
    needs = Permission.SESSION_READ
