"""Who did what, where and when. It never holds content or secrets."""

import random

from synapse.contract.values import is_id, now_us
from synapse.contract.wire.access import AuditRecord, Via
from synapse.store.store import Store

KEEP_US = 90 * 24 * 3600 * 10**6
MAX_RECORDS = 1_000_000  # of reads that succeeded, and again of the rest, so that reading pushes out no change
FLOOD_RECORDS = 60  # a minute, for one kind of refusal; the rest are counted into one


class Audit:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_id = 0
        self._floods: dict[tuple[str | None, Via, str], int] = {}  # how many of each since the last sweep
        self.totals = {"requests_total": 0, "refusals_total": 0}

    def record(
        self, subject: str | None, via: Via, operation: str, project_id: str | None, outcome: str, *, is_read: bool
    ) -> None:
        """It is stored by the store's next flush."""
        self.totals["requests_total"] += 1
        if outcome != "ok":
            self.totals["refusals_total"] += 1
            seen = self._floods[subject, via, outcome] = self._floods.get((subject, via, outcome), 0) + 1
            if seen > FLOOD_RECORDS:
                return
        project_id = project_id if is_id(project_id or "") else None  # anything else is the caller's own text
        self._write(is_read and outcome == "ok", subject, via, operation, project_id, outcome, 1)

    def close_floods(self) -> None:
        for (subject, via, outcome), seen in self._floods.items():
            if seen > FLOOD_RECORDS:
                self._write(False, subject, via, "various", None, outcome, seen - FLOOD_RECORDS)
        self._floods.clear()

    async def sweep(self) -> None:
        self.close_floods()
        for is_read in (0, 1):
            sql = "SELECT id FROM audit WHERE is_read = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
            excess = [row[0] for row in await self._store.select(sql, is_read, MAX_RECORDS)]
            through = max([(now_us() - KEEP_US) * 1000, *excess])
            if await self._store.select("SELECT 1 FROM audit WHERE is_read = ? AND id <= ? LIMIT 1", is_read, through):
                self._store.write("DELETE FROM audit WHERE is_read = ? AND id <= ?", is_read, through)

    async def page(self, project_id: str | None, subject: str | None, before: int, limit: int) -> list[AuditRecord]:
        self.close_floods()
        sql = """SELECT id, id / 1000000, subject, via, operation, project_id, outcome, count FROM audit
            WHERE is_read = ? AND id < ? AND ? IN ('', project_id) AND ? IN ('', subject) ORDER BY id DESC LIMIT ?"""
        given = before, project_id or "", subject or "", limit
        rows = [row for is_read in (0, 1) for row in await self._store.select(sql, is_read, *given)]
        return [AuditRecord(*row) for row in sorted(rows, key=lambda row: -row[0])[:limit]]

    def _write(self, is_read: bool, *fields: object) -> None:
        self._last_id = max(now_us() * 1000 + random.randrange(1000), self._last_id + 1)  # the time, in nanoseconds
        self._store.write("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._last_id, int(is_read), *fields)
