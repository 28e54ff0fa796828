import re
from contextlib import suppress

import trio

from synapse.contract.errors import GitError, ServiceError, ToolError
from synapse.contract.values import json_size
from synapse.contract.wire import workspace as wire
from synapse.runtime.service.handlers.artifacts import check_path, locate
from synapse.runtime.service.operations import Call, Operations
from synapse.workspace.files import diffs
from synapse.workspace.files import reading as files
from synapse.workspace.git import INERT_DIFF, Git
from synapse.workspace.paths import shown

MAX_STATUS_FILES = 200
MAX_DIFF_BYTES = 256 * 1024
MAX_FRAME_TEXT_BYTES = 1_000_000

operations = Operations()


@operations.handler
async def status(call: Call, request: wire.GetGitStatus) -> wire.GitStatus:
    git = await Git((await call.workspace(request.session)).root).without_filters()
    prefix = shown(await git.line("rev-parse", "--show-prefix"))
    options = "--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"
    heading, *rows = shown(await git.run("status", *options, ".", cut_after=MAX_FRAME_TEXT_BYTES // 2)).split("\0")[:-1]
    names, _, distance = heading.removeprefix("## ").removeprefix("No commits yet on ").partition(" ")
    branch, _, upstream = names.partition("...")
    counts, insertions, deletions = dict(re.findall(r"(ahead|behind) (\d+)", distance)), None, None
    with suppress(GitError):  # there is no commit yet
        numbers = re.findall(
            rb"(?m)^(\d+)\t(\d+)", await git.run("diff-index", "--numstat", *INERT_DIFF, "HEAD", "--", ".")
        )
        insertions, deletions = (sum(int(pair[side]) for pair in numbers) for side in (0, 1))
    return wire.GitStatus(
        branch=None if branch == "HEAD" else branch,
        upstream=upstream or None,
        ahead=int(counts.get("ahead", 0)),
        behind=int(counts.get("behind", 0)),
        dirty=bool(rows),
        files=[wire.FileStatus(row[3:].removeprefix(prefix), row[0], row[1]) for row in rows[:MAX_STATUS_FILES]],
        truncated=len(rows) > MAX_STATUS_FILES,
        insertions=insertions,
        deletions=deletions,
    )


@operations.handler
async def diff(call: Call, request: wire.GetGitDiff) -> wire.Diff:
    workspace, path = await call.workspace(request.session), request.path
    git = (await Git(workspace.root).without_filters()).with_env(GIT_LITERAL_PATHSPECS="1")
    untracked = await git.names("ls-files", "-z", "--others", "--exclude-standard", "--", check_path(path))
    if not request.staged and untracked == [path]:
        try:
            content = await trio.to_thread.run_sync(files.read_whole, await locate(call, request.session, path), path)
        except (ToolError, OSError) as error:
            raise ServiceError("artifact_unavailable", str(error)) from None
        return as_diff(path, diffs.unified(path, None, (content or b"")[: MAX_DIFF_BYTES + 1]).encode(), MAX_DIFF_BYTES)
    command = ("diff", "--cached") if request.staged else ("diff-files", "--patch")  # neither writes the index
    patch = await git.run(*command, "--relative", *INERT_DIFF, "--", path, cut_after=MAX_DIFF_BYTES)
    return as_diff(path, patch, MAX_DIFF_BYTES)


def as_diff(path: str, patch: bytes, limit: int) -> wire.Diff:
    whole = text = patch[:limit].decode(errors="replace")
    while json_size(text) > MAX_FRAME_TEXT_BYTES:
        text = text[: len(text) * 3 // 4]
    binary = bool(re.search(r"(?m)^Binary files? .* differs?$", text))
    return wire.Diff(path, text, binary, truncated=len(patch) > limit or text != whole, empty=not patch)
