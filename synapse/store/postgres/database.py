"""PostgreSQL, as one node sees it. A node commits only while it has its row, and each commit happens once."""

import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any

import psycopg
import trio

from synapse.contract.errors import Outage, StoreError
from synapse.contract.health import Health
from synapse.store.database import NewerSchema, Reader, Statement, T, Topic, joined
from synapse.store.migrations import MIGRATIONS
from synapse.store.postgres.connections import Disconnected, Pool, PostgresConnection, translated

READERS = 4
RETRY_S = 0.1
TOPICS_AT_ONCE = 200  # a notification holds 8,000 bytes
NOW_US = "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::BIGINT"

# Held until a commit is visible, so that no reader sees one before an earlier one, and none deadlocks.
TAKE_TURN = b"SELECT pg_advisory_xact_lock(x'73796e61707365'::BIGINT)"
_COUNT = "UPDATE writers SET commits = ? WHERE node_id = ? AND commits = ? RETURNING 1"
_COUNT_OR_FAIL = f"WITH counted AS ({_COUNT}) SELECT 1 / COUNT(*) FROM counted"


class Postgres:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._reading, self._writing = trio.CapacityLimiter(READERS), trio.CapacityLimiter(1)
        self._leasing = trio.CapacityLimiter(2)  # one may be stuck in a connection's timeout
        self._commits = 0
        self._impatient: set[trio.CancelScope] = set()
        self.fenced: StoreError | None = StoreError("this node has not joined the cluster")
        self.node_id = ""
        self.outage: StoreError | None = self.fenced
        self.on_fence: Callable[[], None] = lambda: None

    @contextmanager
    def fail_on_outage(self) -> Iterator[None]:
        if not self.outage:
            with trio.CancelScope() as scope:
                self._impatient.add(scope)
                try:
                    yield
                    return
                finally:
                    self._impatient.remove(scope)
        raise Outage(str(self.outage or "the database could not be reached for a moment"))

    def _note_outage(self, cause: StoreError) -> None:
        self.outage = cause
        for scope in self._impatient:
            scope.cancel()

    def health(self, failed_commit: StoreError | None) -> Health:
        if self.outage:
            return Health("store", "unavailable", str(self.outage), "It carries on by itself once a primary answers.")
        return Health("store", "ready", self._pool.description)

    def begin_term(self, node_id: str) -> None:
        self.node_id, self._commits, self.fenced, self.outage = node_id, 0, None, None

    def fence(self, cause: StoreError) -> None:
        """Fail all that waits, and all that comes before the next term."""
        if not self.fenced:
            self.fenced = cause
            self._note_outage(cause)
            self._pool.hang_up()
            self.on_fence()

    async def read(self, query: Callable[[Reader], T]) -> T:
        def work(connection: PostgresConnection) -> T:
            with connection.snapshot():
                return query(connection)

        return await self._persistently(work, self._reading)

    read_small = read

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        """Every one is durable, since another node may be the one to show it."""
        node_id, number, names = self.node_id, self._commits + 1, list(map(str, topics))
        steps = [(_COUNT_OR_FAIL, (number, node_id, number - 1)), *joined(statements)]
        for start in range(0, len(names), TOPICS_AT_ONCE):
            steps.append(("NOTIFY synapse, ?", [" ".join(names[start : start + TOPICS_AT_ONCE])]))

        def work(connection: PostgresConnection) -> None:
            try:
                connection.run(TAKE_TURN, *(connection.written_out(*step) for step in steps))
            except psycopg.errors.DivisionByZero:
                # An earlier try may have got through. Asking with a write waits for the standby, as that did.
                if not connection.run(connection.written_out(_COUNT, (number, node_id, number))):
                    raise Outage("this node lost its lease, or the database lost its latest commits") from None

        try:
            await self._persistently(work, self._writing)
        except StoreError as error:
            self.fence(error)  # memory is ahead of the store, and other nodes may wait for what was lost
            raise
        self._commits = number

    async def reclaim_space(self) -> None:
        """Autovacuum does."""

    async def attempt(self, steps: Sequence[tuple[str, Sequence[object]]], patience_s: float) -> list[Any]:
        """One transaction about the lease, tried once and ahead of the writer's queue."""
        with trio.move_on_after(patience_s):
            return await self._once(lambda db: db.run(*(db.written_out(*step) for step in steps)), self._leasing)
        self._pool.hang_up()
        self._note_outage(error := Disconnected(f"the database gave no answer in {patience_s:g} s; is its standby up?"))
        raise error

    async def listen(self, on_topics: Callable[[list[str]], None]) -> None:
        """For as long as it is not cancelled. Notifications are lost while it has no connection."""

        def subscribe() -> PostgresConnection:
            connection = self._pool.take()
            try:
                connection.run(b"LISTEN synapse")
                trio.from_thread.check_cancelled()
            except BaseException:
                self._pool.discard(connection)
                raise
            return connection

        while True:
            with suppress(StoreError), translated():
                connection = await trio.to_thread.run_sync(subscribe, abandon_on_cancel=True)
                try:
                    while True:
                        await trio.lowlevel.wait_readable(connection.socket)
                        on_topics(
                            [name for each in connection.raw.notifies(timeout=0) for name in each.payload.split()]
                        )
                finally:
                    self._pool.discard(connection)
            await trio.sleep(RETRY_S)

    async def _persistently(self, work: Callable[[PostgresConnection], T], limiter: trio.CapacityLimiter) -> T:
        """A failover that is over within the lease disturbs no run."""
        node_id, has_failed = self.node_id, False
        while not self.fenced and self.node_id == node_id:
            with suppress(Disconnected):
                return await self._once(work, limiter)
            await trio.sleep(RETRY_S * has_failed)
            has_failed = True
        raise Outage(str(self.fenced or "this node lost its lease"))

    async def _once(self, work: Callable[[PostgresConnection], T], limiter: trio.CapacityLimiter) -> T:
        is_connected = False

        def run() -> T:
            nonlocal is_connected
            with self._pool.connection() as connection:
                is_connected = True
                return work(connection)

        try:
            return await trio.to_thread.run_sync(run, limiter=limiter, abandon_on_cancel=True)
        except Disconnected as error:
            self._pool.drop_idle()
            if not is_connected:
                self._note_outage(error)
            raise

    def note_answer(self) -> None:
        self.outage = self.fenced


