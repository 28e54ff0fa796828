"""The events that are numbered across all sessions, and how far each consumer has come with them."""

from msgspec import Struct

from synapse.contract.events import Actor, Payload
from synapse.contract.runs import Status
from synapse.contract.values import now_us
from synapse.contract.wire.unattended import Delivery
from synapse.store.store import Store
from synapse.store.tables.rows import EVENT_COLUMNS, to_event

KEEP_US = 7 * 24 * 3600 * 10**6


class Announcement(Struct):
    position: int
    project_id: str
    run_id: str
    turn_sequence: int
    kind: str
    actor: Actor
    created_us: int
    status: Status  # the Run's, after this event
    reason: str | None


class Announcements:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def latest(self) -> int:
        return (await self.store.select("SELECT MAX(position) FROM announcements"))[0][0] or 0

    async def after(self, position: int) -> Announcement | None:
        rows = await self.store.select(
            "SELECT * FROM announcements WHERE position > ? ORDER BY position LIMIT 1", position
        )
        return Announcement(*rows[0]) if rows else None

    async def payload(self, item: Announcement) -> Payload | None:
        """None once its session is deleted."""
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 AND turn_sequence = ?"
        return next(
            (to_event(row).decode() for row in await self.store.select(sql, item.run_id, item.turn_sequence)), None
        )

    async def cursors(self, consumer: str) -> dict[str, int]:
        return dict(await self.store.select("SELECT lane, position FROM cursors WHERE consumer = ?", consumer))

    def begin(self, consumer: str, lane: str) -> None:
        sql = "INSERT INTO cursors SELECT ?, ?, COALESCE(MAX(position), 0) FROM announcements WHERE TRUE"
        self.store.write(f"{sql} ON CONFLICT DO NOTHING", consumer, lane)

    def move(self, consumer: str, lane: str, position: int) -> None:
        sql = """INSERT INTO cursors VALUES (?, ?, ?)
            ON CONFLICT (consumer, lane) DO UPDATE SET position = excluded.position"""
        self.store.write(sql, consumer, lane, position)

    def note_attempt(self, consumer: str, lane: str, position: int, status: str, result: str) -> None:
        sql = """INSERT INTO deliveries VALUES (?, ?, ?, ?, 1, ?, ?) ON CONFLICT (position, consumer, lane)
            DO UPDATE SET status = excluded.status, attempts = deliveries.attempts + 1,
            result = excluded.result, at_us = excluded.at_us"""
        self.store.write(sql, consumer, lane, position, status, result, now_us())

    async def delivery(self, consumer: str, lane: str, position: int) -> Delivery | None:
        return next(iter(await self._deliveries("AND lane = ? AND d.position = ?", consumer, lane, position)), None)

    async def deliveries(self, consumer: str, limit: int) -> list[Delivery]:
        return await self._deliveries("ORDER BY d.position DESC, lane LIMIT ?", consumer, limit)

    async def failures(self) -> dict[tuple[str, str], str]:
        """By consumer and lane, where the attempt after its cursor failed."""
        sql = """SELECT d.consumer, d.lane, result FROM cursors AS c JOIN deliveries AS d ON d.position > c.position
            AND d.consumer = c.consumer AND d.lane = c.lane WHERE status <> 'delivered'"""
        return {(consumer, lane): result for consumer, lane, result in await self.store.select(sql)}

    async def prune(self) -> None:
        """The latest stays, since the next is numbered from it."""
        sql = "SELECT MAX(position) FROM announcements WHERE created_us < ? AND position < ?"
        if through := (await self.store.select(sql, now_us() - KEEP_US, await self.latest()))[0][0]:
            for table in ("announcements", "deliveries"):
                self.store.write(f"DELETE FROM {table} WHERE position <= ?", through)

    async def _deliveries(self, clause: str, *parameters: object) -> list[Delivery]:
        sql = f"""SELECT lane, d.position, run_id, 'run.' || a.status, d.status, attempts, result, at_us / 1000
            FROM deliveries AS d JOIN announcements AS a ON a.position = d.position WHERE consumer = ? {clause}"""
        return [Delivery(*row) for row in await self.store.select(sql, *parameters)]
