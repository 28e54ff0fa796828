"""The workspace port: all that the daemon can ask of a project's folder.

The agent, the sessions and the service never touch a project's files. They send one of the requests below, and get
its result. Requests, results and progress are plain data, so they mean the same after a trip through JSON, and the
folder could as well be on another machine. Paths are therefore strings, which only the other side interprets.

Each request class names its result type, as in `ResolveFolder(WorkspaceRequest[str])`. A request that a run makes
fails with `ToolError`, whose text is for the model. Any other fails with `ServiceError`, whose text is for the user.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from synapse.contract.events import KnownFile, TurnChanges
from synapse.contract.runs import Mode, Worktree
from synapse.contract.wire import workspace as wire
from synapse.contract.wire.projects import Skill, Skills

R = TypeVar("R")


class WorkspaceRequest(Struct, Generic[R], frozen=True):
    """A request whose result is an `R`."""


class Printed(Struct, frozen=True, tag=True):
    """What a command has printed since the last report."""

    text: str


class Remark(Struct, frozen=True, tag=True):
    """Something that the user should know."""

    text: str


Progress = Printed | Remark
OnProgress = Callable[[Progress], Awaitable[None]]


async def ignore_progress(progress: Progress) -> None:
    """Stands in where a request reports no progress."""


class WorkspacePort(Protocol):
    """The one way to a project's folder."""

    async def call(self, request: WorkspaceRequest[R], on_progress: OnProgress = ignore_progress) -> R:
        """Carry out the request. It waits for `on_progress`, so a slow listener slows the reports down."""


# A project's folder


class FolderRequest(WorkspaceRequest[R], frozen=True):
    """A question about folders, which changes nothing."""


class ResolveFolder(FolderRequest[str], frozen=True):
    """The real path of a folder that a user names as a project. It is refused unless it can be one."""

    path: str


class Folder(Struct, frozen=True):
    """What a run's spec depends on in a project's folder."""

    exists: bool
    has_sandbox: bool  # its machine can confine commands
    settings: dict[str, Any] = {}  # the tables of the project's settings file
    settings_problem: str | None = None  # why that file cannot be used


class DescribeFolder(FolderRequest[Folder], frozen=True):
    """Whether a project's folder exists, and what its settings file holds."""

    root: str


class SurveyFolders(FolderRequest[list[Folder]], frozen=True):
    """Describe many folders, in their order, some of which may be on a disk that hangs."""

    roots: list[str]


class FolderExists(FolderRequest[bool], frozen=True):
    """Whether there is a folder at that path."""

    path: str


class ResolveWritable(FolderRequest[tuple[str, ...]], frozen=True):
    """The real paths of the further folders that a project's settings open to commands."""

    root: str
    names: tuple[str, ...]


class FolderIdentity(Struct, frozen=True):
    """What people know a folder by."""

    name: str
    is_in_git: bool
    branch: str | None


class IdentifyFolders(FolderRequest[list[FolderIdentity]], frozen=True):
    """The name and the git branch of each folder, in their order."""

    roots: list[str]


class FindSkills(FolderRequest[Skills], frozen=True):
    """The user's skills and, with a `root`, those of that project."""

    root: str | None


# A run


class RunScope(Struct, frozen=True):
    """Which run asks, and the part of its spec that bounds it. Sub-agents ask in the name of the run at the top."""

    project_id: str
    session_id: int
    thread_id: str
    run_id: str
    root: str
    mode: Mode
    network: bool
    writable: tuple[str, ...]
    env: dict[str, str]
    secret_env: tuple[str, ...]


class RunRequest(WorkspaceRequest[R], frozen=True):
    """A request of a run. They come between a `BeginRun` and a `PauseRun` or `FinishRun`.

    A run that is cancelled before it begins or while it is paused sends only the `FinishRun`.
    """

    run: RunScope


class RunBegun(Struct, frozen=True):
    """What a run must know of its workspace before it judges a call."""

    has_sandbox: bool  # its commands are confined, unless the user lets one out


class BeginRun(RunRequest[RunBegun], frozen=True):
    """The run starts, or goes on after a pause or a restart."""


