"""A session's life, from creating to deleting it, and the lists of a project's sessions."""

import trio
from msgspec.structs import replace

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.runs import Mode, Run
from synapse.contract.values import clip, clip_bytes, iso, new_id
from synapse.contract.wire import sessions as wire
from synapse.contract.wire.request import SessionRef, next_offset
from synapse.contract.workspace_port import WorkspacePort
from synapse.models.providers import describe
from synapse.runtime.placement import Placement
from synapse.runtime.service.handlers.worktrees import remove_worktree, worktree_of
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.runtime.sessions.specs import strictest
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import SessionRow

MAX_LISTED_TITLE_BYTES = 256  # wire v1 clients drop the connection over a longer one

operations = Operations()


@operations.locator
async def locate_new(request: wire.CreateSession) -> Destination:
    return Destination(request.thread_id or new_id())


@operations.handler
async def create(request: wire.CreateSession, session: SessionRuntime) -> wire.Created:
    is_new = not session.row.listed
    if is_new:
        session.create(request.title)
    return wire.Created(SessionRef(request.project_id, session.row.thread_id), is_new, session.row.title)


@operations.handler
async def open_(request: wire.OpenSession, manager: RuntimeManager, session: SessionRuntime) -> wire.Opened:
    default_mode = await manager.default_mode()
    was_open = session.row.is_open
    if not was_open:
        session.open()
    return wire.Opened(request.session, not was_open, _view(session, default_mode))


@operations.handler
async def get(request: wire.GetSession, manager: RuntimeManager, session: SessionRuntime) -> wire.View:
    session.require_open()
    default_mode = None if session.active else await manager.default_mode()
    return _view(session, default_mode)


@operations.handler
async def close(
    request: wire.CloseSession,
    caller: Principal,
    manager: RuntimeManager,
    session: SessionRuntime,
    workspaces: WorkspacePort,
) -> wire.Closed:
    async with session.folder_locked():
        was_busy = session.busy
        active_id = session.active.id if session.active else None
        if was_busy and not request.cancel_active:
            raise ServiceError("conflict", "the session is busy; close it with `cancel_active`")
        await session.cancel_all("closed", caller.actor)
        await workspaces.call(port.EndSession(session.row.id))
        was_open = session.row.is_open
        if was_open:
            session.mark_closed()
            manager.unload(session)
    return wire.Closed(request.session, was_open, active_id, was_busy)


@operations.handler
async def list_(request: wire.ListSessions, manager: RuntimeManager, store: Store) -> wire.SessionPage:
    return await search(wire.SearchSessions(request.project_id, request.limit, request.offset), manager, store)


@operations.handler
async def search(request: wire.SearchSessions, manager: RuntimeManager, store: Store) -> wire.SessionPage:
    text = request.text.strip()
    rows, total = await store.read(
        lambda db: session_table.search_sessions(db, manager.project_id, text, request.limit, request.offset)
    )
    return wire.SessionPage([_item(row) for row in rows], next_offset(request.offset, len(rows), total), total)


@operations.handler
async def rename(request: wire.RenameSession, session: SessionRuntime) -> wire.Renamed:
    session.require_stored()
    session.rename(request.title)
    return wire.Renamed(request.session, request.title, renamed=True)


@operations.handler
async def delete(
    request: wire.DeleteSession,
    manager: RuntimeManager,
    session: SessionRuntime,
    store: Store,
    workspaces: WorkspacePort,
    placement: Placement,
) -> wire.Deleted:
    with session.exclusive():
        worktree = worktree_of(session, placement) if session.row.worktree else None
        if worktree:
            holds_work = port.WorktreeHoldsWork(manager.project_id, manager.project.path, worktree)
            if await workspaces.call(holds_work):
                raise ServiceError("conflict", "its worktree holds work; apply or discard that with `synapse worktree`")
        with trio.CancelScope(shield=True):
            if worktree:
                await remove_worktree(worktree, manager, session, workspaces, keep_branch=False)
            await workspaces.call(port.EndSession(session.row.id))
            await workspaces.call(port.ForgetRecords(manager.project_id, request.thread))
            manager.unload(session)
            store.delete_session(session.row)
    return wire.Deleted(request.session, session.row.exists)


