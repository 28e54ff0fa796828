"""Runs as programs see them: by their own id, without a session in mind."""

from typing import cast

from msgspec.structs import replace

from synapse.contract.errors import ServiceError
from synapse.contract.events import TurnQueued
from synapse.contract.ports import Principal
from synapse.contract.timeline import project_timeline
from synapse.contract.values import json_size, new_id, one_line
from synapse.contract.wire import runs as wire
from synapse.contract.wire.request import Permission, SessionRef
from synapse.contract.wire.turns import CallerVariable, RunOptions, Submitted, SubmitTurn
from synapse.runtime.placement import Placement
from synapse.runtime.service.handlers import turns
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Reader, Store
from synapse.store.tables import runs
from synapse.store.tables.runs import PlacedRun

CONTINUE = "Your last turn was stopped before it was finished. Check where things stand, and go on."
TITLE_CHARS = 80  # of a prompt that stands in for a title
MAX_INBOX_BYTES = 900_000
MAX_INBOX_ITEMS = 100

operations = Operations()


@operations.handler
async def list_(request: wire.ListRuns, caller: Principal, store: Store, placement: Placement) -> wire.RunPage:
    project_id = request.project or caller.project_scope
    found = await store.read(
        lambda db: runs.page(db, project_id, request.status, request.id_prefix, request.cursor, request.limit + 1)
    )
    page = found[: request.limit]
    cursor = page[-1].cursor if len(found) > len(page) else None
    detailed = request.detailed and caller.holds(Permission.SESSION_READ)
    return wire.RunPage([_describe(each, placement, detailed=detailed) for each in page], cursor)


@operations.handler
async def get(request: wire.GetRun, store: Store, placement: Placement) -> wire.RunInfo:
    return _describe(await find_run(store, request.project_id, request.run_id), placement, detailed=False)


@operations.handler
async def timeline(request: wire.ListRunEvents, store: Store) -> wire.Timeline:
    found = await store.read_stored(lambda db: project_timeline(runs.Timelines(db), request))
    if found is None:
        raise ServiceError("run_not_found", "no such run")
    return found


@operations.locator
async def locate_start(request: wire.StartRun) -> Destination:
    return Destination(request.thread_id or new_id(), needs_folder=request.worktree)


@operations.handler
async def start(
    request: wire.StartRun, caller: Principal, manager: RuntimeManager, session: SessionRuntime, store: Store
) -> wire.Started:
    options = {name: getattr(request, name) for name in RunOptions.__struct_fields__}
    options["title"] = request.title or one_line(request.prompt.lstrip(), TITLE_CHARS)
    ref = SessionRef(request.project_id, session.row.thread_id)
    turn = await turns.submit(SubmitTurn(ref, request.prompt, queue=True, **options), caller, manager, session, store)
    return wire.Started(ref, turn.turn_id, "queued" if turn.queued else "running", turn.cursor)


@operations.locator
async def locate_run(request: wire.CancelRun | wire.ContinueRun, store: Store) -> Destination:
    placed = await find_run(store, request.project_id, request.run_id)
    return Destination(placed.thread_id)


@operations.handler
async def cancel(
    request: wire.CancelRun, caller: Principal, session: SessionRuntime, store: Store, placement: Placement
) -> wire.RunInfo:
    placed = await find_run(store, request.project_id, request.run_id)
    for run in session.unfinished:
        if run.id == request.run_id:
            session.cancel(run.id, "user", caller.actor)
            placed = replace(placed, run=run)  # which is ahead of the store
    return _describe(placed, placement, detailed=False)


@operations.handler
async def continue_(
    request: wire.ContinueRun, caller: Principal, manager: RuntimeManager, session: SessionRuntime, store: Store
) -> Submitted:
    run = (await find_run(store, request.project_id, request.run_id)).run
    spec = run.spec
    if run.parent_id or not run.ended_us:
        raise ServiceError("conflict", "the run has not ended, or is a sub-agent's")
    await turns.check_could_ask_for(spec, caller, manager)

    if run.started_us:
        prompt = TurnQueued(CONTINUE)
    else:  # the model has never seen its prompt
        prompt = await store.read(lambda db: runs.queued_prompt(db, run.id))
    needs_setup = not run.started_us or run.reason == "setup_failed"
    again = SubmitTurn(
        SessionRef(request.project_id, session.row.thread_id),
        prompt.text,
        attachment_refs=[image.attachment_id for image in prompt.images],
        model=spec.endpoint.alias,
        mode=spec.mode,
        effort=spec.endpoint.effort,
        network=spec.network,
        env=cast(dict[CallerVariable, str], spec.env),
        setup=spec.setup if needs_setup else None,
        until=spec.until,
        attempts=spec.attempts,
        max_cost=spec.budget.max_cost,
        max_tokens=spec.budget.max_tokens,
        max_steps=spec.budget.max_steps,
        timeout_s=spec.budget.timeout_s,
    )
    return await turns.submit(again, caller, manager, session, store)


@operations.handler
async def inbox(request: wire.ListInbox, caller: Principal, store: Store, placement: Placement) -> wire.Inbox:
    def read(db: Reader) -> wire.Inbox:
        waiting = runs.page(db, caller.project_scope, "waiting", "", request.cursor, MAX_INBOX_ITEMS + 1)
        items: list[wire.InboxItem] = []
        size = 0
        for placed in waiting[:MAX_INBOX_ITEMS]:
            asked = runs.question(db, placed.run.id)
            item = wire.InboxItem(_describe(placed, placement, detailed=True), asked.question, asked.actions)
            size += json_size(item)
            if items and size > MAX_INBOX_BYTES:
                break
            items.append(item)
        cursor = waiting[len(items) - 1].cursor if len(items) < len(waiting) else None
        return wire.Inbox(items, cursor)

    return await store.read(read)


async def find_run(store: Store, project_id: str, run_id: str) -> PlacedRun:
    placed = await store.read(lambda db: runs.get(db, project_id, run_id))
    if placed is None:
        raise ServiceError("run_not_found", "no such run")
    return placed


def _describe(placed: PlacedRun, placement: Placement, *, detailed: bool) -> wire.RunInfo:
    run = placed.run
    is_stranded = not run.ended_us and placement.is_out_of_reach(placed.project_id)
    return wire.RunInfo(
        run_id=run.id,
        project_id=placed.project_id,
        parent_run_id=run.parent_id,
        status=run.status,
        reason="no_node" if is_stranded else run.reason,
        mode=run.spec.mode,
        actor_type=run.actor,
        created_at_ms=run.created_us // 1000,
        started_at_ms=run.started_us // 1000 if run.started_us else None,
        ended_at_ms=run.ended_us // 1000 if run.ended_us else None,
        usage=run.usage,
        detail=_detail(placed) if detailed else None,
    )


def _detail(placed: PlacedRun) -> wire.RunDetail:
    run = placed.run
    ref = SessionRef(placed.project_id, placed.thread_id)
    return wire.RunDetail(ref, placed.title, placed.workspace_path, run.spec.endpoint.alias, run.first_sequence - 1)
