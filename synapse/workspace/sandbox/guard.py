"""Keeping sandboxed commands from planting anything that git or the daemon would later run outside.

What exists is mounted read-only. What does not exist yet but would take effect gets a harmless stand-in to
mount. A repository that a command makes is disarmed when the command returns, and guarded from then on.
"""

import math
import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio
from msgspec import Struct

import synapse
from synapse.contract.errors import GitError
from synapse.statedir import config_dir
from synapse.workspace.changes.filetimes import file_clock_ns
from synapse.workspace.git import Git, enclosing_checkout, first_line, git_folders
from synapse.workspace.paths import PathBoundary, is_within, real_path
from synapse.workspace.sandbox.disarming import REDIRECTS, disarm, risky_settings, set_aside, take_back

MAX_WRITABLE_REPOSITORIES = 12  # each takes several mounts; the git folders of any more are read-only

# Stand-ins for absent paths.
FOLDER, NO_REDIRECT, NO_SETTINGS = b"", b"./\n", b"# Synapse holds this place while a sandboxed command runs.\n"

STASH = "logs/refs/stash"  # all worktrees share one, so a `git stash pop` could take the user's

_INNER = "modules", "worktrees"  # these hold the git folders of other checkouts
_REBASE_COMMAND = re.compile(rb"^[ \t]*(?:exec|x)[ \t].*", re.MULTILINE)


@dataclass
class Rules:
    git_folders: list[Path] = field(default_factory=list)  # writable, but not to be renamed
    frozen: dict[Path, bytes | None] = field(default_factory=dict)  # with the stand-in, if it needs one


@dataclass
class _Repository:
    own: Path
    shared: Path
    config_stamp: object = None
    named: dict[Path, bytes | None] = field(default_factory=dict)  # hook folders and included files
    risky: set[str] | None = None  # the user's own settings that could run a program
    index_stamp: object = None


class Baseline(Struct):
    """What a guard has accepted as the user's own, in a form that can be stored. Paths are in bytes."""

    repositories: dict[bytes, tuple[bytes, bytes]]  # each checkout's own and shared git folder
    links: dict[bytes, bytes]
    rebase_commands: dict[bytes, list[bytes]]
    was_bare: bool


