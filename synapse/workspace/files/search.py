"""Finding files and text: with ripgrep where it is installed, else with git. Both know `.gitignore`."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from synapse.contract.errors import ToolError
from synapse.contract.health import Health
from synapse.contract.values import clip
from synapse.tasks import open_background
from synapse.workspace.git import enclosing_checkout
from synapse.workspace.paths import PathBoundary, shown
from synapse.workspace.processes import find_program, open_process, read_complaint

MAX_RESULTS = 200
MAX_MATCH_CHARS = 250
MAX_RECORD_BYTES = 8192
TIMEOUT_S = 60

_RG = ("--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null", "--no-messages")
# With no repository in sight, git reads no configuration of one, and so runs no program that it names.
_GIT_GREP = ("--git-dir", os.devnull, "grep", "--no-index", "--exclude-standard", "--null", "--no-color")


def search_health() -> Health:
    if find_program("rg"):
        return Health("search", "ready", "ripgrep")
    if find_program("git"):
        return Health("search", "ready", "git grep; ripgrep is faster in a large repository")
    return Health("search", "unavailable", "neither ripgrep nor git is installed", "Install ripgrep.")


async def find_files(workspace: PathBoundary, folder: Path, pattern: str) -> str:
    wanted = _path_filter(workspace, folder, pattern)
    # -L with a pattern that never matches names every file, empty ones too.
    search = _Search.plan(workspace, folder, ["--files"], ["-L", "-E", "-e", "a^"])

    def name(record: bytes) -> tuple[str, int, str] | None:
        path = search.relative(record)
        return (path, 0, path) if wanted(path) else None

    return await _collect(search, b"\0", name) or "No file matches. Ignored files are left out."


async def find_text(workspace: PathBoundary, folder: Path, pattern: str, glob: str | None) -> str:
    wanted = _path_filter(workspace, folder, glob)
    by_rg = ["--with-filename", "--line-number", "--max-columns=1000", "--max-columns-preview", "-e", pattern]
    search = _Search.plan(workspace, folder, by_rg, ["-InP", "-e", pattern])

    def match(record: bytes) -> tuple[str, int, str] | None:
        head, _, rest = record.partition(b"\0")
        number, _, line = rest.replace(b"\0", b":", 1).partition(b":")
        if not number.isdigit() or not wanted(path := search.relative(head)):
            return None
        text = clip(line.decode(errors="replace").rstrip(), MAX_MATCH_CHARS)
        return path, int(number), f"{path}:{int(number)}:{text}"

    return await _collect(search, b"\n", match) or "No match. Ignored files are left out."


@dataclass(frozen=True)
class _Search:
    command: list[str]
    cwd: Path
    prefix: str = ""  # from there to the workspace

    @classmethod
    def plan(cls, workspace: PathBoundary, folder: Path, for_rg: list[str], for_git: list[str]) -> "_Search":
        root = workspace.root
        if not folder.is_relative_to(root):
            raise ToolError("Only the workspace itself can be searched this way. Use shell.")
        if not (os.path.isdir(folder) or os.path.isfile(folder)):
            raise ToolError(f"{workspace.name(folder)} is no file or folder. Leave out path to search everywhere.")
        if rg := find_program("rg", root):
            return cls([rg, *_RG, *for_rg, "--", f"./{folder.relative_to(root).as_posix()}"], root)
        if not (git := find_program("git", root)):
            raise ToolError("Search needs ripgrep or git, and neither is installed. Use shell.")
        top = enclosing_checkout(root) or root  # git reads no .gitignore above where it starts
        command = [git, "--literal-pathspecs", *_GIT_GREP, *for_git, "--", f"./{folder.relative_to(top).as_posix()}"]
        return cls(command, top, f"{shown(root.relative_to(top).as_posix())}/")

    def relative(self, record: bytes) -> str:
        return shown(record).replace(os.sep, "/").removeprefix("./").removeprefix("./").removeprefix(self.prefix)


def _path_filter(workspace: PathBoundary, folder: Path, pattern: str | None) -> Callable[[str], bool]:
    """Globs are matched here, because ripgrep's own would override `.gitignore`."""
    from wcmatch import glob  # slow to import, and not every session searches

    hidden = [workspace.name(path) for path in workspace.hidden if path.is_relative_to(workspace.root)]
    hidden_prefixes, base = tuple(f"{name}/" for name in hidden), f"{workspace.name(folder)}/"
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.FORCEUNIX
    pattern = (pattern or "**").removeprefix(f"{workspace.root.as_posix()}/").removeprefix("./")
    try:
        matches = glob.compile(pattern, flags=flags).match
    except Exception as error:  # wcmatch exports no name for its limit on brace expansion
        raise ToolError(f"The glob cannot be used: {error}.") from None
    return lambda path: (
        (matches(path) or matches(path.removeprefix(base)))
        and not path.startswith(hidden_prefixes)
        and path not in hidden
    )


async def _collect(search: _Search, separator: bytes, parse: Callable[[bytes], tuple[str, int, str] | None]) -> str:
    found: list[tuple[str, int, str]] = []
    complaint, complained, partial, note = "", trio.Event(), b"", ""

    async def collect_complaint(pipe: trio.abc.ReceiveStream) -> None:
        nonlocal complaint
        complaint = await read_complaint(pipe)
        complained.set()

    with trio.move_on_after(TIMEOUT_S) as patience:
        async with open_process(search.command, search.cwd, os.environ, stderr=subprocess.PIPE) as process:
            assert process.stdout is not None
            assert process.stderr is not None
            async with open_background() as background:
                background.start_soon(collect_complaint, process.stderr)
                async for data in process.stdout:
                    *records, partial = (partial + data).split(separator)
                    partial = partial[:MAX_RECORD_BYTES]
                    found += filter(None, map(parse, records))
                    if len(found) > MAX_RESULTS:
                        note = f"[Only {MAX_RESULTS} results are shown. Narrow the pattern or the path.]"
                        break
                else:
                    await complained.wait()
                    if await process.wait() > 1 and complaint and not found:
                        raise ToolError(f"The search failed: {complaint}")
    if patience.cancelled_caught:
        note = f"[The search was stopped after {TIMEOUT_S} s. Narrow the path.]"
    return "\n".join(filter(None, [*(line for _, _, line in sorted(found)[:MAX_RESULTS]), note]))
