"""The operations on a session's workspace: reading its files and their state in git, undo, and worktrees.

Wire v1 calls a file or folder of the workspace an artifact.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from synapse.contract.wire.request import (
    Id,
    Params,
    Permission,
    R,
    Receipt,
    Request,
    SessionCommand,
    SessionRef,
    SessionRequest,
    text,
)

RelativePath = Annotated[str, text(max_bytes=4096)]


class ArtifactRef(Params):
    """Names a file or folder by its path in a session's workspace."""

    session: SessionRef
    path: RelativePath


class Artifact(Struct):
    """What is known of a file or folder."""

    ref: ArtifactRef
    path: str
    kind: Literal["file", "directory"]
    size: int
    modified_at: str | None
    media_type: str
    revision: str | None


class ArtifactRequest(Request[R]):
    """An operation that reads one file or folder."""

    needs = Permission.WORKSPACE_READ
    ref: ArtifactRef

    @property
    def project(self) -> str:
        return self.ref.session.project_id


class StatArtifact(ArtifactRequest[Artifact]):
    """Describe a file or folder. What git ignores is forbidden, as is `.git`."""

    method = "artifacts.stat"


class ArtifactPage(Struct):
    """A page of a folder's entries."""

    session: SessionRef
    path: str
    entries: list[Artifact]
    next_cursor: str | None


class ListArtifacts(SessionRequest[ArtifactPage]):
    """List one level of a folder, sorted by name."""

    method = "artifacts.list"
    needs = Permission.WORKSPACE_READ
    path: RelativePath = "."
    cursor: RelativePath | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class ArtifactChunk(Struct):
    """A part of a file's content."""

    ref: ArtifactRef
    offset: int
    data_base64: bytes
    byte_length: int
    next_offset: int
    eof: bool
    metadata: Artifact


class ReadArtifact(ArtifactRequest[ArtifactChunk]):
    """Read a part of a file: up to `limit` bytes, as far as they fit in a frame."""

    method = "artifacts.read"
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1024, le=1024 * 1024)] = 65536
    expected_revision: Id | None = None


class FileStatus(Struct):
    """A changed file, with git's letters for its staged and its unstaged change."""

    path: str
    index_status: str
    worktree_status: str


class GitStatus(Struct):
    """The state of a workspace in git."""

    branch: str | None
    upstream: str | None
    ahead: int
    behind: int
    dirty: bool
    files: list[FileStatus]
    truncated: bool
    insertions: int | None
    deletions: int | None


class GetGitStatus(SessionRequest[GitStatus]):
    """Get the branch, and up to 200 changed files."""

    method = "git.status"
    needs = Permission.WORKSPACE_READ


class Diff(Struct):
    """Changes as a unified diff."""

    path: str
    text: str
    binary: bool
    truncated: bool
    empty: bool


class GetGitDiff(SessionRequest[Diff]):
    """Get a file's unstaged or staged changes. An untracked file shows as all added."""

    method = "git.diff"
    needs = Permission.WORKSPACE_READ
    path: RelativePath
    staged: bool = False


RevertAction = Literal["restore", "delete", "already_reverted", "left_alone"]


class RevertedFile(Struct):
    """What an undo did with one file."""

    path: str
    action: RevertAction
    bytes_written: int = 0
    code: str | None = None  # This tells programs why the file was left alone.
    reason: str | None = None  # This tells people the same.


class Reverted(Struct):
    """The result of an undo."""

    turn_id: str
    path: str  # This is empty if a whole run was undone.
    action: RevertAction
    bytes_written: int
    undo_id: str | None  # Revert this id to take the undo back.
    files: list[RevertedFile]  # Those left alone come first. There are as many as fit in a frame.
    reverted_total: int
    left_alone_total: int


class Revert(Request[Reverted]):
    """Put back what a run changed, or one file of that. By default it is the latest run of the session or project."""

    method = "workspace.revert"
    repeatable = False
    needs = Permission.WORKSPACE_WRITE
    session: SessionRef | None = None
    project_id: Id = ""
    turn_id: Id = ""  # This may also be the start of a run's id, or an `undo_id`.
    path: RelativePath = ""
    conversation: bool = False
    redo: bool = False  # Take back the latest undo, and not the latest run.
    force: bool = False  # Also put back the files that someone else has changed since.
    command_id: Id = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.session) == bool(self.project_id):
            raise ValueError("give `session` or `project_id`")

    @property
    def project(self) -> str:
        return self.session.project_id if self.session else self.project_id


class GetWorktreeDiff(SessionRequest[Diff]):
    """Get all the work in the session's worktree, committed or not."""

    method = "worktree.diff"
    needs = Permission.WORKSPACE_READ


class WorktreeClosed(Receipt):
    """The result of applying or discarding a worktree."""

    files: int  # This many files were applied.
    undo_id: str | None
    kept_branch: str | None
    not_applied: list[str] = []  # This is work that git does not show. While there is any, the worktree stays.


class ApplyWorktree(SessionCommand[WorktreeClosed]):
    """Bring the worktree's work into the project's files, all or none of it, and remove the worktree."""

    method = "worktree.apply"
    needs = Permission.WORKSPACE_WRITE


class DiscardWorktree(SessionCommand[WorktreeClosed]):
    """Remove the worktree and its branch, with all the work in them."""

    method = "worktree.discard"
    needs = Permission.WORKSPACE_WRITE
