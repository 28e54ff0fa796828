"""Finds files and text, with ripgrep where it is installed and otherwise with git. Both obey `.gitignore`.

The program prints one record for each file or matching line. We read the records as they come, drop those that the
glob or the workspace's boundary excludes, and stop the program as soon as there are enough.
"""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trio

from synapse.contract.errors import ToolError
from synapse.contract.health import Health
from synapse.contract.values import clip
from synapse.tasks import open_background
from synapse.workspace.git import enclosing_checkout
from synapse.workspace.paths import PathBoundary, printable
from synapse.workspace.processes import find_program, open_process, read_stderr

MAX_RESULTS = 200
MAX_MATCH_CHARS = 250
MAX_RECORD_BYTES = 8192
TIMEOUT_S = 60

_RIPGREP_OPTIONS = ("--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null", "--no-messages")
# Git is shown no repository. So it reads no repository's configuration, and runs no program that is named there.
_GIT_OPTIONS = ("--literal-pathspecs", "--git-dir", os.devnull)
_GIT_GREP_OPTIONS = ("--no-index", "--exclude-standard", "--null", "--no-color")
# Both programs exit with this status when they find nothing, and with a higher one when they fail.
_STATUS_NOTHING_FOUND = 1


class _Hit(NamedTuple):
    """A file or a line that was found. Hits sort by path, and then by line."""

    path: str
    line_number: int
    text: str  # The model is shown this.


@dataclass(frozen=True)
class _SearchCommand:
    """A call of ripgrep or git."""

    arguments: list[str]
    cwd: Path
    workspace_prefix: str = ""  # This leads from `cwd` to the workspace.

    def workspace_path(self, printed: bytes) -> str:
        """Makes a path that the program printed relative to the workspace."""
        path = printable(printed).replace(os.sep, "/")
        path = path.removeprefix("./").removeprefix("./")  # The whole workspace is searched as "./.".
        return path.removeprefix(self.workspace_prefix)


def search_health() -> Health:
    if find_program("rg"):
        return Health("search", "ready", "ripgrep")
    if find_program("git"):
        return Health("search", "ready", "git grep; ripgrep is faster in a large repository")
    return Health("search", "unavailable", "neither ripgrep nor git is installed", "Install ripgrep.")


async def find_files(workspace: PathBoundary, folder: Path, pattern: str) -> str:
    """Lists the files under `folder` that match the glob `pattern`, one on each line."""
    is_wanted = _path_filter(workspace, folder, pattern)
    # Git lists the files that lack a pattern which can never match. That is every file, and the empty ones too.
    command = _choose_command(workspace, folder, for_ripgrep=["--files"], for_git=["-L", "-E", "-e", "a^"])

    def parse(record: bytes) -> _Hit | None:
        path = command.workspace_path(record)
        return _Hit(path, 0, path) if is_wanted(path) else None

    return await _search(command, b"\0", parse) or "No file matches. Ignored files are left out."


async def find_text(workspace: PathBoundary, folder: Path, pattern: str, glob: str | None) -> str:
    """Lists the lines that match the regular expression `pattern`, each as `path:number:text`."""
    is_wanted = _path_filter(workspace, folder, glob)
    command = _choose_command(
        workspace,
        folder,
        for_ripgrep=["--with-filename", "--line-number", "--max-columns=1000", "--max-columns-preview", "-e", pattern],
        for_git=["-I", "--line-number", "--perl-regexp", "-e", pattern],
    )

    def parse(record: bytes) -> _Hit | None:
        # Both programs put a NUL after the path. After the number, ripgrep puts a colon and git another NUL.
        printed_path, _, rest = record.partition(b"\0")
        digits, _, line = rest.replace(b"\0", b":", 1).partition(b":")
        if not digits.isdigit():
            return None
        path = command.workspace_path(printed_path)
        if not is_wanted(path):
            return None
        number = int(digits)
        text = clip(line.decode(errors="replace").rstrip(), MAX_MATCH_CHARS)
        return _Hit(path, number, f"{path}:{number}:{text}")

    return await _search(command, b"\n", parse) or "No match. Ignored files are left out."