@operations.locator
async def locate_source(request: wire.ForkSession) -> Destination:
    return Destination(request.source.thread_id)


@operations.handler
async def fork(
    request: wire.ForkSession, manager: RuntimeManager, session: SessionRuntime, store: Store
) -> wire.Forked:
    session.require_stored()
    parent = session.row
    turns = await store.read(lambda db: session_table.turns(db, parent.id, 1, parent.turns))
    count = _turns_to_keep(turns, request.through_turn)
    kept = [run for run in turns[:count] if run.ended_us]
    messages = await store.read(lambda db: session_table.count_messages(db, parent.id, len(kept)))

    child = replace(
        SessionRow.new(parent.project_id, request.thread_id or new_id()),
        title=clip(f"fork of {parent.title}", wire.MAX_TITLE),
        listed=True,
        turns=len(kept),
        forked_from=parent.thread_id,
        bound_alias=parent.bound_alias,
        bound_mode=parent.bound_mode,
        alias=parent.alias,
        model=parent.model,
    )
    await manager.add_fork(session, child, kept)
    ref = SessionRef(child.project_id, child.thread_id)
    return wire.Forked(ref, parent.thread_id, "latest" if count is None else "through_turn", messages)


@operations.handler
async def rebind(request: wire.RebindSession, manager: RuntimeManager, session: SessionRuntime) -> wire.Rebound:
    session.require_open()
    settings = (await manager.settings()).effective
    endpoint = describe(settings, request.model)
    session.bind_model(endpoint)
    return wire.Rebound(request.session, endpoint.alias, _view(session, settings.mode))


@operations.handler
async def goal(request: wire.GetGoal, manager: RuntimeManager) -> None:
    """There are no goals. It takes the manager so that an unknown project is refused."""


def _turns_to_keep(turns: list[Run], through_turn: str | None) -> int | None:
    """`through_turn` is a turn's id or a count. None means all, which wire v1 also takes anything else to mean."""
    for run in turns:
        if run.id == through_turn:
            return run.number
    if through_turn and through_turn.isascii() and through_turn.isdigit():
        return int(through_turn)
    return None


def _view(session: SessionRuntime, default_mode: Mode | None) -> wire.View:
    row = session.row
    mode = None
    if session.active:
        mode = session.active.spec.mode
    elif default_mode:
        mode = strictest(default_mode, row.bound_mode)
    return wire.View(
        project_id=row.project_id,
        thread_id=row.thread_id,
        status=_status(session),
        active_turn_id=session.active.id if session.active else None,
        queued_turn_ids=[run.id for run in session.queued],
        latest_sequence=session.log.appended,
        usage=row.usage,
        last_error=row.last_error,
        last_activity_at=iso(row.updated_us),
        active_model=row.alias,
        model=row.model,
        context_tokens=row.context_tokens,
        context_size=row.context_size,
        mode=mode,
    )


def _status(session: SessionRuntime) -> wire.ViewStatus:
    if session.active:
        if session.active.status == "waiting":
            return "waiting_approval"
        return "cancelling" if session.conversation.turn.cancel_requested else "running"
    if session.busy:
        return "queued"
    match session.row.last_status:
        case "cancelled":
            return "cancelled"
        case "failed" | "interrupted":
            return "failed"
    return "idle"


def _item(row: SessionRow) -> wire.Item:
    return wire.Item(
        thread_id=row.thread_id,
        title=clip_bytes(row.title, MAX_LISTED_TITLE_BYTES),
        model=row.model,
        active_model=row.alias,
        created_at=iso(row.created_us),
        updated_at=iso(row.updated_us),
        summary=None,
        forked_from_thread_id=row.forked_from,
        turns=row.turns,
        usage=row.usage,
        context_tokens=row.context_tokens,
        context_size=row.context_size,
        worktree=row.worktree,
    )
