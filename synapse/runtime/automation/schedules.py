"""Turning each slot of each schedule into exactly one Run, or a record of why there is none."""

import hashlib
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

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
from synapse.store.tables.schedules import SCHEDULES, ScheduleRow, ScheduleTable

GRACE_S = 120  # this late is not late at all
MAX_SLEEP_S = 30  # the wall clock can jump, and goes on while a laptop sleeps
MAX_MISSED_RECORDS = 100
PUT_OFF_S = 1


class ScheduleRunner:
    def __init__(self, table: ScheduleTable, placement: Placement) -> None:
        self.table, self._placement = table, placement
        placement.on(SCHEDULES, lambda: self._changed.set())
        self._changed = trio.Event()
        self._refusals: dict[str, str] = {}  # by schedule, if its latest slot could not start
        self._has_put_off = False

    def note_change(self, row: ScheduleRow) -> None:
        self._refusals.pop(row.id, None)
        self._changed.set()

    def health(self) -> Iterator[Health]:
        for name, refusal in self._refusals.items():
            yield Health(f"schedule {name[:8]}", "degraded", refusal, "Its next slot tries again.")

    async def wait(self) -> None:
        await trio.sleep(PUT_OFF_S * self._has_put_off)
        while not self._changed.is_set():
            earliest = await self.table.earliest_us() if self._placement.leads else None
            if earliest and earliest <= now_us():
                return
            with trio.move_on_after(min((earliest - now_us()) / 1e6 + 0.001, MAX_SLEEP_S) if earliest else MAX_SLEEP_S):
                await self._changed.wait()

    async def fire_due(self, service: AgentRuntimeService) -> None:
        self._changed = trio.Event()
        now, self._has_put_off = now_us(), False
        for row in await self.table.due(now) if self._placement.leads else ():
            assert row.next_us is not None
            cron, zone = row.definition.cron, row.definition.zone
            passed = takewhile(now.__ge__, times_after(cron, zone, row.next_us - 1))
            *missed, latest = await trio.to_thread.run_sync(deque, passed, MAX_MISSED_RECORDS) or [row.next_us]
            slots = [await self._recall(row, at) or Slot(at // 1000, "missed") for at in missed]
            if not (last := await self._recall(row, latest) or await self._fire(service, row, latest, now)):
                self._has_put_off = True
                continue
            for slot in (*slots, last):
                self.table.record(row, slot)
            self.table.move(row, next(times_after(cron, zone, now), None))
        self._refusals = await self.table.refusals()

    async def _recall(self, row: ScheduleRow, at_us: int) -> Slot | None:
        """A daemon may have died between starting a slot's Run and recording that."""
        run_id = await self.table.run_in(row, _thread(row, at_us))
        return Slot(at_us // 1000, "started", run_id) if run_id else None

    async def _fire(self, service: AgentRuntimeService, row: ScheduleRow, at_us: int, now: int) -> Slot | None:
        """None while it needs a worktree, and no node reaches its project."""
        if now - at_us > max(row.definition.late_s, GRACE_S) * 10**6:
            return Slot(at_us // 1000, "missed")
        if await self.table.has_unfinished_run(row):
            return Slot(at_us // 1000, "overlapped")
        try:
            once = replace(run_of(row, at_us), command_id=_thread(row, at_us))  # an earlier leader's may be on its way
            started = await service.call(service.on_behalf_of(row.definition.credential_id), once)
        except ServiceError as error:
            if isinstance(error, StoreError) or error.code == "closed":
                raise
            return None if error.code == "no_node" else Slot(at_us // 1000, "refused", detail=clip(str(error), 500))
        return Slot(at_us // 1000, "started", started.run_id)


def run_of(row: ScheduleRow, at_us: int) -> StartRun:
    return replace(row.definition.run, thread_id=_thread(row, at_us))


def _thread(row: ScheduleRow, at_us: int) -> str:
    """A session's id is unique, so a slot cannot have two."""
    return hashlib.sha256(f"{row.id} {at_us}".encode()).hexdigest()[:32]
