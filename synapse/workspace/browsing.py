"""What a client may see of a workspace: its files, apart from git's own and those that git ignores, and their diffs."""

import mimetypes
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.values import iso, json_size
from synapse.contract.wire import workspace as wire
from synapse.workspace.changes.listing import Lister
from synapse.workspace.changes.snapshots import stamp_of
from synapse.workspace.files import diffs
from synapse.workspace.files.reading import digest, open_regular, read_whole
from synapse.workspace.git import SAFE_DIFF_OPTIONS, Git
from synapse.workspace.git_status import read_status
from synapse.workspace.paths import PathBoundary, printable

MAX_FOLDER_ENTRIES = 10_000
MAX_NAME_BYTES = 255
MAX_CHUNK_BYTES = 720 * 1024  # in base64, with its two paths, this fills a frame
MAX_PAGE_BYTES = 900_000
MAX_DIFF_BYTES = 256 * 1024
MAX_FRAME_TEXT_BYTES = 1_000_000

_CURSOR = "after:"  # and then the path of a page's last entry


class Browser:
    """Answers a client's requests about one workspace."""

    def __init__(self, boundary: PathBoundary, lister: Lister) -> None:
        self._boundary = boundary
        self._lister = lister

    async def perform(self, request: port.BrowseRequest[Any]) -> object:
        match request:
            case port.DescribeFile(asked=asked):
                real = await self._locate(asked.ref.path)
                with _explained():
                    return _describe(asked.ref, real.stat())
            case port.ListFolder(asked=asked):
                return await self._list_folder(asked)
            case port.ReadChunk(asked=asked):
                return await trio.to_thread.run_sync(_read_chunk, await self._locate(asked.ref.path), asked)
            case port.ReadGitStatus():
                return await read_status(self._boundary.root)
            case port.ReadGitDiff():
                return await self._diff(request.path, staged=request.staged)
        raise NotImplementedError(type(request))

    async def _list_folder(self, asked: wire.ListArtifacts) -> wire.ArtifactPage:
        if asked.path == ".":
            folder = self._boundary.root
            prefix = ""
        else:
            folder = await self._locate(asked.path)
            prefix = f"{asked.path}/"
        if asked.cursor and not asked.cursor.startswith(_CURSOR + prefix):
            raise ServiceError("invalid_artifact_cursor", "the cursor is not from a listing of this folder")

        entries = await trio.to_thread.run_sync(self._entries, folder, prefix, asked)
        ignored = await self._lister.ignored(self._boundary.root, [real_name for _, real_name in entries])
        visible = [artifact for artifact, real_name in entries if real_name not in ignored]
        page = visible[: asked.limit]
        while json_size(page) > MAX_PAGE_BYTES:
            page = page[: len(page) // 2]
        cursor = _CURSOR + page[-1].path if len(page) < len(visible) else None
        return wire.ArtifactPage(asked.session, asked.path, page, cursor)

    def _entries(self, folder: Path, prefix: str, asked: wire.ListArtifacts) -> list[tuple[wire.Artifact, str]]:
        """Those after the cursor, each with the name of the file that it stands for once links are resolved."""
        with _explained(), os.scandir(folder) as scanned:
            names = sorted(entry.name for entry in islice(scanned, MAX_FOLDER_ENTRIES + 1))
        if len(names) > MAX_FOLDER_ENTRIES:
            raise ServiceError("artifact_overflow", f"the folder has more than {MAX_FOLDER_ENTRIES} entries")
        entries = []
        for name in names:
            path = prefix + name
            is_utf8 = name == printable(name)
            if is_utf8 and _CURSOR + path > (asked.cursor or ""):
                with suppress(ServiceError, OSError, ValueError):  # what could not be asked for is not listed
                    real = self._resolve(path)
                    artifact = _describe(wire.ArtifactRef(asked.session, path), real.stat())
                    entries.append((artifact, self._boundary.name(real)))
        return entries

    async def _diff(self, path: str, *, staged: bool) -> wire.Diff:
        _check_path(path)
        git = await Git(self._boundary.root).without_filters()
        git = git.with_env(GIT_LITERAL_PATHSPECS="1")
        untracked = await git.names("ls-files", "-z", "--others", "--exclude-standard", "--", path)
        if untracked == [path] and not staged:
            return await self._diff_of_untracked(path)
        command = ("diff", "--cached") if staged else ("diff-files", "--patch")  # neither writes the index
        patch = await git.run(*command, "--relative", *SAFE_DIFF_OPTIONS, "--", path, cut_after=MAX_DIFF_BYTES)
        return as_diff(path, patch, MAX_DIFF_BYTES)

    async def _diff_of_untracked(self, path: str) -> wire.Diff:
        real = await self._locate(path)
        try:
            content = await trio.to_thread.run_sync(read_whole, real, path) or b""
        except (ToolError, OSError) as error:
            raise ServiceError("artifact_unavailable", str(error)) from None
        patch = diffs.unified(path, None, content[: MAX_DIFF_BYTES + 1])
        return as_diff(path, patch.encode(), MAX_DIFF_BYTES)

    async def _locate(self, path: str) -> Path:
        """The real file that a client's path names, if the client may see it."""
        _check_path(path)
        real = self._resolve(path)
        if await self._lister.ignored(self._boundary.root, [self._boundary.name(real)]):
            raise ServiceError("artifact_forbidden", "git ignores that path")
        return real

    def _resolve(self, path: str) -> Path:
        with suppress(ToolError):
            real = self._boundary.resolve(path)
            if not _leads_through_git(path) and not _leads_through_git(self._boundary.name(real)):
                return real
        raise ServiceError("artifact_forbidden", "that path is git's own, or leads out of the workspace")


def as_diff(path: str, patch: bytes, limit: int) -> wire.Diff:
    """A patch for a client, cut at `limit` bytes, and further if it would not fit in a frame."""
    truncated = len(patch) > limit
    text = patch[:limit].decode(errors="replace")
    while json_size(text) > MAX_FRAME_TEXT_BYTES:
        text = text[: len(text) * 3 // 4]
        truncated = True
    binary = re.search(r"(?m)^Binary files? .* differs?$", text) is not None
    return wire.Diff(path, text, binary, truncated, empty=not patch)


def _check_path(path: str) -> None:
    for part in path.split("/"):
        if part in ("", ".", "..") or len(part.encode()) > MAX_NAME_BYTES:
            raise ServiceError("invalid_artifact_path", "a path is relative to the workspace, with no `.` or `..`")


def _leads_through_git(path: str) -> bool:
    return ".git" in path.casefold().split("/")


def _read_chunk(real: Path, asked: wire.ReadArtifact) -> wire.ArtifactChunk:
    with _explained(), open_regular(real, asked.ref.path) as file:
        artifact = _describe(asked.ref, os.fstat(file.fileno()))
        if asked.expected_revision not in (None, artifact.revision):
            raise ServiceError("artifact_changed", "the file has changed")
        if asked.offset > artifact.size:
            raise ServiceError("invalid_request", f"the file has only {artifact.size} bytes")
        file.seek(asked.offset)
        data = file.read(min(asked.limit, MAX_CHUNK_BYTES))
    end = asked.offset + len(data)
    return wire.ArtifactChunk(asked.ref, asked.offset, data, len(data), end, end >= artifact.size, artifact)


def _describe(ref: wire.ArtifactRef, status: os.stat_result) -> wire.Artifact:
    modified = iso(status.st_mtime_ns // 1000)
    if stat.S_ISDIR(status.st_mode):
        return wire.Artifact(ref, ref.path, "directory", 0, modified, "inode/directory", None)
    if not stat.S_ISREG(status.st_mode):
        raise ServiceError("artifact_forbidden", "that is neither a file nor a folder")
    # `./` keeps a name with a colon from being read as a URL.
    media_type = mimetypes.guess_type(f"./{ref.path}")[0] or "application/octet-stream"
    revision = digest(stamp_of(status).encode())
    return wire.Artifact(ref, ref.path, "file", status.st_size, modified, media_type, revision)


@contextmanager
def _explained() -> Iterator[None]:
    """Turn a failure to read into the wire's code for it."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise ServiceError("artifact_not_found", "no such file or folder") from None
    except OSError as error:
        raise ServiceError("artifact_unavailable", error.strerror or str(error)) from None
    except ToolError as error:
        raise ServiceError("artifact_unavailable", str(error)) from None