def _version(connection: PostgresConnection) -> int:
    [(exists,)] = connection.run(b"SELECT to_regclass('migrations') IS NOT NULL")
    return int(connection.run(b"SELECT COUNT(*) FROM migrations")[0][0]) if exists else 0


def migrate(connection: PostgresConnection, migrations: Sequence[Sequence[str]]) -> None:
    """Within a transaction that has its turn, so that nodes which start together do it once."""
    connection.run(b"CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
    if (version := _version(connection)) > len(migrations):
        raise NewerSchema(f"the database has schema {version}, and this release knows only {len(migrations)}")
    for number, steps in enumerate(migrations[version:], version + 1):
        in_byte_order = (re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql).encode() for sql in steps)  # as SQLite sorts
        connection.run(*in_byte_order, b"INSERT INTO migrations VALUES (%d)" % number)


@asynccontextmanager
async def open_postgres(url: str, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> AsyncIterator[Postgres]:
    def prepare() -> None:
        with pool.connection() as connection:
            if _version(connection) != len(migrations):  # else a start holds up nobody
                connection.run(b"BEGIN", TAKE_TURN)
                migrate(connection, migrations)
                connection.run(b"COMMIT")

    with closing(Pool(url)) as pool:
        await trio.to_thread.run_sync(prepare, abandon_on_cancel=True)
        yield Postgres(pool)
