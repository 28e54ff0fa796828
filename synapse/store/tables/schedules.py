"""The tables `schedules` and `slots`. A slot is one time at which a schedule fell due, with what came of it."""

import msgspec
from msgspec import Struct

from synapse.contract.wire.runs import StartRun
from synapse.contract.wire.unattended import Slot
from synapse.store.store import Store
from synapse.store.tables.rows import to_column

KEPT_SLOTS = 1000  # for each schedule
DUE_AT_ONCE = 100
SHOWN_REFUSALS = 20
SCHEDULES_TOPIC = "schedules"


class Definition(Struct, frozen=True):
    """What a schedule runs, and when. It never changes."""

    cron: str
    zone: str
    late_s: float  # how late a slot may still start
    run: StartRun
    credential_id: str | None  # whose rights it runs with, if not the daemon's


class ScheduleRow(Struct):
    """A stored schedule."""

    id: str
    project_id: str
    created_us: int
    next_us: int | None  # the time of its next slot, or None while it is paused
    definition: Definition


class ScheduleTable:
    """Reads and writes both tables."""

    def __init__(self, store: Store) -> None:
        self._store = store

    # Schedules

    def add(self, row: ScheduleRow) -> None:
        sql = "INSERT INTO schedules VALUES (?, ?, ?, ?, ?)"
        self._store.write(sql, row.id, row.project_id, row.created_us, row.next_us, to_column(row.definition))
        self._store.wake(SCHEDULES_TOPIC)

    def remove(self, row: ScheduleRow) -> None:
        self._store.write("DELETE FROM slots WHERE schedule_id = ?", row.id)
        self._store.write("DELETE FROM schedules WHERE id = ?", row.id)

    def move(self, row: ScheduleRow, next_us: int | None) -> None:
        """Set the time of the next slot, unless something else, such as a pause, has set it since the row was read."""
        sql = "UPDATE schedules SET next_us = ? WHERE id = ? AND COALESCE(next_us, 0) = ?"
        self._store.write(sql, next_us, row.id, row.next_us or 0)
        self._store.wake(SCHEDULES_TOPIC)
        row.next_us = next_us

    async def find(self, project_id: str, schedule_id: str) -> ScheduleRow | None:
        found = await self._schedules("WHERE project_id = ? AND id = ?", project_id, schedule_id)
        return found[0] if found else None

    async def page(self, project_id: str | None, limit: int, offset: int) -> list[ScheduleRow]:
        """List the schedules of one project or of all, oldest first."""
        clause = "WHERE ? IN ('', project_id) ORDER BY created_us, id LIMIT ? OFFSET ?"
        return await self._schedules(clause, project_id or "", limit, offset)

    async def due(self, now_us: int) -> list[ScheduleRow]:
        return await self._schedules("WHERE next_us <= ? ORDER BY next_us LIMIT ?", now_us, DUE_AT_ONCE)

    async def earliest_us(self) -> int | None:
        """Give the time of the next slot of any schedule."""
        earliest: int | None = await self._store.select_value("SELECT MIN(next_us) FROM schedules")
        return earliest

    async def count(self) -> int:
        return int(await self._store.select_value("SELECT COUNT(*) FROM schedules"))

    async def _schedules(self, clause: str, *parameters: object) -> list[ScheduleRow]:
        rows = await self._store.select(f"SELECT * FROM schedules {clause}", *parameters)
        return [
            ScheduleRow(schedule_id, project_id, created_us, next_us, msgspec.json.decode(definition, type=Definition))
            for schedule_id, project_id, created_us, next_us, definition in rows
        ]

    # Slots

    def record(self, row: ScheduleRow, slot: Slot) -> None:
        """Store a slot, unless it is stored already or its schedule is gone. Only the latest slots are kept."""
        insert = "INSERT INTO slots SELECT id, ?, ?, ?, ? FROM schedules WHERE id = ? ON CONFLICT DO NOTHING"
        self._store.write(insert, slot.at_ms * 1000, slot.outcome, slot.run_id, slot.detail, row.id)
        trim = """DELETE FROM slots WHERE schedule_id = ?
            AND at_us <= (SELECT at_us FROM slots WHERE schedule_id = ? ORDER BY at_us DESC LIMIT 1 OFFSET ?)"""
        self._store.write(trim, row.id, row.id, KEPT_SLOTS)

    async def slots(self, row: ScheduleRow, limit: int) -> list[Slot]:
        """List a schedule's slots, latest first, each with the present status of its run."""
        sql = """SELECT at_us / 1000, outcome, run_id, detail, status FROM slots LEFT JOIN runs ON id = run_id
            WHERE schedule_id = ? ORDER BY at_us DESC LIMIT ?"""
        return [Slot(*each) for each in await self._store.select(sql, row.id, limit)]

    async def refusals(self) -> dict[str, str]:
        """Give, by schedule id, why its latest slot could not start. Paused schedules are left out."""
        sql = """SELECT id, detail FROM schedules CROSS JOIN slots
            WHERE schedule_id = id AND next_us IS NOT NULL
            AND at_us = (SELECT MAX(at_us) FROM slots WHERE schedule_id = id) AND outcome = 'refused' LIMIT ?"""
        return dict(await self._store.select(sql, SHOWN_REFUSALS))

    async def has_unfinished_run(self, row: ScheduleRow) -> bool:
        sql = "SELECT 1 FROM slots JOIN runs ON id = run_id WHERE schedule_id = ? AND ended_us IS NULL LIMIT 1"
        return bool(await self._store.select(sql, row.id))

    async def run_in(self, row: ScheduleRow, thread_id: str) -> str | None:
        """Give the id of the first run of that session in the schedule's project, if there is one."""
        sql = """SELECT runs.id FROM sessions JOIN runs ON session_id = sessions.id
            WHERE sessions.project_id = ? AND thread_id = ? ORDER BY first_sequence LIMIT 1"""
        run_id: str | None = await self._store.select_value(sql, row.project_id, thread_id)
        return run_id
