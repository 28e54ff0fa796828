"""Bringing the changes of a worktree into the user's files, beside the user's own.

Each changed file has three versions: the *original*, from the commit that the worktree's work starts from, *ours*,
which the user has now, and *theirs*, which the worktree has. A version is None where there is no such file.

A merge has two phases. The first works out every file's new content. It changes nothing, so a conflict or a
cancellation leaves the project as it was. The second writes the files, and cannot be cancelled.
"""

import hashlib
import os
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

import trio

from synapse.contract.errors import GitError, ServiceError, ToolError
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.files.reading import read_whole
from synapse.workspace.git import Git
from synapse.workspace.paths import printable

MAX_LISTED_CONFLICTS = 20
SUBMODULE_MODE = 0o160000

_SHA1_DIGITS = 40


@dataclass(frozen=True)
class _Change:
    """What the worktree did to one file. The modes are git's, and are 0 where there is no file."""

    name: str
    old_mode: int
    new_mode: int
    old_blob: str
    new_blob: str


@dataclass(frozen=True)
class _Write:
    """What one of the user's files holds, and what it is to become."""

    path: Path
    old: bytes | None
    new: bytes | None
    mode: int

    def changes_anything(self) -> bool:
        if self.old != self.new:
            return True
        return self.new is not None and self.mode != self.path.lstat().st_mode


async def apply_changes(git: Git, base: str, tree: str, top: Path, recorder: Recorder) -> int:
    """Merge the changes from `base` to `tree` into the checkout at `top`, and give how many files that changed.

    `git` works in the worktree, whose files are those of `tree`. If this is cancelled, it has written nothing.
    """
    writes = await _work_out_writes(git, await _list_changes(git, base, tree), top)
    try:
        await trio.to_thread.run_sync(_write_all, writes, recorder)  # Once the thread has begun, Trio waits for it.
    except (ToolError, OSError) as error:
        raise ServiceError("conflict", f"{error}\nUndo what was applied with `synapse undo`.") from None
    return len(writes)


async def _list_changes(git: Git, base: str, tree: str) -> list[_Change]:
    # Git prints two fields for a file: ":<old mode> <new mode> <old blob> <new blob> <status>", and then its name.
    fields = await git.names("diff-tree", "-r", "-z", "--no-renames", base, tree)
    changes = []
    for facts, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = facts.removeprefix(":").split()
        changes.append(_Change(name, int(old_mode, 8), int(new_mode, 8), old_blob, new_blob))
    return changes


async def _work_out_writes(git: Git, changes: list[_Change], top: Path) -> list[_Write]:
    deleted = {top / change.name for change in changes if not change.new_mode}
    folders_of_deleted = {folder for path in deleted for folder in path.parents}
    writes = []
    conflicts = []
    for change in changes:
        if SUBMODULE_MODE in (change.old_mode, change.new_mode):
            continue
        path = top / change.name
        # Where a file becomes a folder or a folder becomes a file, the deletions clear the place first.
        is_below_deleted_file = not deleted.isdisjoint(path.parents)
        replaces_folder = not change.old_mode and path in folders_of_deleted
        try:
            write = await _merge_file(git, change, path, is_cleared=is_below_deleted_file or replaces_folder)
            if write.changes_anything():
                writes.append(write)
        except (GitError, ToolError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            conflicts.append(printable(f"{change.name}: {reason}"))
    if conflicts:
        advice = "Nothing was changed. Commit your own work and have the session rebase onto it, or merge by hand"
        raise ServiceError("conflict", "\n".join([*conflicts[:MAX_LISTED_CONFLICTS], f"{advice} from {git.cwd}."]))
    return writes


async def _merge_file(git: Git, change: _Change, path: Path, *, is_cleared: bool) -> _Write:
    their_path = git.cwd / change.name
    ours = None if is_cleared else await trio.to_thread.run_sync(_content, path)
    theirs = await trio.to_thread.run_sync(_content, their_path) if change.new_mode else None
    merged = await _merge_content(git, change, ours, theirs)

    if not change.new_mode:
        return _Write(path, ours, merged, 0)
    if ours is not None and stat.S_ISREG(change.new_mode):
        our_mode = path.lstat().st_mode
        if stat.S_ISREG(our_mode):
            return _Write(path, ours, merged, _merge_mode(change, our_mode))
    return _Write(path, ours, merged, their_path.lstat().st_mode)


def _merge_mode(change: _Change, our_mode: int) -> int:
    """The user's file keeps its permissions. The worktree can change only whether it is executable."""
    if change.old_mode == change.new_mode:
        return our_mode
    not_executable = our_mode & ~0o111
    if change.new_mode & stat.S_IXUSR:
        return not_executable | (our_mode & 0o444) >> 2  # Whoever may read it may run it.
    return not_executable


async def _merge_content(git: Git, change: _Change, ours: bytes | None, theirs: bytes | None) -> bytes | None:
    """Raises `ToolError` for a conflict. The usual cases come first, because they start no process."""
    if ours == theirs or change.old_blob == change.new_blob:
        return ours
    if ours is not None and _is_blob(ours, change.old_blob):
        return theirs

    original = await _original(git, change)
    if theirs == original:
        return ours
    if ours == original:
        return theirs
    are_regular_files = stat.S_ISREG(change.old_mode) and stat.S_ISREG(change.new_mode)
    if ours is None or theirs is None or original is None or not are_regular_files:
        raise ToolError("you have added, changed or deleted it too")
    return await _merge_lines(git, ours, original, theirs)


def _is_blob(content: bytes, blob_id: str) -> bool:
    """Whether git would give that id to the content. A repository's ids are all SHA-1 or all SHA-256."""
    algorithm = "sha1" if len(blob_id) == _SHA1_DIGITS else "sha256"
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest() == blob_id


async def _original(git: Git, change: _Change) -> bytes | None:
    if not change.old_mode:
        return None
    if not stat.S_ISREG(change.old_mode):
        return await git.run("cat-file", "blob", change.old_blob)
    # With --filters it has the line endings of a working file. The repository's own filters are switched off.
    return await git.run("cat-file", "--filters", f"--path={change.name}", change.old_blob)


async def _merge_lines(git: Git, ours: bytes, original: bytes, theirs: bytes) -> bytes:
    with tempfile.TemporaryDirectory(dir=git.cwd.parent) as folder:
        files = []
        for name, content in (("ours", ours), ("original", original), ("theirs", theirs)):
            file = trio.Path(folder, name)
            await file.write_bytes(content)
            files.append(str(file))
        try:
            return await git.run("merge-file", "--stdout", *files)
        except GitError:
            raise ToolError("you have changed the same lines") from None


def _content(path: Path) -> bytes | None:
    """As in git, the content of a link is its target."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    return read_whole(path, "it")


def _write_all(writes: list[_Write], recorder: Recorder) -> None:
    """Deletions come first, because a new file or folder may need the place of an old one."""
    deletions = [write for write in writes if write.new is None]
    others = [write for write in writes if write.new is not None]
    for write in deletions + others:
        with recorder.locked(write.path):
            recorder.place(write.path, write.old, write.new, write.mode)
