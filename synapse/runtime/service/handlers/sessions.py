from synapse.contract.errors import ServiceError
from synapse.contract.runs import Run
from synapse.contract.values import clip, clip_bytes, iso, new_id
from synapse.contract.wire import sessions as wire
from synapse.contract.wire.request import SessionRef, next_offset
from synapse.models.providers import describe
from synapse.runtime.service.handlers.worktrees import remove_worktree
from synapse.runtime.service.operations import Call, Operations
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import SessionRow
from synapse.workspace.changes import worktrees

MAX_LISTED_TITLE_BYTES = 256  # wire v1 clients drop the connection over a longer one

operations = Operations()


@operations.handler
async def create(call: Call, request: wire.CreateSession) -> wire.Created:
    ref = SessionRef(request.project_id, request.thread_id or new_id())
    session = await call.session(ref)
    if created := not session.row.listed:
        session.touch()
        session.row.listed, session.row.title = True, request.title or session.row.title
    return wire.Created(ref, created, session.row.title)


@operations.handler
async def open_(call: Call, request: wire.OpenSession) -> wire.Opened:
    session = await call.session(request.session)
    if created := not session.row.is_open:
        session.log.save_row()
        session.row.is_open = True
    return wire.Opened(request.session, created, session.view())


@operations.handler
async def get(call: Call, request: wire.GetSession) -> wire.View:
    return (await call.open_session(request.session)).view()


@operations.handler
async def close(call: Call, request: wire.CloseSession) -> wire.Closed:
    manager = await call.router.manager(request.project)
    session = await manager.session(request.thread)
    was_busy, active = session.busy, session.active
    if was_busy and not request.cancel_active:
        raise ServiceError("conflict", "the session is busy; close it with `cancel_active`")
    await session.cancel_all("closed", call.caller.actor)
    with session.held():
        await session.commands.end()
    if closed := session.row.is_open:
        session.log.save_row()
        session.row.is_open = False
        manager.unload(session)
    return wire.Closed(request.session, closed, active.id if active else None, was_busy)


@operations.handler
async def list_(call: Call, request: wire.ListSessions) -> wire.SessionPage:
    return await search(call, wire.SearchSessions(request.project_id, request.limit, request.offset))


@operations.handler
async def search(call: Call, request: wire.SearchSessions) -> wire.SessionPage:
    project_id = (await call.router.manager(request.project_id)).project_id
    rows, total = await call.store.read(
        lambda db: session_table.search_sessions(db, project_id, request.text.strip(), request.limit, request.offset)
    )
    return wire.SessionPage(list(map(_item, rows)), next_offset(request.offset, len(rows), total), total)


@operations.handler
async def rename(call: Call, request: wire.RenameSession) -> wire.Renamed:
    session = await (await call.router.manager(request.project)).stored_session(request.thread)
    session.touch()
    session.row.title = request.title
    return wire.Renamed(request.session, request.title, renamed=True)


@operations.handler
async def delete(call: Call, request: wire.DeleteSession) -> wire.Deleted:
    manager = await call.router.manager(request.project)
    session = await manager.session(request.thread)
    with session.held():
        if worktree := session.row.worktree:
            manager.require_reach(session.row)
            if await worktrees.holds_work(manager.root, worktree, manager.workshop.snapshots(manager.project_id)):
                raise ServiceError("conflict", "its worktree holds work; apply or discard that with `synapse worktree`")
            await remove_worktree(manager, session, keep_branch=False)
        await session.commands.end()
        await manager.workshop.forget(manager.project_id, request.thread)
    manager.unload(session)
    call.store.delete_session(session.row)
    return wire.Deleted(request.session, session.row.exists)


@operations.handler
async def fork(call: Call, request: wire.ForkSession) -> wire.Forked:
    manager = await call.router.manager(request.project)
    parent = (await manager.stored_session(request.thread)).row
    turns = await call.store.read(lambda db: session_table.turns(db, parent.id, 1, parent.turns))
    count = _boundary(turns, request.through_turn)
    kept = [run for run in turns[:count] if run.ended_us]
    messages = await call.store.read(lambda db: session_table.count_messages(db, parent.id, len(kept)))

    child = SessionRow.new(parent.project_id, request.thread_id or new_id())
    child.title, child.listed, child.turns = clip(f"fork of {parent.title}", wire.MAX_TITLE), True, len(kept)
    child.forked_from, child.bound_alias = parent.thread_id, parent.bound_alias
    child.alias, child.model, child.bound_mode = parent.alias, parent.model, parent.bound_mode
    await manager.add_fork(parent, child, kept)
    ref = SessionRef(child.project_id, child.thread_id)
    return wire.Forked(ref, parent.thread_id, "latest" if count is None else "through_turn", messages)


@operations.handler
async def rebind(call: Call, request: wire.RebindSession) -> wire.Rebound:
    manager = await call.router.manager(request.project)
    session = await manager.open_session(request.thread)
    endpoint = describe(manager.settings().effective, request.model)
    session.touch()
    session.row.bound_alias = session.row.alias = endpoint.alias
    session.row.model = endpoint.model
    return wire.Rebound(request.session, endpoint.alias, session.view())


@operations.handler
async def goal(call: Call, request: wire.GetGoal) -> None:
    await call.router.manager(request.project)


def _boundary(turns: list[Run], through_turn: str | None) -> int | None:
    """How many turns a fork keeps, or None for all, which wire v1 also gives for a value it cannot read."""
    if by_id := [run.number for run in turns if run.id == through_turn]:
        return by_id[0]
    return int(through_turn) if through_turn and through_turn.isascii() and through_turn.isdigit() else None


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
