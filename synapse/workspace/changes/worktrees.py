"""A session's own git worktree and branch."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import trio

from synapse.contract.errors import GitError
from synapse.contract.runs import Worktree
from synapse.contract.values import new_id
from synapse.workspace.changes.merging import apply_changes
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.changes.snapshots import Snapshots
from synapse.workspace.commands.jobs import remove_folder
from synapse.workspace.git import SAFE_DIFF_OPTIONS, Git, git_folders
from synapse.workspace.paths import real_path

_PATCH = "diff-tree", "-r", "--patch", "--no-renames", *SAFE_DIFF_OPTIONS


async def create(project: Path, home: Path) -> Worktree:
    """From the project's latest commit."""
    git, name = Git(project), new_id()[:8]
    try:
        base = await git.line("rev-parse", "--verify", "HEAD^{commit}")
    except GitError as error:
        raise GitError(f"a worktree needs a git repository with a commit: {error}") from None
    path, prefix = home / name, await git.line("rev-parse", "--show-prefix")
    worktree = Worktree(str(path), str(path / prefix), f"synapse/{name}", base)
    options = "--quiet", "--no-checkout", "--no-track"
    with trio.CancelScope(shield=True):  # If git were killed halfway, it would leave a branch, a folder or a lock.
        await git.run("worktree", "add", *options, "-b", worktree.branch, str(path), base)
    try:
        await (await Git(path).without_filters()).run("read-tree", "--reset", "-u", "HEAD")
        await trio.Path(worktree.root).mkdir(parents=True, exist_ok=True)
    except BaseException:
        with trio.CancelScope(shield=True):
            await remove(project, worktree, keep_branch=False)
        raise
    return worktree


async def _work(project: Path, worktree: Worktree) -> tuple[Git, str, str]:
    """Where its work starts from, and a tree of all of it, committed or not. Its own index stays as it is."""
    path = Path(worktree.path)
    if not (folders := git_folders(path)):
        raise GitError(f"the worktree is gone from {path}; its branch is {worktree.branch}")
    git, index = await Git(path).without_filters(), path.with_name(f"index-{new_id()}")
    try:
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, folders[0] / "index", index)
        scratch = git.with_env(GIT_INDEX_FILE=str(index))
        # Not `git add`, which starts git inside each submodule, where other filters may be named.
        names = await scratch.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        folders_now_links = {each for each in set(map(os.path.dirname, names)) if real_path(path / each) != path / each}
        for beyond_link, options in ((True, ["--force-remove"]), (False, ["--add", "--remove", "--replace"])):
            chosen = [name for name in names if (os.path.dirname(name) in folders_now_links) == beyond_link]
            if given := b"".join(os.fsencode(name) + b"\0" for name in chosen if not name.endswith("/")):
                await scratch.run("update-index", *options, "-z", "--stdin", given=given)
        tree = await scratch.line("write-tree")
    finally:
        with trio.CancelScope(shield=True):
            await trio.Path(index).unlink(missing_ok=True)
            await trio.Path(f"{index}.lock").unlink(missing_ok=True)  # Git leaves this if it is killed.
    # If the agent has merged or rebased onto newer commits of the project, those are not its work.
    theirs = await Git(project).line("rev-parse", "HEAD")
    return git, await git.line("merge-base", "HEAD", worktree.base, theirs), tree


async def diff(project: Path, worktree: Worktree, limit: int) -> bytes:
    git, base, tree = await _work(project, worktree)
    return await git.run(*_PATCH, base, tree, cut_after=limit)


async def has_commits(project: Path, worktree: Worktree) -> bool:
    """Whether its branch has any that the project's has not."""
    with suppress(GitError):
        return bool(
            await Git(project).line("rev-list", "-1", f"refs/heads/{worktree.branch}", "--not", "HEAD", worktree.base)
        )
    return False


async def holds_work(project: Path, worktree: Worktree, snapshots: Snapshots) -> bool:
    if await has_commits(project, worktree):
        return True
    exists = git_folders(Path(worktree.path))
    return bool(exists and (await diff(project, worktree, 1) or await beyond_its_diff(worktree, snapshots)))


async def beyond_its_diff(worktree: Worktree, snapshots: Snapshots) -> list[str]:
    """Work that git does not show: in other repositories inside it, and ignored files that file tools wrote."""

    def written() -> list[bytes]:
        with snapshots.transaction() as ledger:
            sql = "SELECT DISTINCT path FROM changes JOIN records ON id = record_id WHERE root = ? AND author = 'own'"
            return [name for (name,) in ledger.db.execute(sql, (bytes(Path(worktree.root)),))]

    path = Path(worktree.path)
    git = Git(path)
    names = await git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    found = [name for name in names if name.endswith("/")]
    for entry in await git.names("ls-files", "-z", "--stage"):
        name = entry.partition("\t")[2]
        if entry.startswith("160000 ") and git_folders(path / name):
            inner, original = await Git(path / name).without_filters(), f"{worktree.base}:./{name}"
            is_moved = await inner.line("rev-parse", "HEAD") != await git.line(
                "rev-parse", "-q", "--verify", original, ok_status=1
            )
            if is_moved or await inner.run("status", "--porcelain", "--ignore-submodules=dirty", cut_after=1):
                found.append(f"{name}/")
    listed, inside = set(names), tuple(found)
    for file in map(os.fsdecode, await trio.to_thread.run_sync(written)):
        if (
            os.path.lexists(file)
            and (name := os.path.relpath(file, path)) not in listed
            and not name.startswith(inside)
        ):
            found.append(name)
    return found


async def apply(project: Path, worktree: Worktree, recorder: Recorder) -> int:
    """Merge its changes into the project's working files, all or none. The index and the branch stay as they are."""
    git, base, tree = await _work(project, worktree)
    top = Path(await Git(project).line("rev-parse", "--show-toplevel"))
    return await apply_changes(git, base, tree, top, recorder)


async def remove(project: Path, worktree: Worktree, *, keep_branch: bool) -> None:
    folders = git_folders(Path(worktree.path))
    await trio.to_thread.run_sync(remove_folder, Path(worktree.path))
    if folders and folders[0].parent.name == "worktrees":  # `git worktree prune` would take the user's stale ones too
        await trio.to_thread.run_sync(remove_folder, folders[0])
    if not keep_branch:
        with suppress(GitError):  # it is gone, or checked out elsewhere
            await _delete_branch(Git(project), worktree.branch)


async def _delete_branch(git: Git, branch: str) -> None:
    """Delete the branch and its settings, unless it is checked out.

    `git branch -D` always replaces the repository's config file, and that stops every sandboxed command that is
    running in the project. So it is used only for a branch that has settings there.
    """
    ref = f"refs/heads/{branch}"
    settings = await git.names("config", "-z", "--local", "--list", "--name-only")
    if any(name.startswith(f"branch.{branch}.") for name in settings):
        await git.run("branch", "-D", branch)
        return
    checked_out_in = await git.line("for-each-ref", "--format=%(worktreepath)", ref)
    if not checked_out_in:
        await git.run("update-ref", "--no-deref", "-d", ref)
