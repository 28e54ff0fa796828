"""A session's own git worktree and branch: making them, finding the work in them, applying it, and removing them.

A worktree's *work* is everything that differs from the commit it starts from, whether the agent committed it or not.
To compare the two, its files are written to a git tree through a copy of its index. Its own index stays as it is.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import trio

from synapse.contract.errors import GitError
from synapse.contract.runs import Worktree
from synapse.contract.values import new_id
from synapse.workspace.changes.merging import SUBMODULE_MODE, apply_changes
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.commands.jobs import remove_folder
from synapse.workspace.git import SAFE_DIFF_OPTIONS, Git, git_folders
from synapse.workspace.paths import real_path


async def create(project: Path, home: Path) -> Worktree:
    """Make a worktree in the folder `home`, on a new branch from the project's latest commit."""
    git = Git(project)
    try:
        base = await git.line("rev-parse", "--verify", "HEAD^{commit}")
    except GitError as error:
        raise GitError(f"a worktree needs a git repository with a commit: {error}") from None
    prefix = await git.line("rev-parse", "--show-prefix")  # from the top of the checkout to the project
    name = new_id()[:8]
    path = home / name
    worktree = Worktree(str(path), str(path / prefix), f"synapse/{name}", base)

    options = "--quiet", "--no-checkout", "--no-track"
    with trio.CancelScope(shield=True):  # If git were killed halfway, it would leave a branch, a folder or a lock.
        await git.run("worktree", "add", *options, "-b", worktree.branch, str(path), base)
    try:
        inside = await Git(path).without_filters()
        await inside.run("read-tree", "--reset", "-u", "HEAD")  # This checks the files out.
        await trio.Path(worktree.root).mkdir(parents=True, exist_ok=True)
    except BaseException:
        with trio.CancelScope(shield=True):
            await remove(project, worktree, keep_branch=False)
        raise
    return worktree


# The work that git shows


async def diff(project: Path, worktree: Worktree, limit: int) -> bytes:
    """Give the work as one patch, which is cut somewhere past `limit` bytes."""
    git, base, tree = await _find_work(project, worktree)
    return await git.run("diff-tree", "-r", "--patch", "--no-renames", *SAFE_DIFF_OPTIONS, base, tree, cut_after=limit)


async def apply(project: Path, worktree: Worktree, recorder: Recorder) -> int:
    """Merge the work into the project's working files, all or none, and give how many of them changed.

    The project's index and branch stay as they are. If this is cancelled, it has written nothing.
    """
    git, base, tree = await _find_work(project, worktree)
    top = Path(await Git(project).line("rev-parse", "--show-toplevel"))
    return await apply_changes(git, base, tree, top, recorder)


async def _find_work(project: Path, worktree: Worktree) -> tuple[Git, str, str]:
    """Give a `Git` for the worktree, the commit that its work starts from, and a tree of its files as they are."""
    path = Path(worktree.path)
    folders = git_folders(path)
    if folders is None:
        raise GitError(f"the worktree is gone from {path}; its branch is {worktree.branch}")
    own_folder, _ = folders
    git = await Git(path).without_filters()
    tree = await _write_tree(git, own_folder / "index")
    # If the agent has merged or rebased onto newer commits of the project, those are not its work.
    project_head = await Git(project).line("rev-parse", "HEAD")
    base = await git.line("merge-base", "HEAD", worktree.base, project_head)
    return git, base, tree


async def _write_tree(git: Git, index: Path) -> str:
    copy = git.cwd.with_name(f"index-{new_id()}")
    try:
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, index, copy)
        on_copy = git.with_env(GIT_INDEX_FILE=str(copy))
        await _stage_everything(on_copy)
        return await on_copy.line("write-tree")
    finally:
        with trio.CancelScope(shield=True):
            await trio.Path(copy).unlink(missing_ok=True)
            await trio.Path(f"{copy}.lock").unlink(missing_ok=True)  # Git leaves this if it is killed.


