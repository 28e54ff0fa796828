"""Which files belong to a workspace: all that git would not ignore, whether or not it is a repository."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import trio

from synapse.contract.errors import GitError
from synapse.workspace.git import Git, enclosing_checkout
from synapse.workspace.processes import find_program

MAX_FILES = 500_000


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)  # absolute
    checkouts: list[Path] = field(default_factory=list)  # submodules and other repositories inside
    complete: bool = True

    def repositories(self) -> "Listing":
        """With only the files that could mark a bare one."""
        return Listing([name for name in self.files if name.endswith(f"{os.sep}HEAD")], self.checkouts)


class Lister:
    def __init__(self, blank: Path) -> None:
        """`blank` becomes an empty repository, through which git can look at a folder that has none."""
        for name in ("objects", "refs"):
            (blank / name).mkdir(parents=True, exist_ok=True)
        (blank / "HEAD").write_text("ref: refs/heads/main\n")
        self._blank = blank

    async def list_files(self, root: Path) -> Listing | None:
        """None if there are more than `MAX_FILES`."""
        listing, folders = Listing(), [root]
        if not find_program("git", root):
            await trio.to_thread.run_sync(_walk, root, listing)
            folders = []
        for folder in folders:
            output = await self._ask_git(folder)
            inner = await trio.to_thread.run_sync(_sort_out, folder, output, listing)
            if len(listing.files) > MAX_FILES:
                break
            folders += inner
        return listing if len(listing.files) <= MAX_FILES else None

    async def ignored(self, root: Path, names: Sequence[str]) -> set[str]:
        if not names or not find_program("git", root):
            return set()
        # `./` keeps a name that starts with a colon from being read as a pathspec.
        given = b"".join(b"./%s\0" % os.fsencode(name) for name in names)
        arguments = "check-ignore", "-z", "--stdin"
        try:
            found = await Git(root).names(*arguments, given=given, ok_status=1)
        except GitError:  # no repository, or a path in a submodule
            found = await self._as_plain_folder(root).names(*arguments, given=given, ok_status=1)
        return {name.removeprefix("./") for name in found}

    async def _ask_git(self, folder: Path) -> bytes:
        arguments, enough = ("ls-files", "-z", "--stage", "--others", "--exclude-standard"), MAX_FILES * 200
        try:
            if enclosing_checkout(folder) and (output := await Git(folder).run(*arguments, cut_after=enough)):
                return output
        except GitError:
            pass
        return await self._as_plain_folder(folder).run(*arguments, cut_after=enough)

    def _as_plain_folder(self, folder: Path) -> Git:
        return Git(folder).with_env(GIT_DIR=str(self._blank), GIT_WORK_TREE=str(folder))


def _sort_out(folder: Path, output: bytes, listing: Listing) -> list[Path]:
    """Add git's files to the listing, and give the repositories among them."""
    inner, prefix = [], os.path.join(folder, "")
    for record in os.fsdecode(output).split("\0")[:-1]:
        head, tab, name = record.partition("\t")
        if not (tab and head[:6].isdigit() and head.count(" ") == 2):  # untracked, so a bare name
            head, name = "", record
        if ".." in name and ".." in name.split("/"):  # only a forged index holds this
            continue
        if name.endswith("/") or head.startswith("160000"):
            path = Path(prefix + name)
            if path != folder and os.path.realpath(path) == str(path) and os.path.lexists(path / ".git"):
                inner.append(path)
        else:
            listing.files.append(prefix + name)
    listing.checkouts += inner
    return inner


def _walk(root: Path, listing: Listing) -> None:
    for folder, folders, files in os.walk(root):
        trio.from_thread.check_cancelled()
        if ".git" in (*folders, *files) and folder != str(root):
            listing.checkouts.append(Path(folder))
        folders[:] = set(folders) - {".git"}
        listing.files += (os.path.join(folder, name) for name in (*files, *folders) if name != ".git")
        if len(listing.files) > MAX_FILES:
            return
