from itertools import islice

from msgspec.structs import replace

from synapse.contract.cron import times_after
from synapse.contract.errors import ServiceError
from synapse.contract.values import new_id, now_us, one_line
from synapse.contract.wire import unattended as wire
from synapse.runtime.automation.schedules import ScheduleRunner, run_of
from synapse.runtime.service.handlers import runs
from synapse.runtime.service.operations import Call, Operations
from synapse.store.tables.rows import SessionRow
from synapse.store.tables.schedules import Definition, ScheduleRow
from synapse.workspace.git import enclosing_checkout

MAX_SCHEDULES = 10_000
SHOWN_SLOTS = 10
DEFAULT_TIMEOUT_S, DEFAULT_STEPS, DEFAULT_COST = 3600, 200, 5

operations = Operations()


@operations.handler
async def add(call: Call, request: wire.AddSchedule) -> wire.Schedule:
    timetable, run, credential = call.get(ScheduleRunner), request.run, call.caller.credential
    call.caller.check_options(run)
    if len(request.cron.split()) > 5:
        raise ServiceError("invalid_request", "a cron expression has five fields, from minute to weekday")
    if not (first := next(times_after(request.cron, request.zone, now_us()), None)):
        raise ServiceError("invalid_request", f"{request.cron!r} never falls due")
    if await timetable.table.count() >= MAX_SCHEDULES:
        raise ServiceError("conflict", f"there are {MAX_SCHEDULES:,} schedules; remove some")
    manager = await call.router.manager(run.project_id)
    manager.go_to_its_folder()
    plan = manager.plan(SessionRow.new(run.project_id, ""), run, call.caller.loosest_mode)  # refuse now, not at night
    if run.worktree and not enclosing_checkout(manager.root):
        raise ServiceError("invalid_request", "a worktree needs a git repository")
    run = replace(run, timeout_s=run.timeout_s or DEFAULT_TIMEOUT_S, command_id="")
    if not (run.max_cost or run.max_tokens or run.max_steps):
        run = replace(run, max_steps=DEFAULT_STEPS, max_cost=DEFAULT_COST if plan.endpoint.prices else None)
    definition = Definition(request.cron, request.zone, request.late_s, run, credential.id if credential else None)
    timetable.table.add(row := ScheduleRow(new_id(), run.project_id, now_us(), first, definition))
    timetable.note_change(row)
    return _describe(row, [])


@operations.handler
async def list_(call: Call, request: wire.ListSchedules) -> wire.Schedules:
    table = call.get(ScheduleRunner).table
    rows = await table.page(request.project or call.caller.project_scope, request.limit + 1, request.offset)
    found = [_describe(row, await table.slots(row, SHOWN_SLOTS)) for row in rows[: request.limit]]
    return wire.Schedules(found, request.offset + len(found) if len(rows) > len(found) else None)


@operations.handler
async def pause(call: Call, request: wire.PauseSchedule) -> wire.Schedule:
    timetable, row = call.get(ScheduleRunner), await _find(call, request.project_id, request.schedule_id)
    if not request.paused:
        _check_could_start(call, row)
    upcoming = row.next_us or next(times_after(row.definition.cron, row.definition.zone, now_us()), None)
    timetable.table.move(row, None if request.paused else upcoming)
    timetable.note_change(row)
    return _describe(row, await timetable.table.slots(row, SHOWN_SLOTS))


@operations.handler
async def run_now(call: Call, request: wire.RunSchedule) -> wire.Slot:
    row, now = await _find(call, request.project_id, request.schedule_id), now_us()
    _check_could_start(call, row)
    started = await runs.start(call, run_of(row, now))
    call.get(ScheduleRunner).table.record(row, slot := wire.Slot(now // 1000, "manual", started.run_id))
    return slot


@operations.handler
async def remove(call: Call, request: wire.RemoveSchedule) -> wire.Schedule:
    row = await _find(call, request.project_id, request.schedule_id)
    call.get(ScheduleRunner).table.remove(row)
    call.get(ScheduleRunner).note_change(row)
    return _describe(row, [])


def _check_could_start(call: Call, row: ScheduleRow) -> None:
    call.caller.check_options(row.definition.run)
    if not all(map(call.caller.holds, row.definition.run.permissions)):
        raise ServiceError("permission_denied", "this caller could not start that run itself")


async def _find(call: Call, project_id: str, schedule_id: str) -> ScheduleRow:
    if row := await call.get(ScheduleRunner).table.find(project_id, schedule_id):
        return row
    raise ServiceError("not_found", "no such schedule")


def _describe(row: ScheduleRow, slots: list[wire.Slot]) -> wire.Schedule:
    given = row.definition
    upcoming = islice(times_after(given.cron, given.zone, row.next_us - 1), 3) if row.next_us else ()
    title, next_ms = given.run.title or one_line(given.run.prompt, 80), [each // 1000 for each in upcoming]
    return wire.Schedule(
        row.id, row.project_id, given.cron, given.zone, given.late_s, not row.next_us, title, next_ms, slots
    )
