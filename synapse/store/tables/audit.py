"""The table `audit`: who did what, where and when. It never holds content or secrets.

Its records are of two classes: reads that succeeded, and all the rest. Each class has its own limit, so that no amount
of reading pushes out the record of a change or a refusal.
"""

import random
from collections import Counter

from synapse.contract.values import is_id, now_us
from synapse.contract.wire.access import AuditRecord, Via
from synapse.store.store import Store

KEEP_US = 90 * 24 * 3600 * 10**6
MAX_RECORDS = 1_000_000  # in each class
FLOOD_RECORDS = 60  # of one kind of refusal between two sweeps, a minute apart; any more are counted in one record

_CLASSES = (0, 1)  # the values of the column `is_read`


class Audit:
    """Writes, trims and lists the audit's records."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_id = 0
        self._refusals = Counter[tuple[str | None, Via, str]]()  # since the last sweep, by subject, via and outcome
        self.totals = {"requests_total": 0, "refusals_total": 0}

    def record(
        self, subject: str | None, via: Via, operation: str, project_id: str | None, outcome: str, *, is_read: bool
    ) -> None:
        """Queue the record of one request. It is stored by the store's next flush."""
        self.totals["requests_total"] += 1
        if outcome != "ok":
            self.totals["refusals_total"] += 1
            self._refusals[subject, via, outcome] += 1
            if self._refusals[subject, via, outcome] > FLOOD_RECORDS:
                return
        if project_id is not None and not is_id(project_id):
            project_id = None  # it is the caller's own text, which could be anything
        self._write(subject, via, operation, project_id, outcome, count=1, is_read=is_read and outcome == "ok")

    def close_floods(self) -> None:
        """Write one record for each kind of refusal that was too frequent to record singly, and count afresh."""
        for (subject, via, outcome), seen in self._refusals.items():
            if seen > FLOOD_RECORDS:
                self._write(subject, via, "various", None, outcome, count=seen - FLOOD_RECORDS, is_read=False)
        self._refusals.clear()

    async def sweep(self) -> None:
        """Delete the records that are too old or too many."""
        self.close_floods()
        for is_read in _CLASSES:
            last_too_old = (now_us() - KEEP_US) * 1000
            sql = "SELECT id FROM audit WHERE is_read = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
            last_too_many = await self._store.select_value(sql, is_read, MAX_RECORDS) or 0
            through = max(last_too_old, last_too_many)
            # It looks first, so that an idle daemon commits nothing.
            if await self._store.select("SELECT 1 FROM audit WHERE is_read = ? AND id <= ? LIMIT 1", is_read, through):
                self._store.write("DELETE FROM audit WHERE is_read = ? AND id <= ?", is_read, through)

    async def page(self, project_id: str | None, subject: str | None, before: int, limit: int) -> list[AuditRecord]:
        """List the records with ids below `before`, latest first. A project or subject of None means any."""
        self.close_floods()
        sql = """SELECT id, id / 1000000, subject, via, operation, project_id, outcome, count FROM audit
            WHERE is_read = ? AND id < ? AND ? IN ('', project_id) AND ? IN ('', subject) ORDER BY id DESC LIMIT ?"""
        rows = []
        for is_read in _CLASSES:  # the index is in order only within one class
            rows += await self._store.select(sql, is_read, before, project_id or "", subject or "", limit)
        rows.sort(key=lambda row: row[0], reverse=True)
        return [AuditRecord(*row) for row in rows[:limit]]

    def _write(
        self,
        subject: str | None,
        via: Via,
        operation: str,
        project_id: str | None,
        outcome: str,
        *,
        count: int,
        is_read: bool,
    ) -> None:
        sql = "INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._store.write(sql, self._next_id(), int(is_read), subject, via, operation, project_id, outcome, count)

    def _next_id(self) -> int:
        """Give the time in nanoseconds, always rising. Its last digits are random, so that nodes seldom share an id."""
        now_ns = now_us() * 1000 + random.randrange(1000)
        self._last_id = max(now_ns, self._last_id + 1)
        return self._last_id
