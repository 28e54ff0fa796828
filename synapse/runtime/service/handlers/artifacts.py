import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import trio

from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.values import iso, json_size
from synapse.contract.wire import workspace as wire
from synapse.contract.wire.request import SessionRef
from synapse.runtime.service.operations import Call, Operations
from synapse.workspace.changes.snapshots import stamp_of
from synapse.workspace.files.reading import digest, open_regular
from synapse.workspace.paths import PathBoundary, shown

MAX_SCANNED = 10_000
MAX_CHUNK_BYTES = 720 * 1024  # in base64, with its two paths, this fills a frame
MAX_PAGE_BYTES = 900_000

operations = Operations()


@operations.handler
async def stat_(call: Call, request: wire.StatArtifact) -> wire.Artifact:
    real = await locate(call, request.ref.session, request.ref.path)
    with _explained():
        return _describe(request.ref, real.stat())


@operations.handler
async def list_(call: Call, request: wire.ListArtifacts) -> wire.ArtifactPage:
    workspace, session = await call.workspace(request.session), request.session
    folder = workspace.root if request.path == "." else await locate(call, session, request.path)
    prefix = "" if request.path == "." else f"{request.path}/"
    if request.cursor and not request.cursor.startswith(f"after:{prefix}"):
        raise ServiceError("invalid_artifact_cursor", "the cursor is not from a listing of this folder")

    def candidates() -> list[tuple[wire.Artifact, str]]:
        with _explained(), os.scandir(folder) as entries:
            names = sorted(entry.name for entry in islice(entries, MAX_SCANNED + 1))
        if len(names) > MAX_SCANNED:
            raise ServiceError("artifact_overflow", f"the folder has more than {MAX_SCANNED} entries")
        found = []
        for name in names:
            if name == shown(name) and f"after:{prefix}{name}" > (request.cursor or ""):
                with suppress(ServiceError, OSError, ValueError):
                    real = _resolve(workspace, prefix + name)
                    found.append(
                        (_describe(wire.ArtifactRef(session, prefix + name), real.stat()), workspace.name(real))
                    )
        return found

    found = await trio.to_thread.run_sync(candidates)
    ignored = await _ignored(call, session, workspace, [name for _, name in found])
    visible = [artifact for artifact, name in found if name not in ignored]
    page = visible[: request.limit]
    while json_size(page) > MAX_PAGE_BYTES:
        page = page[: len(page) // 2]
    return wire.ArtifactPage(
        session, request.path, page, f"after:{page[-1].path}" if len(page) < len(visible) else None
    )


@operations.handler
async def read(call: Call, request: wire.ReadArtifact) -> wire.ArtifactChunk:
    ref, real = request.ref, await locate(call, request.ref.session, request.ref.path)

    def chunk() -> wire.ArtifactChunk:
        with _explained(), open_regular(real, ref.path) as file:
            found = _describe(ref, os.fstat(file.fileno()))
            if request.expected_revision not in (None, found.revision):
                raise ServiceError("artifact_changed", "the file has changed")
            if request.offset > found.size:
                raise ServiceError("invalid_request", f"the file has only {found.size} bytes")
            file.seek(request.offset)
            data = file.read(min(request.limit, MAX_CHUNK_BYTES))
            return wire.ArtifactChunk(
                ref, request.offset, data, len(data), file.tell(), file.tell() >= found.size, found
            )

    return await trio.to_thread.run_sync(chunk)


def check_path(path: str) -> str:
    if any(part in ("", ".", "..") or len(part.encode()) > 255 for part in path.split("/")):
        raise ServiceError("invalid_artifact_path", "a path is relative to the workspace, with no `.` or `..`")
    return path


async def locate(call: Call, session: SessionRef, path: str) -> Path:
    workspace = await call.workspace(session)
    real = _resolve(workspace, check_path(path))
    if await _ignored(call, session, workspace, [workspace.name(real)]):
        raise ServiceError("artifact_forbidden", "git ignores that path")
    return real


def _resolve(workspace: PathBoundary, path: str) -> Path:
    with suppress(ToolError):
        real = workspace.resolve(path)
        if ".git" not in f"{path}/{workspace.name(real)}".casefold().split("/"):
            return real
    raise ServiceError("artifact_forbidden", "that path is git's own, or leads out of the workspace")


async def _ignored(call: Call, session: SessionRef, workspace: PathBoundary, names: list[str]) -> set[str]:
    return await (await call.router.manager(session.project_id)).workshop.lister.ignored(workspace.root, names)


def _describe(ref: wire.ArtifactRef, status: os.stat_result) -> wire.Artifact:
    import mimetypes  # few clients ask

    modified = iso(status.st_mtime_ns // 1000)
    if stat.S_ISDIR(status.st_mode):
        return wire.Artifact(ref, ref.path, "directory", 0, modified, "inode/directory", None)
    if not stat.S_ISREG(status.st_mode):
        raise ServiceError("artifact_forbidden", "that is neither a file nor a folder")
    media_type = mimetypes.guess_type(f"./{ref.path}")[0] or "application/octet-stream"
    return wire.Artifact(ref, ref.path, "file", status.st_size, modified, media_type, digest(stamp_of(status).encode()))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise ServiceError("artifact_not_found", "no such file or folder") from None
    except (OSError, ToolError) as error:
        raise ServiceError("artifact_unavailable", getattr(error, "strerror", None) or str(error)) from None
