"""Turns each slot of each schedule into exactly one run, or into a record of why there is none.

A slot is one time at which a schedule falls due. Its run gets a new session, whose id is derived from the schedule and
the time. Session ids are unique, so neither a crash nor a change of the cluster's leader can start a slot twice.
"""

import hashlib
from collections import deque
from collections.abc import Iterator

import trio
from msgspec.structs import replace

from synapse.contract.cron import times_after
from synapse.contract.errors import ServiceError, StoreError
from synapse.contract.health import Health
from synapse.contract.ports import AgentRuntimeService
from synapse.contract.values import clip, now_us
from synapse.contract.wire.runs import StartRun
from synapse.contract.wire.unattended import Slot
from synapse.runtime.placement import Placement
from synapse.store.tables.schedules import Definition, ScheduleRow, ScheduleTable

GRACE_S = 120  # a slot that is no later than this runs, whatever lateness its schedule allows
MAX_SLEEP_S = 30  # the wall clock can jump, and it goes on while a laptop sleeps
MAX_MISSED_RECORDS = 100  # of one schedule's slots that passed while no daemon ran
MAX_DETAIL_CHARACTERS = 500
PUT_OFF_S = 1  # the pause before a slot that found no node is tried again


class ScheduleRunner:
    """The scheduler's job that fires the schedules: it alternates `fire_due` and `wait`. Only a leader fires any."""

    def __init__(self, table: ScheduleTable, placement: Placement) -> None:
        self.table = table
        self._placement = placement
        self._changed = trio.Event()
        self._refusals: dict[str, str] = {}  # by schedule id, why its latest slot could not start
        self._has_put_off = False

    def note_change(self, row: ScheduleRow) -> None:
        """Take note that a request has added, changed or removed the schedule."""
        self._refusals.pop(row.id, None)
        self._changed.set()

    def health(self) -> Iterator[Health]:
        for schedule_id, refusal in self._refusals.items():
            yield Health(f"schedule {schedule_id[:8]}", "degraded", refusal, "Its next slot tries again.")

    async def wait(self) -> None:
        """Return when a slot is due, or when a schedule has changed."""
        if self._has_put_off:  # that slot is still due, so without a pause the job would spin
            await trio.sleep(PUT_OFF_S)
        while not self._changed.is_set():
            sleep_s = await self._seconds_to_sleep()
            if sleep_s <= 0:
                return
            with trio.move_on_after(sleep_s + 0.001):  # it wakes just after the slot's time, never just before
                await self._changed.wait()

    async def _seconds_to_sleep(self) -> float:
        if not self._placement.leads:
            return MAX_SLEEP_S
        earliest_us = await self.table.earliest_us()
        if earliest_us is None:
            return MAX_SLEEP_S
        return min((earliest_us - now_us()) / 1e6, MAX_SLEEP_S)

    async def fire_due(self, service: AgentRuntimeService) -> None:
        self._changed = trio.Event()
        self._has_put_off = False
        if self._placement.leads:
            now = now_us()
            for row in await self.table.due(now):
                await self._catch_up(service, row, now)
        self._refusals = await self.table.refusals()

    async def _catch_up(self, service: AgentRuntimeService, row: ScheduleRow, now: int) -> None:
        """Fire the latest of the slots that have passed, record them all, and move the schedule to its next."""
        assert row.next_us is not None
        definition = row.definition
        *earlier_times, latest_time = await trio.to_thread.run_sync(_passed_times, definition, row.next_us, now)

        slots = []
        for at_us in earlier_times:
            slot = await self._already_started(row, at_us)
            slots.append(slot or Slot(at_us // 1000, "missed"))

        latest = await self._already_started(row, latest_time)
        if latest is None:
            latest = await self._fire(service, row, latest_time, now)
        if latest is None:
            self._has_put_off = True
            return

        for slot in (*slots, latest):
            self.table.record(row, slot)
        next_us = next(times_after(definition.cron, definition.zone, now), None)
        self.table.move(row, next_us)

    async def _already_started(self, row: ScheduleRow, at_us: int) -> Slot | None:
        """Find a slot's run. It may exist because a daemon died between starting it and recording that."""
        run_id = await self.table.run_in(row, _thread_id(row, at_us))
        return Slot(at_us // 1000, "started", run_id) if run_id else None

    async def _fire(self, service: AgentRuntimeService, row: ScheduleRow, at_us: int, now: int) -> Slot | None:
        """Start the slot's run if it may start. Give None while it needs a worktree and no node reaches its project."""
        at_ms = at_us // 1000
        allowed_lateness_s = max(row.definition.late_s, GRACE_S)
        if now - at_us > allowed_lateness_s * 10**6:
            return Slot(at_ms, "missed")
        if await self.table.has_unfinished_run(row):
            return Slot(at_ms, "overlapped")

        # An earlier leader's request for this slot may still be on its way. The command id makes the two one.
        request = replace(run_of(row, at_us), command_id=_thread_id(row, at_us))
        try:
            caller = service.on_behalf_of(row.definition.credential_id)
            started = await service.call(caller, request)
        except ServiceError as error:
            if isinstance(error, StoreError) or error.code == "closed":
                raise  # the trouble is the daemon's and not the schedule's, so the slot stays due
            if error.code == "no_node":
                return None
            return Slot(at_ms, "refused", detail=clip(str(error), MAX_DETAIL_CHARACTERS))
        return Slot(at_ms, "started", started.run_id)


def run_of(row: ScheduleRow, at_us: int) -> StartRun:
    """Give the request that starts the schedule's run for that time."""
    return replace(row.definition.run, thread_id=_thread_id(row, at_us))


def _thread_id(row: ScheduleRow, at_us: int) -> str:
    return hashlib.sha256(f"{row.id} {at_us}".encode()).hexdigest()[:32]


def _passed_times(definition: Definition, first_us: int, now: int) -> list[int]:
    """Give the last slots' times from `first_us` to `now`, and at least one. After a long downtime this is slow."""
    passed: deque[int] = deque(maxlen=MAX_MISSED_RECORDS)
    for at_us in times_after(definition.cron, definition.zone, first_us - 1):
        if at_us > now:
            break
        passed.append(at_us)
    return list(passed) or [first_us]
