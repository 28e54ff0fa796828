"""A workspace's branch and changed files, from `git status`."""

import re
from pathlib import Path

from synapse.contract.errors import GitError
from synapse.contract.wire.workspace import FileStatus, GitStatus
from synapse.workspace.git import SAFE_DIFF_OPTIONS, Git
from synapse.workspace.paths import printable

MAX_FILES = 200
MAX_OUTPUT_BYTES = 500_000  # so that the files' names fit in a frame

_OPTIONS = ("--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")


async def read_status(root: Path) -> GitStatus:
    git = await Git(root).without_filters()
    prefix = printable(await git.line("rev-parse", "--show-prefix"))  # from the top of the checkout to the workspace
    output = printable(await git.run("status", *_OPTIONS, ".", cut_after=MAX_OUTPUT_BYTES))
    heading, *rows = output.split("\0")[:-1]

    # The heading looks like "## main...origin/main [ahead 1, behind 2]", and a row like " M src/app.py".
    names, _, distance = heading.removeprefix("## ").removeprefix("No commits yet on ").partition(" ")
    branch, _, upstream = names.partition("...")
    commits = dict(re.findall(r"(ahead|behind) (\d+)", distance))
    files = [FileStatus(row[3:].removeprefix(prefix), row[0], row[1]) for row in rows[:MAX_FILES]]
    insertions, deletions = await _count_lines(git)
    return GitStatus(
        branch=None if branch == "HEAD" else branch,
        upstream=upstream or None,
        ahead=int(commits.get("ahead", 0)),
        behind=int(commits.get("behind", 0)),
        dirty=bool(rows),
        files=files,
        truncated=len(rows) > MAX_FILES,
        insertions=insertions,
        deletions=deletions,
    )


async def _count_lines(git: Git) -> tuple[int | None, int | None]:
    """The lines inserted and deleted since the latest commit, or None for both if there is no commit yet."""
    try:
        output = await git.run("diff-index", "--numstat", *SAFE_DIFF_OPTIONS, "HEAD", "--", ".")
    except GitError:
        return None, None
    counts = re.findall(rb"(?m)^(\d+)\t(\d+)", output)
    return sum(int(inserted) for inserted, _ in counts), sum(int(deleted) for _, deleted in counts)
