"""Bringing the changes of a worktree into the user's files, beside the user's own."""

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

_SUBMODULE = 0o160000


@dataclass
class _Write:
    path: Path
    old: bytes | None
    new: bytes | None
    mode: int


async def apply_changes(git: Git, base: str, tree: str, top: Path, recorder: Recorder) -> int:
    """`git` works in the worktree, whose files are those of `tree`. Gives how many files it changed."""
    fields = await git.names("diff-tree", "-r", "-z", "--no-renames", base, tree)
    changes = {name: facts[1:].split() for facts, name in zip(fields[::2], fields[1::2], strict=True)}
    going = {top / name for name, facts in changes.items() if facts[4] == "D"}
    writes, conflicts = [], []
    for name, (old_mode, new_mode, old_blob, *_) in changes.items():
        if _SUBMODULE not in (modes := (int(old_mode, 8), int(new_mode, 8))):
            try:
                writes.append(await _merge(git, name, old_blob, modes, top, going))
            except (GitError, ToolError, OSError) as error:
                conflicts.append(printable(f"{name}: {getattr(error, 'strerror', None) or error}"))
    if conflicts:
        advice = "Nothing was changed. Commit your own work and have the session rebase onto it, or merge by hand"
        raise ServiceError("conflict", "\n".join([*conflicts[:20], f"{advice} from {git.cwd}."]))

    def write_all() -> None:
        for each in sorted(writes, key=lambda write: write.new is not None):  # deletions first
            with recorder.locked(each.path):
                recorder.place(each.path, each.old, each.new, each.mode)

    writes = [
        each
        for each in writes
        if each.old != each.new or (each.new is not None and each.mode != each.path.lstat().st_mode)
    ]
    try:
        await trio.to_thread.run_sync(write_all)
    except (ToolError, OSError) as error:
        raise ServiceError("conflict", f"{error}\nUndo what was applied with `synapse undo`.") from None
    return len(writes)


async def _merge(git: Git, name: str, old_blob: str, modes: tuple[int, int], top: Path, going: set[Path]) -> _Write:
    path, (old_mode, new_mode) = top / name, modes
    is_cleared = not going.isdisjoint(path.parents) or (not old_mode and any(path in each.parents for each in going))
    ours = None if is_cleared else await trio.to_thread.run_sync(_content, path)
    theirs = await trio.to_thread.run_sync(_content, git.cwd / name) if new_mode else None
    # With --filters it has the line endings of a working file. The repository's own filters are switched off.
    as_file = ("--filters", f"--path={name}") if stat.S_ISREG(old_mode) else ("blob",)
    original = await git.run("cat-file", *as_file, old_blob) if old_mode else None
    if ours not in (original, theirs) and theirs != original:
        if ours is None or theirs is None or original is None or not stat.S_ISREG(old_mode & new_mode):
            raise ToolError("you have added, changed or deleted it too")
        theirs = await _merge_text(git, ours, original, theirs)
    elif theirs == original:
        theirs = ours
    if ours is not None and stat.S_ISREG(new_mode) and stat.S_ISREG(mode := path.lstat().st_mode):
        executable = mode & 0o111 if old_mode == new_mode else (mode & 0o444) >> 2 if new_mode & 0o100 else 0
        return _Write(path, ours, theirs, mode & ~0o111 | executable)
    return _Write(path, ours, theirs, (git.cwd / name).lstat().st_mode if new_mode else 0)


async def _merge_text(git: Git, *sides: bytes) -> bytes:
    with tempfile.TemporaryDirectory(dir=git.cwd.parent) as folder:
        names = [os.path.join(folder, str(number)) for number in range(len(sides))]
        for name, content in zip(names, sides, strict=True):
            await trio.Path(name).write_bytes(content)
        try:
            return await git.run("merge-file", "--stdout", *names)
        except GitError:
            raise ToolError("you have changed the same lines") from None


def _content(path: Path) -> bytes | None:
    return os.fsencode(os.readlink(path)) if path.is_symlink() else read_whole(path, "it")