class Surroundings(Struct, frozen=True):
    """What the model is told of the workspace."""

    platform: str
    instructions: str  # from AGENTS.md or its like
    skills: list[Skill]  # with paths that `ReadLines` takes
    problems: list[str]  # why any skill was left out


class DescribeSurroundings(RunRequest[Surroundings], frozen=True):
    """Gather what the model is told of the workspace at the start of a turn."""


class PauseRun(RunRequest[None], frozen=True):
    """The run is about to ask the user, who may then use the folder. What its commands planted is disarmed first."""


class FinishRun(RunRequest[TurnChanges | None], frozen=True):
    """The run ends. The result is what it changed, if anything."""

    changed_things: bool  # it began a call or a stage that can change files
    stop_jobs: bool


# A run's file tools

PathUse = Literal["read", "search", "change"]


class PathFacts(Struct, frozen=True):
    """What the mode needs to know of a path to judge a call."""

    name: str  # with links resolved, and relative to the workspace if it lies inside
    is_control_file: bool = False  # git or the daemon might run or obey it; found out only for a change


class AssessPath(RunRequest[PathFacts], frozen=True):
    """What a path from the model stands for. It is refused if the run may not use it in that way."""

    path: str
    use: PathUse


class Picture(Struct, frozen=True):
    """The content of a picture file, for the model to see."""

    name: str
    mime: str
    content: bytes


class FileOutcome(Struct, frozen=True):
    """The result of reading or changing a file."""

    text: str  # for the model
    diff: str | None = None
    known: KnownFile | None = None
    picture: Picture | None = None
    instructions: dict[str, str] = {}  # of each folder between the workspace's root and the file, outermost first


class ReadLines(RunRequest[FileOutcome], frozen=True):
    """Read part of a text file or a whole picture, or list a folder."""

    path: str
    offset: int
    limit: int


class NewContent(Struct, frozen=True, tag=True):
    """A change that makes a file, or replaces all of one."""

    text: str


class Replacement(Struct, frozen=True, tag=True):
    """A change to part of a file."""

    old: str
    new: str
    everywhere: bool


class ChangeFile(RunRequest[FileOutcome], frozen=True):
    """Write or edit one file, and note that in the run's undo record."""

    path: str
    change: NewContent | Replacement
    known_digest: str | None  # of the content that the model last saw
    preview: bool  # only tell what it would do


class FindText(RunRequest[str], frozen=True):
    """Search the files under `path` that match `glob` for a regular expression. The result is for the model."""

    path: str
    pattern: str
    glob: str


class FindFiles(RunRequest[str], frozen=True):
    """List the files under `path` that match a glob. The result is for the model."""

    path: str
    pattern: str


# A run's commands


class PrepareCommand(RunRequest[int], frozen=True):
    """Set a command up as a job, and give the job's id. Nothing runs before `RunCommand`.

    The two steps let the caller store that the command starts while its sandbox is being built.
    """

    command: str
    confined: bool
    timeout_s: float | None


class RunCommand(RunRequest[str], frozen=True):
    """Let a prepared command run, and report on it once its shell returns. It fails if the command does."""

    job_id: int
    wait_s: float | None  # report after this long at the latest, and leave it running


class FollowJob(RunRequest[str], frozen=True):
    """Report on a job of the session, as `RunCommand` does, or with an `offset` give a page of all its output."""

    job_id: int
    stop: bool
    wait_s: float
    offset: int | None


# What sessions and projects keep between runs


class UpkeepRequest(WorkspaceRequest[R], frozen=True):
    """A request about what outlives a run: jobs, scratch files and undo records."""


class FindSessionsWithJobs(UpkeepRequest[set[int]], frozen=True):
    """The ids of the sessions that have a job running."""


class StopJobs(UpkeepRequest[None], frozen=True):
    """Stop all of a session's jobs, and wait for their end."""

    session_id: int


class ReleaseSession(UpkeepRequest[None], frozen=True):
    """The session has left the daemon's memory. If nothing of it is at work, what was held open for it is closed."""

    session_id: int


class EndSession(UpkeepRequest[None], frozen=True):
    """Stop the session's jobs, and remove its scratch files."""

    session_id: int


