import os
from pathlib import Path

import trio

from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.runs import Undone
from synapse.contract.values import json_size, new_id
from synapse.contract.wire.workspace import Revert, RevertAction, Reverted, RevertedFile
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.store.tables import runs
from synapse.store.tables import sessions as session_table
from synapse.store.tables.undo_index import UndoIndex, Use
from synapse.workspace.changes import undoing
from synapse.workspace.changes.snapshots import Record

MAX_LISTED_FILES = 1000
MAX_NOTED_PATHS = 200
MAX_LISTED_BYTES = 900_000

operations = Operations()


@operations.handler
async def revert(call: Call, request: Revert) -> Reverted:
    manager = await call.router.manager(request.project)
    try:
        turn_id = await _turn_id(manager, request)
        if manager.placement.name:
            await _go_to_its_records(manager, request, turn_id, manager.placement.name)
        target = await _choose(manager, request, turn_id)
        session = await manager.session(target.thread_id)
        with session.held("revert_turn_running"), trio.CancelScope(shield=True):  # a client may leave halfway
            undo = Record(new_id(), target.thread_id, target.root, target.id)
            files = await _revert_files(manager, request, target, undo)
            await _tell_the_turn(manager, target, forget=request.conversation)
            await manager.share_records(target.thread_id)
            session.forget_conversation()
    except ToolError as error:
        raise ServiceError("workspace_revert_failed", str(error)) from None
    await call.store.flush()
    return _result(request, target, undo, files)


async def _go_to_its_records(manager: RuntimeManager, request: Revert, turn_id: str, own_name: str) -> None:
    """They lie on the node that ran the turn, which is where its session stays while that node runs."""
    project_id, thread_id = manager.project_id, request.session.thread_id if request.session else ""
    use: Use = "redo" if request.redo else "undo"
    found = await UndoIndex(manager.store, own_name).find(project_id, thread_id, str(manager.root), turn_id, use)
    run = await manager.store.read(lambda db: runs.get(db, project_id, turn_id))
    if thread_id := found[0] if found else run.thread_id if run else thread_id:
        await manager.session(thread_id)
    manager.go_to_its_folder()
    if found and found[1] != own_name:
        message = f"the node {found[1]} has that turn's record, but no longer its session; nothing was changed"
        raise ServiceError("revert_record_expired", message)


async def _turn_id(manager: RuntimeManager, request: Revert) -> str:
    if request.conversation and not (request.turn_id or request.redo):  # the latest turn, even if it changed no file
        thread_id = request.session.thread_id if request.session else None
        return await manager.store.read(lambda db: session_table.latest_turn(db, manager.project_id, thread_id))
    return request.turn_id


async def _choose(manager: RuntimeManager, request: Revert, turn_id: str) -> Record:
    snapshots = manager.workshop.snapshots(manager.project_id)
    thread_id = request.session.thread_id if request.session else None
    if record := await trio.to_thread.run_sync(
        lambda: undoing.choose_record(snapshots, turn_id, thread_id, manager.root, redo=request.redo)
    ):
        return record
    if not turn_id:
        raise ServiceError("not_found", f"there is {'no undo to take back' if request.redo else 'nothing to undo'}")
    found = await manager.store.read(lambda db: runs.get(db, manager.project_id, turn_id))
    if found and request.conversation and thread_id in (None, found.thread_id):
        return Record(turn_id, found.thread_id, Path(found.run.spec.root))
    raise ServiceError("revert_record_expired", "there is no record of changes by that turn; nothing was changed")


async def _revert_files(manager: RuntimeManager, request: Revert, target: Record, undo: Record) -> list[RevertedFile]:
    workshop, workspace = manager.workshop, manager.workshop.workspace(target.root)
    if not await trio.Path(target.root).is_dir():
        raise ServiceError("revert_workspace_unavailable", f"the turn's folder is gone: {target.root}")
    await workshop.recorder(manager.project_id, workspace, target).end_watching()  # if a crash came first
    only = Path(os.path.normpath(target.root / request.path)) if request.path else None
    recorder = workshop.recorder(manager.project_id, workspace, undo)
    files = await trio.to_thread.run_sync(lambda: undoing.revert(recorder, target, only, force=request.force))
    if only and not files:
        raise ServiceError("revert_path_not_in_turn", f"that turn did not change {request.path}")
    if only and files[0].code:
        raise ServiceError(files[0].code, f"{files[0].path} was left alone: {files[0].reason}")
    return files


async def _tell_the_turn(manager: RuntimeManager, target: Record, *, forget: bool) -> None:
    """So that history and the model know what is undone now."""
    snapshots, workspace = manager.workshop.snapshots(manager.project_id), manager.workshop.workspace(target.root)
    run_id, paths = await trio.to_thread.run_sync(undoing.undone_paths, snapshots, target)
    if found := await manager.store.read(lambda db: runs.get(db, manager.project_id, run_id)):
        was_forgotten = bool(found.run.undone and found.run.undone.conversation)
        forgotten = (forget or was_forgotten) and (target.id == run_id or bool(paths))
        manager.store.note_undone(run_id, Undone(list(map(workspace.name, paths[:MAX_NOTED_PATHS])), forgotten))


def _result(request: Revert, target: Record, undo: Record, files: list[RevertedFile]) -> Reverted:
    done = [file for file in files if file.action in ("restore", "delete")]
    left_alone = [file for file in files if file.code]
    action: RevertAction = "restore" if done else "left_alone" if left_alone else "already_reverted"
    listed = [*left_alone, *done][:MAX_LISTED_FILES]
    while json_size(listed) > MAX_LISTED_BYTES:
        listed = listed[: len(listed) // 2]
    return Reverted(
        turn_id=target.id,
        path=request.path,
        action=files[0].action if request.path else action,
        bytes_written=sum(file.bytes_written for file in done),
        undo_id=undo.id if done else None,
        files=listed,
        reverted_total=len(done),
        left_alone_total=len(left_alone),
    )
