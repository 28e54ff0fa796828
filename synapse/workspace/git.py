"""The daemon's own use of git.

The daemon runs git outside the sandbox, in repositories that a sandboxed command may have changed. A repository's
configuration can name programs for git to start: hooks, filters, diff drivers and file monitors. Git is therefore
always run with those switched off. The functions at the end read git's files directly, and start no process at all.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import trio

from synapse.contract.errors import GitError, ToolError
from synapse.workspace.paths import printable, real_path
from synapse.workspace.processes import capture, find_program

TIMEOUT_S = 300
MAX_OUTPUT_BYTES = 256 * 1024**2

# With these options, a diff starts neither a configured program nor another git inside a submodule.
SAFE_DIFF_OPTIONS = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short")

_FIXED_CONFIG = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "core.quotePath=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
    "status.submoduleSummary=false",
    "maintenance.auto=false",
    "gc.auto=0",
)
_FIXED_ENV = {
    "GIT_ALLOW_PROTOCOL": "",  # Git reaches no remote, not even for an object that a partial clone lacks.
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
# These settings switch off one named filter or hook.
_SWITCH_OFF = {
    "filter": ("clean=", "smudge=", "process=", "required=false"),
    "hook": ("enabled=false",),
}
_BRANCH_PREFIX = "ref: refs/heads/"


@dataclass(frozen=True)
class Git:
    """Runs git in one folder. Every failure is a `GitError`."""

    cwd: Path
    config: tuple[str, ...] = ()  # Each is a `key=value` for git's `-c`.
    env: Mapping[str, str] = field(default_factory=dict)

    async def run(self, *arguments: str, given: bytes = b"", ok_status: int = 0, cut_after: int | None = None) -> bytes:
        """Gives git's output.

        `given` is its input, and `ok_status` is an exit status besides 0 that is no failure. With `cut_after`, a longer
        output is cut somewhere past that many bytes.
        """
        command = self._command(arguments)
        limit = cut_after or MAX_OUTPUT_BYTES
        try:
            with trio.fail_after(TIMEOUT_S):
                result = await capture(command, self.cwd, self._environment(), given, limit)
        except trio.TooSlowError:
            raise GitError(f"git {arguments[0]} took more than {TIMEOUT_S} s") from None
        except ToolError as error:
            if not os.path.isdir(self.cwd):
                raise GitError(f"the folder is gone: {printable(str(self.cwd))}") from None
            raise GitError(str(error)) from None

        was_cut = result.status is None
        if result.status in (0, ok_status) or (was_cut and cut_after):
            return result.output
        raise GitError(result.stderr or f"git {arguments[0]} failed, or printed more than {limit // 1024**2} MiB")

    async def line(self, *arguments: str, ok_status: int = 0) -> str:
        """Runs a command that prints one line, and gives that line."""
        output = await self.run(*arguments, ok_status=ok_status)
        return os.fsdecode(output).removesuffix("\n")

    async def names(self, *arguments: str, given: bytes = b"", ok_status: int = 0) -> list[str]:
        """Runs a command that prints a NUL after each name, and gives the names."""
        output = await self.run(*arguments, given=given, ok_status=ok_status)
        return os.fsdecode(output).split("\0")[:-1]

    async def without_filters(self) -> "Git":
        """Gives a `Git` with each configured filter and hook switched off.

        Any command that reads or writes the content of working files needs this, since git would run filters on them.
        """
        keys = await self.names("config", "-z", "--name-only", "--get-regexp", r"^(filter|hook)\.", ok_status=1)
        if any("=" in key for key in keys):  # `-c` would take the name to end there.
            raise GitError("the repository names a filter or hook that cannot be switched off")
        config: list[str] = []
        for section in {key.rpartition(".")[0] for key in keys}:  # `filter.lfs.clean` is in the section `filter.lfs`.
            kind = section.partition(".")[0]
            config += (f"{section}.{setting}" for setting in _SWITCH_OFF[kind])
        return replace(self, config=tuple(config))

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})

    def _command(self, arguments: tuple[str, ...]) -> list[str]:
        program = find_program("git", self.cwd)
        if not program:
            raise GitError("git is not installed")
        command = [program]
        for setting in (*_FIXED_CONFIG, *self.config):
            command += ["-c", setting]
        return [*command, *arguments]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return {**inherited, **_FIXED_ENV, **self.env}


def git_folders(checkout: Path) -> tuple[Path, Path] | None:
    """Gives a checkout's own git folder and the one that it shares with other worktrees, or None if it has none."""
    own = os.path.join(checkout, ".git")
    if link := first_line(own):  # In a worktree or a submodule, `.git` is a file that names the folder.
        own = os.path.join(checkout, link.removeprefix("gitdir: "))
    if not os.path.isdir(own):
        return None
    # A main checkout has no `commondir` file, and then both folders are the same.
    shared = os.path.join(own, first_line(os.path.join(own, "commondir")))
    return real_path(own), real_path(shared)


def enclosing_checkout(folder: Path) -> Path | None:
    """Gives the nearest folder, from `folder` upward, that has a `.git`."""
    for candidate in chain([folder], folder.parents):
        if os.path.lexists(f"{candidate}/.git"):
            return candidate
    return None


def current_branch(folder: Path) -> str | None:
    """Gives the branch that is checked out, or None if there is no repository or its HEAD is detached."""
    folders = git_folders(enclosing_checkout(folder) or folder)
    if folders is None:
        return None
    own, _ = folders
    head = first_line(own / "HEAD")
    if not head.startswith(_BRANCH_PREFIX):
        return None
    return head.removeprefix(_BRANCH_PREFIX)


def first_line(path: Path | str) -> str:
    """Gives a regular file's first line. For anything else, and for a file that cannot be read, the line is empty."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.readline(4096).strip().replace("\0", "")
    return ""