class ForgetRecords(UpkeepRequest[None], frozen=True):
    """Erase a session's undo records."""

    project_id: str
    thread_id: str


class ReleaseProject(UpkeepRequest[None], frozen=True):
    """The project has left the daemon's memory."""

    project_id: str


# Looking at a workspace from outside a run


class BrowseRequest(WorkspaceRequest[R], frozen=True):
    """A client's look at the files of the workspace at `root`."""

    root: str


class DescribeFile(BrowseRequest[wire.Artifact], frozen=True):
    """The kind, size and revision of one file or folder."""

    asked: wire.StatArtifact


class ListFolder(BrowseRequest[wire.ArtifactPage], frozen=True):
    """One page of a folder's entries."""

    asked: wire.ListArtifacts


class ReadChunk(BrowseRequest[wire.ArtifactChunk], frozen=True):
    """Part of a file's content."""

    asked: wire.ReadArtifact


class ReadGitStatus(BrowseRequest[wire.GitStatus], frozen=True):
    """The branch, and the files that differ from its latest commit."""


class ReadGitDiff(BrowseRequest[wire.Diff], frozen=True):
    """The staged or unstaged changes to one path."""

    path: str
    staged: bool


# Undo and worktrees


class ReviewRequest(WorkspaceRequest[R], frozen=True):
    """A request to look at, keep or take back what a project's runs have done."""

    project_id: str


class UndoRecord(Struct, frozen=True):
    """The changes to files by one run, undo or applied worktree."""

    id: str
    thread_id: str
    root: str
    undoes: str | None = None


class FindRecord(ReviewRequest[UndoRecord | None], frozen=True):
    """The record whose id starts so or, with no id, that of the latest run with something left to undo."""

    id_prefix: str
    thread_id: str | None  # only among this session's
    root: str | None  # the latest only among this folder's
    redo: bool  # the latest undo instead


class Reversion(Struct, frozen=True):
    """What an undo did to each file, and how that leaves the run that first changed them."""

    files: list[wire.RevertedFile]
    run_id: str  # the run at the start of this chain of undos
    undone_paths: list[str]  # that run's files that stand undone now


class RevertRecord(ReviewRequest[Reversion], frozen=True):
    """Put back what the record changed, or one `path` of it. That makes a new record, with the id `undo_id`."""

    target: UndoRecord
    undo_id: str
    path: str
    force: bool


RecordUse = Literal["undo", "redo", "none"]  # which request takes a record, when it names no id


class ListedRecord(Struct, frozen=True):
    """An undo record as a cluster's index lists it, so that other nodes can find it."""

    id: str
    root: str
    use: RecordUse
    changed_us: int


class ListRecords(ReviewRequest[list[ListedRecord]], frozen=True):
    """A session's undo records."""

    thread_id: str


class CreateWorktree(ReviewRequest[Worktree], frozen=True):
    """Make a worktree on a new branch, from the project's latest commit."""

    root: str  # the project's


class WorktreeRequest(ReviewRequest[R], frozen=True):
    """A request about a worktree that exists."""

    root: str  # the project's
    worktree: Worktree


class DiffWorktree(WorktreeRequest[wire.Diff], frozen=True):
    """All of the worktree's changes, committed or not, as one patch."""


class WorktreeHoldsWork(WorktreeRequest[bool], frozen=True):
    """Whether removing the worktree would lose anything."""


class Merged(Struct, frozen=True):
    """What a merge brought into the project, and what it did not."""

    files: int  # how many of the project's it changed
    has_commits: bool  # the worktree's branch has some that the project's has not
    left_behind: list[str]  # work that git does not show, and so was not merged


class MergeWorktree(WorktreeRequest[Merged], frozen=True):
    """Bring the worktree's changes into the project's files. That makes an undo record with the id `record_id`.

    If the call is cancelled, it has written nothing. From its first write on, it finishes and gives its answer.
    """

    thread_id: str
    record_id: str


class RemoveWorktree(WorktreeRequest[None], frozen=True):
    """Remove it, with its undo records."""

    keep_branch: bool
