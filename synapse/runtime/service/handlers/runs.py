from typing import cast

from msgspec.structs import asdict, replace

from synapse.contract.errors import ServiceError
from synapse.contract.timeline import project_timeline
from synapse.contract.values import json_size, new_id, one_line
from synapse.contract.wire import runs as wire
from synapse.contract.wire.request import Permission, SessionRef
from synapse.contract.wire.turns import CallerVariable, RunOptions, Submitted, SubmitTurn
from synapse.runtime.placement import Placement
from synapse.runtime.service.handlers import turns
from synapse.runtime.service.operations import Call, Operations
from synapse.store.store import Reader, Store
from synapse.store.tables import runs
from synapse.store.tables.runs import PlacedRun

CONTINUE = "Your last turn was stopped before it was finished. Check where things stand, and go on."
MAX_INBOX_BYTES = 900_000
MAX_INBOX_ITEMS = 100

operations = Operations()


@operations.handler
async def list_(call: Call, request: wire.ListRuns) -> wire.RunPage:
    project_id = request.project or call.caller.project_scope
    found = await call.store.read(
        lambda db: runs.page(db, project_id, request.status, request.id_prefix, request.cursor, request.limit + 1)
    )
    page = found[: request.limit]
    cursor = page[-1].cursor if len(found) > len(page) else None
    detailed = request.detailed and call.caller.holds(Permission.SESSION_READ)
    return wire.RunPage([_describe(call, each, detailed=detailed) for each in page], cursor)


@operations.handler
async def get(call: Call, request: wire.GetRun) -> wire.RunInfo:
    return _describe(call, await find_run(call.store, request.project_id, request.run_id), detailed=False)


@operations.handler
async def timeline(call: Call, request: wire.ListRunEvents) -> wire.Timeline:
    if found := await call.store.read_stored(lambda db: project_timeline(runs.Timelines(db), request)):
        return found
    raise ServiceError("run_not_found", "no such run")


@operations.handler
async def start(call: Call, request: wire.StartRun) -> wire.Started:
    options = {name: getattr(request, name) for name in RunOptions.__struct_fields__}
    options["title"] = request.title or one_line(request.prompt.lstrip(), 80)
    session = SessionRef(request.project_id, request.thread_id or new_id())
    turn = await turns.submit(call, SubmitTurn(session, request.prompt, queue=True, **options))
    return wire.Started(session, turn.turn_id, "queued" if turn.queued else "running", turn.cursor)


@operations.handler
async def cancel(call: Call, request: wire.CancelRun) -> wire.RunInfo:
    found = await find_run(call.store, request.project_id, request.run_id)
    session = await call.session(SessionRef(found.project_id, found.thread_id))
    if live := next((run for run in (session.active, *session.queue) if run and run.id == found.run.id), None):
        session.cancel(live.id, "user", call.caller.actor)
    return _describe(call, replace(found, run=live or found.run), detailed=False)


@operations.handler
async def continue_(call: Call, request: wire.ContinueRun) -> Submitted:
    found = await find_run(call.store, request.project_id, request.run_id)
    run, plan, ref = found.run, found.run.spec, SessionRef(found.project_id, found.thread_id)
    if run.parent_id or not run.ended_us:
        raise ServiceError("conflict", "the run has not ended, or is a sub-agent's")
    await turns.check_plan(call, found.project_id, plan)
    queued = None if run.started_us else await call.store.read(lambda db: runs.queued_prompt(db, run.id))
    again = SubmitTurn(
        ref,
        queued.text if queued else CONTINUE,
        attachment_refs=[image.attachment_id for image in queued.images] if queued else [],
        model=plan.endpoint.alias,
        mode=plan.mode,
        effort=plan.endpoint.effort,
        network=plan.network,
        env=cast(dict[CallerVariable, str], plan.env),
        setup=plan.setup if queued or run.reason == "setup_failed" else None,
        until=plan.until,
        attempts=plan.attempts,
        **{name: limit for name, limit in asdict(plan.budget).items() if name != "daily_cost"},
    )
    return await turns.submit(call, again)


@operations.handler
async def inbox(call: Call, request: wire.ListInbox) -> wire.Inbox:
    def read(db: Reader) -> wire.Inbox:
        items: list[wire.InboxItem] = []
        size, waiting = 0, runs.page(db, call.caller.project_scope, "waiting", "", request.cursor, MAX_INBOX_ITEMS + 1)
        for each in waiting:
            asked = runs.question(db, each.run.id)
            item = wire.InboxItem(_describe(call, each, detailed=True), asked.question, asked.actions)
            if ((size := size + json_size(item)) > MAX_INBOX_BYTES and items) or len(items) == MAX_INBOX_ITEMS:
                return wire.Inbox(items, waiting[len(items) - 1].cursor)
            items.append(item)
        return wire.Inbox(items, None)

    return await call.store.read(read)


async def find_run(store: Store, project_id: str, run_id: str) -> PlacedRun:
    if found := await store.read(lambda db: runs.get(db, project_id, run_id)):
        return found
    raise ServiceError("run_not_found", "no such run")


def _describe(call: Call, placed: PlacedRun, *, detailed: bool) -> wire.RunInfo:
    run, ref = placed.run, SessionRef(placed.project_id, placed.thread_id)
    detail = wire.RunDetail(ref, placed.title, placed.workspace_path, run.spec.endpoint.alias, run.first_sequence - 1)
    is_stranded = not run.ended_us and call.get(Placement).is_out_of_reach(placed.project_id)
    return wire.RunInfo(
        run_id=run.id,
        project_id=placed.project_id,
        parent_run_id=run.parent_id,
        status=run.status,
        reason="no_node" if is_stranded else run.reason,
        mode=run.spec.mode,
        actor_type=run.actor,
        created_at_ms=run.created_us // 1000,
        started_at_ms=run.started_us and run.started_us // 1000,
        ended_at_ms=run.ended_us and run.ended_us // 1000,
        usage=run.usage,
        detail=detail if detailed else None,
    )