async def _stage_everything(git: Git) -> None:
    """Do what `git add --all` does. That command would start git in each submodule, which may name other filters."""
    files = [name for name in await _visible_names(git) if not name.endswith("/")]
    # Git refuses to look beyond a link. So if a folder has become one, the files that it held are removed by force.
    folders = {os.path.dirname(name) for name in files}
    linked_folders = {folder for folder in folders if real_path(git.cwd / folder) != git.cwd / folder}
    beyond_a_link = [name for name in files if os.path.dirname(name) in linked_folders]
    others = [name for name in files if os.path.dirname(name) not in linked_folders]
    await _update_index(git, beyond_a_link, "--force-remove")
    await _update_index(git, others, "--add", "--remove", "--replace")


async def _update_index(git: Git, names: list[str], *options: str) -> None:
    if names:
        given = b"".join(os.fsencode(name) + b"\0" for name in names)
        await git.run("update-index", *options, "-z", "--stdin", given=given)


async def _visible_names(git: Git) -> list[str]:
    """List what is tracked or not ignored. A repository that is no submodule is one name, which ends with a slash."""
    return await git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")


# What removing a worktree would lose


async def holds_work(project: Path, worktree: Worktree, written: set[str]) -> bool:
    """Whether removing the worktree would lose anything. `written` has the absolute paths that file tools wrote."""
    if await has_commits(project, worktree):
        return True
    if git_folders(Path(worktree.path)) is None:
        return False
    return bool(await diff(project, worktree, 1) or await beyond_its_diff(worktree, written))


async def has_commits(project: Path, worktree: Worktree) -> bool:
    """Whether the worktree's branch has a commit that the project's branch has not."""
    branch = f"refs/heads/{worktree.branch}"
    try:
        return bool(await Git(project).line("rev-list", "-1", branch, "--not", "HEAD", worktree.base))
    except GitError:
        return False


async def beyond_its_diff(worktree: Worktree, written: set[str]) -> list[str]:
    """Name the work that git does not show: other repositories in the worktree, and ignored files among `written`."""
    path = Path(worktree.path)
    if git_folders(path) is None:
        return []
    git = Git(path)
    visible = set(await _visible_names(git))
    repositories = sorted(name for name in visible if name.endswith("/"))
    repositories += await _changed_submodules(git, worktree.base)

    prefixes = tuple(repositories)
    ignored = []
    for file in sorted(written):
        name = os.path.relpath(file, path)
        if name not in visible and not name.startswith(prefixes) and os.path.lexists(file):
            ignored.append(name)
    return repositories + ignored


async def _changed_submodules(git: Git, base: str) -> list[str]:
    """Name each submodule that is at another commit than in `base`, or has uncommitted changes."""
    changed = []
    for entry in await git.names("ls-files", "-z", "--stage"):  # An entry is "<mode> <id> <stage>\t<name>".
        name = entry.partition("\t")[2]
        if not entry.startswith(f"{SUBMODULE_MODE:o} ") or git_folders(git.cwd / name) is None:
            continue
        submodule = await Git(git.cwd / name).without_filters()
        commit_now = await submodule.line("rev-parse", "HEAD")
        commit_in_base = await git.line("rev-parse", "-q", "--verify", f"{base}:./{name}", ok_status=1)
        if commit_now != commit_in_base or await _is_dirty(submodule):
            changed.append(f"{name}/")
    return changed


async def _is_dirty(git: Git) -> bool:
    return bool(await git.run("status", "--porcelain", "--ignore-submodules=dirty", cut_after=1))


# Removing


async def remove(project: Path, worktree: Worktree, *, keep_branch: bool) -> None:
    """Remove the worktree's files and git's note of it. `git worktree prune` would take the user's stale ones too."""
    path = Path(worktree.path)
    folders = git_folders(path)
    await trio.to_thread.run_sync(remove_folder, path)
    if folders:
        own_folder, _ = folders
        if own_folder.parent.name == "worktrees":
            await trio.to_thread.run_sync(remove_folder, own_folder)
    if not keep_branch:
        with suppress(GitError):  # The branch is gone, or is checked out elsewhere.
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
