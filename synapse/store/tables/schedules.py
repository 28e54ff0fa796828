"""Schedules, and what came of each of their slots."""

import msgspec
from msgspec import Struct

from synapse.contract.wire.runs import StartRun
from synapse.contract.wire.unattended import Slot
from synapse.store.store import Store
from synapse.store.tables.rows import to_column

KEPT_SLOTS = 1000  # for each schedule
SCHEDULES = "schedules"


class Definition(Struct, frozen=True):
    cron: str
    zone: str
    late_s: float
    run: StartRun
    credential_id: str | None  # whose rights it runs with, if not the daemon's


class ScheduleRow(Struct):
    id: str
    project_id: str
    created_us: int
    next_us: int | None  # None while it is paused
    definition: Definition


class ScheduleTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, row: ScheduleRow) -> None:
        self._store.write("INSERT INTO schedules VALUES (?, ?, ?, ?, ?)", *map(to_column, msgspec.structs.astuple(row)))
        self._store.wake(SCHEDULES)

    def remove(self, row: ScheduleRow) -> None:
        self._store.write("DELETE FROM slots WHERE schedule_id = ?", row.id)
        self._store.write("DELETE FROM schedules WHERE id = ?", row.id)

    def move(self, row: ScheduleRow, next_us: int | None) -> None:
        """Unless something else has moved it since it was read."""
        sql = "UPDATE schedules SET next_us = ? WHERE id = ? AND COALESCE(next_us, 0) = ?"
        self._store.write(sql, next_us, row.id, row.next_us or 0)
        self._store.wake(SCHEDULES)
        row.next_us = next_us

    def record(self, row: ScheduleRow, slot: Slot) -> None:
        sql = "INSERT INTO slots SELECT id, ?, ?, ?, ? FROM schedules WHERE id = ? ON CONFLICT DO NOTHING"
        self._store.write(sql, slot.at_ms * 1000, slot.outcome, slot.run_id, slot.detail, row.id)
        oldest = "SELECT at_us FROM slots WHERE schedule_id = ? ORDER BY at_us DESC LIMIT 1 OFFSET ?"
        self._store.write(
            f"DELETE FROM slots WHERE schedule_id = ? AND at_us <= ({oldest})", row.id, row.id, KEPT_SLOTS
        )

    async def find(self, project_id: str, schedule_id: str) -> ScheduleRow | None:
        return next(iter(await self._rows("project_id = ? AND id = ?", project_id, schedule_id)), None)

    async def page(self, project_id: str | None, limit: int, offset: int) -> list[ScheduleRow]:
        return await self._rows(
            "? IN ('', project_id) ORDER BY created_us, id LIMIT ? OFFSET ?", project_id or "", limit, offset
        )

    async def due(self, now_us: int) -> list[ScheduleRow]:
        return await self._rows("next_us <= ? ORDER BY next_us LIMIT 100", now_us)

    async def earliest_us(self) -> int | None:
        return (await self._store.select("SELECT MIN(next_us) FROM schedules"))[0][0] or None

    async def count(self) -> int:
        return int((await self._store.select("SELECT COUNT(*) FROM schedules"))[0][0])

    async def slots(self, row: ScheduleRow, limit: int) -> list[Slot]:
        sql = """SELECT at_us / 1000, outcome, run_id, detail, status FROM slots LEFT JOIN runs ON id = run_id
            WHERE schedule_id = ? ORDER BY at_us DESC LIMIT ?"""
        return [Slot(*each) for each in await self._store.select(sql, row.id, limit)]

    async def refusals(self) -> dict[str, str]:
        """Why, for some of those whose latest slot could not start."""
        sql = """SELECT id, detail FROM schedules CROSS JOIN slots WHERE schedule_id = id AND next_us IS NOT NULL
            AND at_us = (SELECT MAX(at_us) FROM slots WHERE schedule_id = id) AND outcome = 'refused' LIMIT 20"""
        return dict(await self._store.select(sql))

    async def has_unfinished_run(self, row: ScheduleRow) -> bool:
        sql = "SELECT 1 FROM slots JOIN runs ON id = run_id WHERE schedule_id = ? AND ended_us IS NULL LIMIT 1"
        return bool(await self._store.select(sql, row.id))

    async def run_in(self, row: ScheduleRow, thread_id: str) -> str | None:
        sql = """SELECT runs.id FROM sessions JOIN runs ON session_id = sessions.id
            WHERE sessions.project_id = ? AND thread_id = ? ORDER BY first_sequence LIMIT 1"""
        return next((each[0] for each in await self._store.select(sql, row.project_id, thread_id)), None)

    async def _rows(self, clause: str, *parameters: object) -> list[ScheduleRow]:
        rows = await self._store.select(f"SELECT * FROM schedules WHERE {clause}", *parameters)
        return [
            ScheduleRow(row[0], row[1], row[2], row[3], msgspec.json.decode(row[4], type=Definition)) for row in rows
        ]