def _choose_command(
    workspace: PathBoundary, folder: Path, *, for_ripgrep: list[str], for_git: list[str]
) -> _SearchCommand:
    root = workspace.root
    if not folder.is_relative_to(root):
        raise ToolError("Only the workspace itself can be searched this way. Use shell.")
    if not (os.path.isdir(folder) or os.path.isfile(folder)):
        raise ToolError(f"{workspace.name(folder)} is no file or folder. Leave out path to search everywhere.")

    if ripgrep := find_program("rg", root):
        target = f"./{folder.relative_to(root).as_posix()}"
        return _SearchCommand([ripgrep, *_RIPGREP_OPTIONS, *for_ripgrep, "--", target], root)

    if git := find_program("git", root):
        # Git reads no `.gitignore` above the folder that it starts in, so it starts at the top of the checkout.
        top = enclosing_checkout(root) or root
        target = f"./{folder.relative_to(top).as_posix()}"
        arguments = [git, *_GIT_OPTIONS, "grep", *_GIT_GREP_OPTIONS, *for_git, "--", target]
        return _SearchCommand(arguments, top, workspace_prefix=f"{printable(root.relative_to(top).as_posix())}/")

    raise ToolError("Search needs ripgrep or git, and neither is installed. Use shell.")


def _path_filter(workspace: PathBoundary, folder: Path, pattern: str | None) -> Callable[[str], bool]:
    """Gives a test of whether a path matches the glob and is not hidden.

    The glob may be relative to the workspace or to `folder`. We match it ourselves, because a glob that is given to
    ripgrep overrides `.gitignore`.
    """
    from wcmatch import glob  # It is slow to import, and not every session searches.

    pattern = (pattern or "**").removeprefix(f"{workspace.root.as_posix()}/").removeprefix("./")
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.FORCEUNIX
    try:
        matches = glob.compile(pattern, flags=flags).match
    except Exception as error:  # wcmatch does not export the error that it raises when braces expand too far.
        raise ToolError(f"The glob cannot be used: {error}.") from None

    folder_prefix = f"{workspace.name(folder)}/"
    hidden = [workspace.name(path) for path in workspace.hidden if path.is_relative_to(workspace.root)]
    hidden_prefixes = tuple(f"{name}/" for name in hidden)

    def is_wanted(path: str) -> bool:
        if path in hidden or path.startswith(hidden_prefixes):
            return False
        return matches(path) or matches(path.removeprefix(folder_prefix))

    return is_wanted


async def _search(command: _SearchCommand, separator: bytes, parse: Callable[[bytes], _Hit | None]) -> str:
    """Gives the sorted hits, and a note if some may be missing. The text is empty if nothing was found."""
    hits: list[_Hit] = []
    with trio.move_on_after(TIMEOUT_S) as timeout:
        await _collect_hits(command, separator, parse, hits)

    lines = [hit.text for hit in sorted(hits)[:MAX_RESULTS]]
    if timeout.cancelled_caught:
        lines.append(f"[The search was stopped after {TIMEOUT_S} s. Narrow the path.]")
    elif len(hits) > MAX_RESULTS:
        lines.append(f"[Only {MAX_RESULTS} results are shown. Narrow the pattern or the path.]")
    return "\n".join(lines)


async def _collect_hits(
    command: _SearchCommand, separator: bytes, parse: Callable[[bytes], _Hit | None], hits: list[_Hit]
) -> None:
    """Runs the command and adds to `hits` as it goes, so that the caller keeps them after a timeout."""
    error_text = ""
    stderr_ended = trio.Event()

    async def collect_stderr() -> None:
        nonlocal error_text
        error_text = await read_stderr(process.stderr)
        stderr_ended.set()

    async with (
        open_process(command.arguments, command.cwd, os.environ, stderr=subprocess.PIPE) as process,
        open_background() as nursery,
    ):
        assert process.stdout is not None
        nursery.start_soon(collect_stderr)
        unfinished = b""
        async for data in process.stdout:
            *records, unfinished = (unfinished + data).split(separator)
            unfinished = unfinished[:MAX_RECORD_BYTES]
            for record in records:
                if hit := parse(record):
                    hits.append(hit)
            if len(hits) > MAX_RESULTS:
                return

        await stderr_ended.wait()
        status = await process.wait()
        if status > _STATUS_NOTHING_FOUND and error_text and not hits:
            raise ToolError(f"The search failed: {error_text}")