class Guard:
    """Knows a workspace's repositories, and what in them no command may change. The workspace's sessions share it."""

    def __init__(self, workspace: PathBoundary, baseline: Baseline | None = None) -> None:
        self._workspace = workspace
        self._repositories: dict[Path, _Repository] = {}  # by checkout
        self._links: dict[Path, str] = {}  # frozen paths that are symlinks, which no mount can hold
        self._rebase_commands: dict[Path, list[bytes]] = {}
        self._was_bare = False
        self._lock = trio.Lock()
        self.running = 0  # sandboxed commands; while there is one, nothing new is trusted
        self._busy: deque[list[float]] = deque(maxlen=1000)  # from when to when there was one
        if baseline:
            self._restore(baseline)

    def baseline(self) -> Baseline:
        return Baseline(
            {bytes(path): (bytes(each.own), bytes(each.shared)) for path, each in self._repositories.items()},
            {bytes(path): os.fsencode(target) for path, target in self._links.items()},
            {bytes(path): commands for path, commands in self._rebase_commands.items()},
            self._was_bare,
        )

    def _restore(self, baseline: Baseline) -> None:
        def as_path(name: bytes) -> Path:
            return Path(os.fsdecode(name))

        for checkout, (own, shared) in baseline.repositories.items():
            self._repositories[as_path(checkout)] = _Repository(as_path(own), as_path(shared))
        self._links = {as_path(name): os.fsdecode(target) for name, target in baseline.links.items()}
        self._rebase_commands = {as_path(name): commands for name, commands in baseline.rebase_commands.items()}
        self._was_bare = baseline.was_bare

    @contextmanager
    def command_running(self) -> Iterator[None]:
        if not self.running:
            self._busy.append([file_clock_ns(), math.inf])
        self.running += 1
        try:
            yield
        finally:
            self.running -= 1
            if not self.running:
                self._busy[-1][1] = time.time_ns()

    async def review_settings(self) -> str:
        """After a mount has been lost: take back any setting that could run a program, and is new."""
        async with self._lock:
            readable = [each for each in self._repositories.values() if each.risky is not None]
            found = [await take_back(each.shared / "config", each.risky) for each in readable]
        return self._finding([path for moved in found for path in moved])

    async def rules(self, checkouts: Iterable[Path] = ()) -> Rules:
        """`checkouts` are repositories inside the workspace that a scan has found."""
        async with self._lock:
            root = self._workspace.root
            for checkout in (enclosing_checkout(root) or root, *checkouts):
                await self._adopt(checkout, trusted=not self.running)
            rules = await self._rules()
            if not self.running:
                self._was_bare = _is_bare(root)
                self._links = {Path(name): os.readlink(name) for name in _links_on_the_way(rules.frozen, root)}
                self._rebase_commands = {todo: _commands_in(todo) for todo in self._rebase_lists()}
            return rules

    async def is_control_file(self, real: Path) -> bool:
        """Whether git or the daemon might run or obey what is written there."""
        if real.name == "HEAD" or any(part.casefold() in (".git", ".synapse") for part in self._inner_parts(real)):
            return True
        inner = [folder for folder in real.parents if self._workspace.contains(folder) and git_folders(folder)]
        rules = await self.rules(inner)
        guarded = map(real_path, (*rules.frozen, *rules.git_folders))
        return is_within(real, set(guarded) - set(self._workspace.root.parents))  # a worktree lies in our folder

    async def inspect(self, checkouts: Iterable[Path] = (), new_files: Iterable[Path] = ()) -> str:
        """Take back what commands have planted. Gives a sentence about it, if there was anything."""
        async with self._lock:
            root = self._workspace.root
            moved = self._restore_links()
            bare = [path.parent for path in new_files if path.name == "HEAD"]
            if not self._was_bare:
                bare.append(root)
            for folder in filter(_is_bare, bare):
                moved += [set_aside(folder / "HEAD")] if folder == root else await disarm(folder)
            for checkout in (root, *checkouts):
                moved += await self._adopt(checkout, trusted=False)
            while fresh := await self._new_submodules():
                for checkout in fresh:
                    moved += await self._adopt(checkout, trusted=False)
            for todo in self._rebase_lists():
                if set(_commands_in(todo)) - set(self._rebase_commands.get(todo, ())):
                    moved.append(original := set_aside(todo))
                    todo.write_bytes(_REBASE_COMMAND.sub(b"", original.read_bytes()))
        return self._finding(moved)

    def _finding(self, moved: list[Path]) -> str:
        names = ", ".join(map(self._workspace.name, moved[:20]))
        return names and f"A sandboxed command may not set what git runs, so these were set aside: {names}"

    async def _adopt(self, checkout: Path, *, trusted: bool) -> list[Path]:
        known, folders = self._repositories.get(checkout), git_folders(checkout)
        if not folders or (known and (known.own, known.shared) == folders):
            return []
        (own, shared), moved = folders, []
        guarded = [each.shared / name for each in self._repositories.values() for name in _INNER]
        trusted = trusted or self._was_made_by_the_user(checkout, own)
        if not trusted and self._workspace.contains(checkout) and not is_within(own, guarded):
            if not self._workspace.contains(own) or self._workspace.is_hidden(own):
                return [set_aside(checkout / ".git")]
            moved, shared = await disarm(own), own
        repository = self._repositories[checkout] = _Repository(own, shared)
        repository.index_stamp = _stamp(own / "index") if trusted else None
        return moved

    def _was_made_by_the_user(self, checkout: Path, own: Path) -> bool:
        """All that could act in it was written since the first command, and while none was running."""
        with suppress(OSError):
            paths = [own / "config", own / "hooks", *(own / "hooks").iterdir()]
            is_plain = own == checkout / ".git" and not any(os.path.lexists(own / name) for name in REDIRECTS)
            if is_plain and self._busy and not any(map(Path.is_symlink, paths)):
                moments = [path.lstat().st_ctime_ns for path in paths]
                in_busy_time = any(start <= moment <= end for start, end in self._busy for moment in moments)
                return min(moments) > self._busy[0][0] and not in_busy_time
        return False

    async def _new_submodules(self) -> list[Path]:
        """git starts itself in each one that the index names, even if the folder is ignored."""
        found = []
        for checkout, repository in self._repositories.items():
            if (stamp := _stamp(repository.own / "index")) != repository.index_stamp:
                repository.index_stamp = stamp
                with suppress(GitError):
                    entries = await Git(checkout).run("ls-files", "-z", "--stage")
                    names = re.findall(rb"\x00160000 [^\t]*\t([^\x00]*)", b"\0" + entries)
                    found += [real_path(checkout / os.fsdecode(name)) for name in names]
        return [path for path in found if path not in self._repositories and self._workspace.contains(path)]

    async def _rules(self) -> Rules:
        root = self._workspace.root
        ours = root / ".synapse", root / ".synapse/config.toml", Path(sys.prefix), Path(synapse.__file__).parent
        rules = Rules([], {**dict.fromkeys(ours), config_dir(): FOLDER})
        for number, (checkout, repository) in enumerate(list(self._repositories.items())):
            own, shared = repository.own, repository.shared
            if not own.is_dir():
                del self._repositories[checkout]
                continue
            stamp = [_stamp(path) for path in (shared / "config", own / "config.worktree")]
            if stamp != repository.config_stamp:
                repository.named, repository.config_stamp = await _named_in_config(checkout, own, shared), stamp
                if not self.running or repository.risky is None:
                    repository.risky = await risky_settings(shared / "config")
            rules.frozen |= repository.named
            if checkout / ".git" != own:
                rules.frozen[checkout / ".git"] = None
            if number >= MAX_WRITABLE_REPOSITORIES or not self._may_commit(checkout, repository):
                rules.frozen |= dict.fromkeys((own, shared))
                continue
            rules.git_folders += {own, shared}
            rules.frozen |= {shared / name: FOLDER for name in ("hooks", *_INNER)}
            rules.frozen |= {folder / "commondir": NO_REDIRECT for folder in (own, shared)}
            rules.frozen |= {folder / "config.worktree": NO_SETTINGS for folder in (own, shared)}
            rules.frozen |= {shared / "config": NO_SETTINGS, own / "gitdir": None}
            if own != shared:  # these are the main checkout's
                rules.frozen |= dict.fromkeys(shared / name for name in ("HEAD", "index", STASH))
        hooks = [path for path, stand_in in rules.frozen.items() if stand_in == FOLDER and path.name not in _INNER]
        for folder in hooks:
            with suppress(OSError), os.scandir(folder) as entries:  # a hook is often a link to a tracked script
                rules.frozen |= {Path(entry.path): None for entry in entries if entry.is_symlink()}
        return rules

    def _may_commit(self, checkout: Path, repository: _Repository) -> bool:
        """A git folder beyond the workspace is opened only if it is plainly this checkout's."""
        own, shared = repository.own, repository.shared
        if checkout == real_path(os.path.expanduser("~")) != self._workspace.root:
            return False
        if own != shared:
            return own.parent.parent == shared and real_path(own / first_line(own / "gitdir")) == checkout / ".git"
        above = enclosing_checkout(checkout.parent)
        is_submodule = above and (folders := git_folders(above)) and is_within(own, [folders[0] / "modules"])
        return own == checkout / ".git" or self._workspace.contains(own) or bool(is_submodule)

    def _restore_links(self) -> list[Path]:
        moved = []
        for path, target in self._links.items():
            if os.path.lexists(path) and not (path.is_symlink() and os.readlink(path) == target):
                moved.append(set_aside(path))
                path.symlink_to(target)
        return moved

    def _rebase_lists(self) -> list[Path]:
        return [repository.own / "rebase-merge/git-rebase-todo" for repository in self._repositories.values()]

    def _inner_parts(self, real: Path) -> tuple[str, ...]:
        root = self._workspace.root
        return real.relative_to(root).parts if is_within(real, [root]) else real.parts


