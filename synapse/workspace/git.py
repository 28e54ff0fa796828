"""The daemon's own use of git, which runs no program that a repository names."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import trio

from synapse.contract.errors import GitError, ToolError
from synapse.workspace.paths import real_path
from synapse.workspace.processes import capture, find_program

TIMEOUT_S = 300
MAX_OUTPUT_BYTES = 256 * 1024**2

# With these, a diff starts neither a configured program nor git itself inside a submodule.
INERT_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short")

_INERT = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "core.quotePath=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
    "status.submoduleSummary=false",
    "maintenance.auto=false",
    "gc.auto=0",
)
_ENV = {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


@dataclass(frozen=True)
class Git:
    cwd: Path
    config: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    async def run(self, *arguments: str, given: bytes = b"", also_fine: int = 0, cut_after: int | None = None) -> bytes:
        """Its output. With `cut_after`, a longer one is cut somewhere past that size."""
        if not (git := find_program("git", self.cwd)):
            raise GitError("git is not installed")
        options = [part for setting in (*_INERT, *self.config) for part in ("-c", setting)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        try:
            with trio.fail_after(TIMEOUT_S):
                command, limit = [git, *options, *arguments], cut_after or MAX_OUTPUT_BYTES
                done = await capture(command, self.cwd, {**env, **_ENV, **self.env}, given, limit)
        except (trio.TooSlowError, ToolError) as error:
            raise GitError(str(error) or f"git {arguments[0]} took more than {TIMEOUT_S} s") from None
        if done.status in (0, also_fine) or (cut_after and done.status is None):
            return done.output
        raise GitError(done.complaint or f"git {arguments[0]} failed, or printed more than {limit >> 20} MiB")

    async def line(self, *arguments: str, also_fine: int = 0) -> str:
        return os.fsdecode(await self.run(*arguments, also_fine=also_fine)).removesuffix("\n")

    async def names(self, *arguments: str, given: bytes = b"", also_fine: int = 0) -> list[str]:
        """For output that is separated by NUL."""
        return os.fsdecode(await self.run(*arguments, given=given, also_fine=also_fine)).split("\0")[:-1]

    async def without_filters(self) -> "Git":
        """Needed for whatever reads or writes the content of working files."""
        keys = await self.names("config", "-z", "--name-only", "--get-regexp", r"^(filter|hook)\.", also_fine=1)
        if any("=" in key for key in keys):
            raise GitError("the repository names a filter or hook that cannot be switched off")
        off = {"filter": ("clean=", "smudge=", "process=", "required=false"), "hook": ("enabled=false",)}
        drivers = {key.rpartition(".")[0] for key in keys}
        return replace(self, config=tuple(f"{name}.{key}" for name in drivers for key in off[name.split(".")[0]]))

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})


def git_folders(checkout: Path) -> tuple[Path, Path] | None:
    """A checkout's own git folder, and the one that it shares with other worktrees. No process is started."""
    own = os.path.join(checkout, ".git")
    if link := first_line(own):
        own = os.path.join(checkout, link.removeprefix("gitdir: "))
    if not os.path.isdir(own):
        return None
    return real_path(own), real_path(os.path.join(own, first_line(os.path.join(own, "commondir"))))


def enclosing_checkout(folder: Path) -> Path | None:
    return next((each for each in chain([folder], folder.parents) if os.path.lexists(f"{each}/.git")), None)


def current_branch(folder: Path) -> str | None:
    folders = git_folders(enclosing_checkout(folder) or folder)
    head = first_line(folders[0] / "HEAD") if folders else ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else None


def first_line(path: Path | str) -> str:
    """Empty unless it is a regular file."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.readline(4096).strip().replace("\0", "")
    return ""
