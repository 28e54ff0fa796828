"""The operations that reach a run by its id, or list runs across sessions and projects."""

from typing import Annotated

from msgspec import Meta, Struct

from synapse.contract.events import Action, Actor, Usage
from synapse.contract.runs import Mode, Status
from synapse.contract.wire.request import (
    Command,
    Id,
    Limit,
    Permission,
    ProjectRequest,
    Receipt,
    Request,
    SessionRef,
    text,
)
from synapse.contract.wire.turns import Prompt, RunOptions, Submitted, check_prompt

Cursor = Annotated[str, Meta(pattern=r"^[0-9]{1,18}-[0-9a-f]{32}\Z")]


class RunDetail(Struct):
    """The part of a run's description that only a reader of its session may see."""

    session: SessionRef
    title: str  # This is the session's title.
    workspace_path: str
    model: str
    cursor: int  # Watch the session after this to see the whole run.


class RunInfo(Struct):
    """A run's status and usage. Without `detail`, it holds no prompt, answer, path or error text."""

    run_id: str
    project_id: str
    parent_run_id: str | None
    status: Status
    reason: str | None  # This says why it failed. It is `no_node` while no node of a cluster reaches its project.
    mode: Mode
    actor_type: Actor
    created_at_ms: int
    started_at_ms: int | None
    ended_at_ms: int | None
    usage: Usage
    detail: RunDetail | None = None


class RunPage(Struct):
    """A page of runs."""

    runs: list[RunInfo]
    next_cursor: str | None


class ListRuns(Request[RunPage]):
    """Runs, latest first: a project's, or those of every project that the caller may see."""

    method = "run.list"
    route = "GET /projects/{project_id}/runs"
    needs = Permission.RUN_READ
    project_id: Id = ""
    status: Status | None = None
    cursor: Cursor | None = None
    limit: Limit = 50
    id_prefix: Annotated[str, text(max_bytes=256, min_length=0)] = ""
    detailed: bool = False  # This has effect only for a caller that also holds `session.read`.

    @property
    def project(self) -> str | None:
        return self.project_id or None


class GetRun(ProjectRequest[RunInfo]):
    """One run."""

    method = "run.get"
    route = "GET /projects/{project_id}/runs/{run_id}"
    needs = Permission.RUN_READ
    run_id: str


class TimelineEvent(Struct):
    """An event without its content."""

    sequence: int
    type: str
    actor_type: Actor
    created_at_ms: int


class Timeline(Struct):
    """A page of a run's timeline."""

    events: list[TimelineEvent]
    has_more: bool
    next_after_sequence: int


class ListRunEvents(ProjectRequest[Timeline]):
    """A page of a run's timeline: what happened, when and by whom, with none of its content."""

    method = "run.events.list"
    route = "GET /projects/{project_id}/runs/{run_id}/events"
    needs = Permission.RUN_READ
    run_id: str
    after_sequence: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0
    limit: Annotated[int, Meta(ge=1, le=64)] = 32


class StreamRun(ProjectRequest[None]):
    """A run's full events as server-sent events, through its ending. `Last-Event-ID` resumes it."""

    route = "GET /projects/{project_id}/runs/{run_id}/stream"
    method = "run.stream"
    needs = Permission.SESSION_READ
    run_id: str
    after: Annotated[int, Meta(ge=0, le=2**53)] = 0


class Started(Receipt):
    """A run that was accepted."""

    run_id: str
    status: Status
    cursor: int  # Watch the session after this to see the whole run.


class StartRun(RunOptions[Started]):
    """Start a run, in a new session or queued in that one. Over HTTP, `Idempotency-Key` is its `command_id`."""

    method = "run.start"
    route = "POST /projects/{project_id}/runs"
    project_id: Id
    prompt: Prompt
    thread_id: Id | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_prompt(self.prompt)

    @property
    def project(self) -> str:
        return self.project_id


class CancelRun(ProjectRequest[RunInfo]):
    """Ask a run to stop. One that has ended stays as it is."""

    method = "run.cancel"
    route = "POST /projects/{project_id}/runs/{run_id}/cancel"
    needs = Permission.RUN_CANCEL
    run_id: str


class ContinueRun(Command[Submitted]):
    """Start a new run that picks up where an ended one stopped, with the same options."""

    method = "run.continue"
    needs = Permission.RUN_START
    project_id: Id
    run_id: Id

    @property
    def project(self) -> str:
        return self.project_id


class InboxItem(Struct):
    """A run that waits for approval, and what it asks for."""

    run: RunInfo
    question: int
    actions: list[Action]


class Inbox(Struct):
    """A page of the runs that wait for approval."""

    items: list[InboxItem]
    next_cursor: str | None


class ListInbox(Request[Inbox]):
    """List the approvals that wait, latest run first, as far as they fit in a frame."""

    method = "inbox.list"
    needs = Permission.SESSION_READ
    cursor: Cursor | None = None