async def _named_in_config(checkout: Path, own: Path, shared: Path) -> dict[Path, bytes | None]:
    """It reads the files as includes, so that a repository that a command has broken still gives its settings."""
    git = Git(checkout, (f"include.path={shared / 'config'}", f"include.path={own / 'config.worktree'}"))
    try:
        fields = await git.with_env(GIT_DIR=os.devnull).names("config", "-z", "--list", "--includes", "--show-origin")
    except GitError:
        return {}
    named: dict[Path, bytes | None] = {}
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        if origin.startswith("file:"):
            source, path = Path(origin.removeprefix("file:")), os.path.expanduser(value)
            named.setdefault(source, None)
            if key == "core.hookspath" and value:
                hooks = checkout / path
                named[hooks] = FOLDER
                if hooks.name == "_":  # Husky's stubs, which run their namesakes in the folder above
                    named[hooks.parent] = FOLDER
            elif key == "core.fsmonitor" and "/" in value:
                named[checkout / path] = None
            elif key.startswith("include") and key.endswith(".path"):
                named[source.parent / path] = NO_SETTINGS
    return named


def _links_on_the_way(paths: Iterable[Path], root: Path) -> Iterator[str]:
    names, inside = set(), os.path.join(root, "")
    for name in map(str, paths):
        while name.startswith(inside) and name not in names:
            names.add(name)
            name = os.path.dirname(name)
    return filter(os.path.islink, names)


def _is_bare(folder: Path) -> bool:
    has = {name: os.path.lexists(f"{folder}/{name}") for name in ("HEAD", "objects", "refs", "commondir")}
    return has["HEAD"] and (has["commondir"] or (has["objects"] and has["refs"]))


def _commands_in(todo: Path) -> list[bytes]:
    return _REBASE_COMMAND.findall(todo.read_bytes()) if os.path.isfile(todo) else []


def _stamp(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        # A stand-in comes and goes with each command, and is no change.
        if status.st_size != len(NO_SETTINGS) or path.name != "config.worktree":
            return status.st_ino, status.st_size, status.st_ctime_ns
    return None
