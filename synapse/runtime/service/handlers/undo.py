"""Undo: choosing the record that a request means, having it reverted, and telling the session of that."""

import trio
from msgspec.structs import replace

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError
from synapse.contract.runs import Undone
from synapse.contract.values import json_size, new_id
from synapse.contract.wire.workspace import Revert, RevertAction, Reverted, RevertedFile
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.placement import Placement
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.store.tables import runs
from synapse.store.tables import sessions as session_table
from synapse.store.tables.undo_index import IndexedRecord, UndoIndex

MAX_LISTED_FILES = 1000
MAX_LISTED_BYTES = 900_000

operations = Operations()


@operations.locator
async def locate(request: Revert, store: Store, workspaces: WorkspacePort, placement: Placement) -> Destination:
    """A request that names only a project is for the session whose record it means."""
    if request.session:
        return Destination(request.session.thread_id, needs_folder=True)
    wanted = await _wanted_record(request, store)
    if indexed := await _in_index(wanted, store, placement):
        return Destination(indexed.thread_id, needs_folder=True)
    if record := await workspaces.call(wanted):
        return Destination(record.thread_id, needs_folder=True)
    if placed := await store.read(lambda db: runs.get(db, request.project, wanted.id_prefix)):
        return Destination(placed.thread_id, needs_folder=True)
    raise _no_record(wanted)


@operations.handler
async def revert(
    request: Revert,
    manager: RuntimeManager,
    session: SessionRuntime,
    store: Store,
    workspaces: WorkspacePort,
    placement: Placement,
) -> Reverted:
    thread_id = session.row.thread_id
    undo_id = new_id()
    # The shield lets the undo finish if its client leaves halfway.
    with session.exclusive("revert_turn_running"), trio.CancelScope(shield=True):
        wanted = replace(await _wanted_record(request, store), thread_id=thread_id)
        indexed = await _in_index(wanted, store, placement)
        if indexed and indexed.node != placement.name:
            message = f"the node {indexed.node} has that turn's record, but no longer its session; nothing was changed"
            raise ServiceError("revert_record_expired", message)
        target = await workspaces.call(wanted) or await _empty_record(request, wanted, store)

        reversion = await workspaces.call(
            port.RevertRecord(request.project, target, undo_id, request.path, request.force)
        )
        await _mark_run(request, target, reversion, store)
        await manager.share_undo_records(thread_id)
        session.forget_conversation()  # its replay tells the model what is undone now
    await store.flush()
    return _result(request, target.id, undo_id, reversion.files)


async def _wanted_record(request: Revert, store: Store) -> port.FindRecord:
    """A run in a worktree is the latest of its own session, but never of the project."""
    if request.session:
        thread_id = request.session.thread_id
        root = None
    else:
        project = await store.project(request.project)
        if project is None:
            raise ServiceError("not_found", "no such project")
        thread_id = None
        root = project.path
    turn_id = request.turn_id
    if request.conversation and not turn_id and not request.redo:  # that is the latest turn, even if it changed no file
        turn_id = await store.read(lambda db: session_table.latest_turn(db, request.project, thread_id))
    return port.FindRecord(request.project, turn_id, thread_id, root, request.redo)


async def _in_index(wanted: port.FindRecord, store: Store, placement: Placement) -> IndexedRecord | None:
    """In a cluster, a record lies on the node that made it, where its session stays for as long as that node runs."""
    if placement.name is None:
        return None
    return await UndoIndex(store, placement.name).find(wanted)


async def _empty_record(request: Revert, wanted: port.FindRecord, store: Store) -> port.UndoRecord:
    """A turn that changed no file has no record, but can still be taken out of the conversation."""
    placed = await store.read(lambda db: runs.get(db, request.project, wanted.id_prefix))
    if placed is None or placed.thread_id != wanted.thread_id or not request.conversation:
        raise _no_record(wanted)
    return port.UndoRecord(placed.run.id, placed.thread_id, placed.run.spec.root)


def _no_record(wanted: port.FindRecord) -> ServiceError:
    if wanted.id_prefix:
        return ServiceError("revert_record_expired", "there is no record of changes by that turn; nothing was changed")
    return ServiceError("not_found", "there is no undo to take back" if wanted.redo else "there is nothing to undo")


async def _mark_run(request: Revert, target: port.UndoRecord, reversion: port.Reversion, store: Store) -> None:
    """Store with the run which of its files stand undone, and whether the model is to forget its turn."""
    placed = await store.read(lambda db: runs.get(db, request.project, reversion.run_id))
    if placed is None:  # the record is that of an applied worktree
        return
    earlier = placed.run.undone
    forget = request.conversation or (earlier is not None and earlier.conversation)
    is_whole_again = target.id != reversion.run_id and not reversion.undone_paths  # after a redo
    store.note_undone(reversion.run_id, Undone(reversion.undone_paths, conversation=forget and not is_whole_again))


def _result(request: Revert, turn_id: str, undo_id: str, files: list[RevertedFile]) -> Reverted:
    reverted = [file for file in files if file.action in ("restore", "delete")]
    left_alone = [file for file in files if file.code]
    listed = [*left_alone, *reverted][:MAX_LISTED_FILES]
    while json_size(listed) > MAX_LISTED_BYTES:
        listed = listed[: len(listed) // 2]

    action: RevertAction = "already_reverted"
    if request.path:
        action = files[0].action
    elif reverted:
        action = "restore"
    elif left_alone:
        action = "left_alone"
    return Reverted(
        turn_id=turn_id,
        path=request.path,
        action=action,
        bytes_written=sum(file.bytes_written for file in reverted),
        undo_id=undo_id if reverted else None,
        files=listed,
        reverted_total=len(reverted),
        left_alone_total=len(left_alone),
    )
