"""The dispatcher's three tables.

`announcements` numbers the events that consumers want in one order across all sessions, `cursors` says how far each
lane of each consumer has come in that order, and `deliveries` records the attempts. `log.py` adds the announcements.
"""

from collections.abc import Iterable

from msgspec import Struct

from synapse.contract.events import Actor, Payload
from synapse.contract.runs import Status
from synapse.contract.values import now_us
from synapse.contract.wire.unattended import Delivery
from synapse.store.store import Store
from synapse.store.tables.rows import EVENT_COLUMNS, to_event
from synapse.tasks import Signal

KEEP_US = 7 * 24 * 3600 * 10**6


class Announcement(Struct):
    """One announced event, without its payload."""

    position: int
    project_id: str
    run_id: str
    turn_sequence: int
    kind: str
    actor: Actor
    created_us: int
    status: Status  # the run's, after this event
    reason: str | None


class Announcements:
    """Reads and writes the three tables."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._announcer = store.announcer

    # Announcements

    def announce(self, kinds: Iterable[str]) -> None:
        """Have events of these kinds announced from now on."""
        self._announcer.kinds = frozenset(kinds)

    @property
    def news(self) -> Signal:
        """The signal that fires when this daemon has stored an announcement."""
        return self._announcer.stored

    async def settled(self) -> None:
        """Wait until the store has tried to commit every announcement that is queued."""
        await self._store.settled()

    async def latest(self) -> int:
        """Give the highest position, or 0 if nothing was announced yet."""
        position: int | None = await self._store.select_value("SELECT MAX(position) FROM announcements")
        return position or 0

    async def after(self, position: int) -> Announcement | None:
        sql = "SELECT * FROM announcements WHERE position > ? ORDER BY position LIMIT 1"
        rows = await self._store.select(sql, position)
        return Announcement(*rows[0]) if rows else None

    async def payload(self, item: Announcement) -> Payload | None:
        """Give the payload of the announced event, or None if its session has been deleted."""
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 AND turn_sequence = ?"
        rows = await self._store.select(sql, item.run_id, item.turn_sequence)
        return to_event(rows[0]).decode() if rows else None

    async def prune(self) -> None:
        """Drop old announcements with their deliveries. The latest one stays, since the next is numbered from it."""
        sql = "SELECT MAX(position) FROM announcements WHERE created_us < ? AND position < ?"
        through = await self._store.select_value(sql, now_us() - KEEP_US, await self.latest())
        if through:
            self._store.write("DELETE FROM announcements WHERE position <= ?", through)
            self._store.write("DELETE FROM deliveries WHERE position <= ?", through)

    # Cursors

    async def cursors(self, consumer: str) -> dict[str, int]:
        """Give the position that each of the consumer's lanes has finished with."""
        return dict(await self._store.select("SELECT lane, position FROM cursors WHERE consumer = ?", consumer))

    def begin(self, consumer: str, lane: str) -> None:
        """Start a lane's cursor at the latest position, unless it has one."""
        # Without a WHERE, SQLite would read the ON as part of a join.
        sql = """INSERT INTO cursors SELECT ?, ?, COALESCE(MAX(position), 0) FROM announcements WHERE TRUE
            ON CONFLICT DO NOTHING"""
        self._store.write(sql, consumer, lane)

    def move(self, consumer: str, lane: str, position: int) -> None:
        sql = """INSERT INTO cursors VALUES (?, ?, ?)
            ON CONFLICT (consumer, lane) DO UPDATE SET position = excluded.position"""
        self._store.write(sql, consumer, lane, position)

    # Deliveries

    def note_attempt(self, consumer: str, lane: str, position: int, status: str, result: str) -> None:
        sql = """INSERT INTO deliveries VALUES (?, ?, ?, ?, 1, ?, ?)
            ON CONFLICT (position, consumer, lane) DO UPDATE SET
                status = excluded.status,
                attempts = deliveries.attempts + 1,
                result = excluded.result,
                at_us = excluded.at_us"""
        self._store.write(sql, consumer, lane, position, status, result, now_us())

    async def delivery(self, consumer: str, lane: str, position: int) -> Delivery | None:
        found = await self._deliveries("WHERE consumer = ? AND lane = ? AND d.position = ?", consumer, lane, position)
        return found[0] if found else None

    async def deliveries(self, consumer: str, limit: int) -> list[Delivery]:
        """List a consumer's deliveries, the latest announcement first."""
        return await self._deliveries("WHERE consumer = ? ORDER BY d.position DESC, lane LIMIT ?", consumer, limit)

    async def failures(self) -> dict[tuple[str, str], str]:
        """Give, by consumer and lane, the result of the failed attempt that keeps a cursor from moving."""
        sql = """SELECT d.consumer, d.lane, result FROM cursors AS c
            JOIN deliveries AS d ON d.position > c.position AND d.consumer = c.consumer AND d.lane = c.lane
            WHERE status <> 'delivered'"""
        return {(consumer, lane): result for consumer, lane, result in await self._store.select(sql)}

    async def _deliveries(self, clause: str, *parameters: object) -> list[Delivery]:
        sql = f"""SELECT lane, d.position, run_id, 'run.' || a.status, d.status, attempts, result, at_us / 1000
            FROM deliveries AS d JOIN announcements AS a ON a.position = d.position {clause}"""
        return [Delivery(*row) for row in await self._store.select(sql, *parameters)]
