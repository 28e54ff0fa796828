"""Adding, listing, pausing, starting and removing schedules."""

from itertools import islice

from msgspec.structs import replace

from synapse.contract import workspace_port as port
from synapse.contract.cron import times_after
from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.runs import RunSpec
from synapse.contract.values import new_id, now_us, one_line
from synapse.contract.wire import unattended as wire
from synapse.contract.wire.runs import StartRun
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.automation.schedules import ScheduleRunner, run_of
from synapse.runtime.service.handlers import runs
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.store.tables.rows import SessionRow
from synapse.store.tables.schedules import Definition, ScheduleRow, ScheduleTable

MAX_SCHEDULES = 10_000
CRON_FIELDS = 5
SHOWN_SLOTS = 10
SHOWN_TIMES = 3
DEFAULT_TIMEOUT_S = 3600
DEFAULT_STEPS = 200
DEFAULT_COST = 5  # in US dollars

operations = Operations()


@operations.locator
async def locate_folder(request: wire.AddSchedule) -> Destination:
    return Destination(needs_folder=True)


@operations.handler
async def add(
    request: wire.AddSchedule,
    caller: Principal,
    manager: RuntimeManager,
    runner: ScheduleRunner,
    workspaces: WorkspacePort,
) -> wire.Schedule:
    run = request.run
    caller.check_options(run)
    first_us = _first_time(request.cron, request.zone)
    if await runner.table.count() >= MAX_SCHEDULES:
        raise ServiceError("conflict", f"there are {MAX_SCHEDULES:,} schedules; remove some")

    # A run that could not start is refused now, not at night.
    spec = await manager.make_spec(SessionRow.new(run.project_id, ""), run, caller.loosest_mode)
    if run.worktree:
        [folder] = await workspaces.call(port.IdentifyFolders([manager.project.path]))
        if not folder.is_in_git:
            raise ServiceError("invalid_request", "a worktree needs a git repository")

    maker_id = caller.credential.id if caller.credential else None
    definition = Definition(request.cron, request.zone, request.late_s, _with_limits(run, spec), maker_id)
    row = ScheduleRow(new_id(), run.project_id, now_us(), first_us, definition)
    runner.table.add(row)
    runner.note_change(row)
    return _describe(row, [])


@operations.handler
async def list_(request: wire.ListSchedules, caller: Principal, runner: ScheduleRunner) -> wire.Schedules:
    rows = await runner.table.page(request.project or caller.project_scope, request.limit + 1, request.offset)
    page = [_describe(row, await runner.table.slots(row, SHOWN_SLOTS)) for row in rows[: request.limit]]
    return wire.Schedules(page, request.offset + len(page) if len(rows) > len(page) else None)


@operations.handler
async def pause(request: wire.PauseSchedule, caller: Principal, runner: ScheduleRunner) -> wire.Schedule:
    row = await _find(runner.table, request.project_id, request.schedule_id)
    if request.paused:
        runner.table.move(row, None)
    else:
        _check_could_start(caller, row)
        upcoming = times_after(row.definition.cron, row.definition.zone, now_us())
        runner.table.move(row, row.next_us or next(upcoming, None))
    runner.note_change(row)
    return _describe(row, await runner.table.slots(row, SHOWN_SLOTS))


@operations.locator
async def locate_new_run(request: wire.RunSchedule, runner: ScheduleRunner) -> Destination:
    row = await _find(runner.table, request.project_id, request.schedule_id)
    return await runs.locate_start(run_of(row, now_us()))


@operations.handler
async def run_now(
    request: wire.RunSchedule,
    caller: Principal,
    manager: RuntimeManager,
    session: SessionRuntime,
    runner: ScheduleRunner,
    store: Store,
) -> wire.Slot:
    row = await _find(runner.table, request.project_id, request.schedule_id)
    _check_could_start(caller, row)
    started = await runs.start(row.definition.run, caller, manager, session, store)
    slot = wire.Slot(now_us() // 1000, "manual", started.run_id)
    runner.table.record(row, slot)
    return slot


@operations.handler
async def remove(request: wire.RemoveSchedule, runner: ScheduleRunner) -> wire.Schedule:
    row = await _find(runner.table, request.project_id, request.schedule_id)
    runner.table.remove(row)
    runner.note_change(row)
    return _describe(row, [])


def _first_time(cron: str, zone: str) -> int:
    if len(cron.split()) > CRON_FIELDS:
        raise ServiceError("invalid_request", "a cron expression has five fields, from minute to weekday")
    first_us = next(times_after(cron, zone, now_us()), None)
    if first_us is None:
        raise ServiceError("invalid_request", f"{cron!r} never falls due")
    return first_us


def _with_limits(run: StartRun, spec: RunSpec) -> StartRun:
    """Nobody watches a schedule's run, so it gets a timeout and a budget if it has none."""
    run = replace(run, timeout_s=run.timeout_s or DEFAULT_TIMEOUT_S, command_id="")
    if run.max_cost or run.max_tokens or run.max_steps:
        return run
    return replace(run, max_steps=DEFAULT_STEPS, max_cost=DEFAULT_COST if spec.endpoint.prices else None)


def _check_could_start(caller: Principal, row: ScheduleRow) -> None:
    run = row.definition.run
    caller.check_options(run)
    if not all(caller.holds(permission) for permission in run.permissions):
        raise ServiceError("permission_denied", "this caller could not start that run itself")


async def _find(table: ScheduleTable, project_id: str, schedule_id: str) -> ScheduleRow:
    row = await table.find(project_id, schedule_id)
    if row is None:
        raise ServiceError("not_found", "no such schedule")
    return row


def _describe(row: ScheduleRow, slots: list[wire.Slot]) -> wire.Schedule:
    definition = row.definition
    title = definition.run.title or one_line(definition.run.prompt, runs.TITLE_CHARS)
    is_paused = row.next_us is None
    next_ms = []
    if row.next_us is not None:
        upcoming = times_after(definition.cron, definition.zone, row.next_us - 1)
        next_ms = [time_us // 1000 for time_us in islice(upcoming, SHOWN_TIMES)]
    return wire.Schedule(
        row.id, row.project_id, definition.cron, definition.zone, definition.late_s, is_paused, title, next_ms, slots
    )
