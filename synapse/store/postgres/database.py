"""PostgreSQL, as one node of a cluster sees it.

Three rules make it safe for many nodes to share:

- Every commit holds one advisory lock until it is visible. So no reader sees a commit before an earlier one, and no
  two commits deadlock.
- Every commit first adds one to the node's counter in the table `writers`, and fails unless the counter has the value
  that the node expects. So a commit that is sent twice happens once, and a node whose row is gone commits nothing.
- A node whose commit fails is *fenced*: all its reads and writes fail until it begins a new *term* with a new node id.

An *outage* is milder than a fence. No primary answers, and work waits for one for as long as the term lasts.
"""

import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any

import psycopg
import trio

from synapse.contract.errors import Outage, StoreError
from synapse.contract.health import Health
from synapse.store.database import NewerSchema, Reader, Statement, Step, T, Topic, batched
from synapse.store.migrations import MIGRATIONS
from synapse.store.postgres.connections import Disconnected, Pool, PostgresConnection, translating_errors

READERS = 4
RETRY_S = 0.1
TOPICS_AT_ONCE = 200  # a notification holds 8,000 bytes

NOW_US = "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::BIGINT"
NOTIFY = "NOTIFY synapse, ?"  # its parameter is a list of topics, separated by spaces
TAKE_COMMIT_LOCK = b"SELECT pg_advisory_xact_lock(x'73796e61707365'::BIGINT)"  # the key spells "synapse"

_SET_COUNTER = "UPDATE writers SET commits = ? WHERE node_id = ? AND commits = ? RETURNING 1"
# If no row matches, this divides by zero. That aborts the transaction without a round trip to us.
_SET_COUNTER_OR_FAIL = f"WITH counted AS ({_SET_COUNTER}) SELECT 1 / COUNT(*) FROM counted"


class Postgres:
    """The `Database` of a cluster's node. It is fenced until its first term begins."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)
        self._leasing = trio.CapacityLimiter(2)  # one thread may be stuck in a connection's timeout
        self._commits = 0  # in this term
        self._on_fence: Callable[[], None] = lambda: None
        self._cancelled_by_outage: set[trio.CancelScope] = set()
        self.node_id = ""
        self.fenced: StoreError | None = StoreError("this node has not joined the cluster")
        self.outage: StoreError | None = self.fenced  # a fence is always an outage too

    # Terms and outages

    def begin_term(self, node_id: str, on_fence: Callable[[], None]) -> None:
        """Accept work again, as the node that has just been given that row."""
        self.node_id = node_id
        self._on_fence = on_fence
        self._commits = 0
        self.fenced = None
        self.outage = None

    def fence(self, cause: StoreError) -> None:
        """End the term: fail all work that waits, and all that comes before the next term."""
        if self.fenced:
            return
        self.fenced = cause
        self._begin_outage(cause)
        self._pool.hang_up()
        self._on_fence()

    def _begin_outage(self, cause: StoreError) -> None:
        self.outage = cause
        for scope in self._cancelled_by_outage:
            scope.cancel()

    def end_outage(self) -> None:
        """Take note that a primary has answered. A fence stays."""
        self.outage = self.fenced

    @contextmanager
    def fail_on_outage(self) -> Iterator[None]:
        if self.outage:
            raise Outage(str(self.outage))
        with trio.CancelScope() as scope:
            self._cancelled_by_outage.add(scope)
            try:
                yield
            finally:
                self._cancelled_by_outage.remove(scope)
        if scope.cancelled_caught:
            raise Outage(str(self.outage or "the database could not be reached for a moment"))

    def health(self, failed_commit: StoreError | None) -> Health:
        if self.outage:
            return Health("store", "unavailable", str(self.outage), "It carries on by itself once a primary answers.")
        return Health("store", "ready", self._pool.description)

    # Reads and writes

    async def read(self, query: Callable[[Reader], T]) -> T:
        def work(connection: PostgresConnection) -> T:
            with connection.snapshot():
                return query(connection)

        return await self._run_with_retries(work, self._reading)

    read_small = read  # even a small query waits for the network

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        """Every commit is durable, whatever is asked, since another node may be the one to show it."""
        node_id = self.node_id
        number = self._commits + 1
        count: Step = (_SET_COUNTER_OR_FAIL, (number, node_id, number - 1))
        steps = [count, *batched(statements), *_notifications(topics)]

        def work(connection: PostgresConnection) -> None:
            try:
                connection.run(TAKE_COMMIT_LOCK, *(connection.bind(*step) for step in steps))
            except psycopg.errors.DivisionByZero:
                # An earlier try may have got through. We ask with a write, since that waits for the standby too.
                was_committed = connection.run(connection.bind(_SET_COUNTER, (number, node_id, number)))
                if not was_committed:
                    raise Outage("this node lost its lease, or the database lost its latest commits") from None

        try:
            await self._run_with_retries(work, self._writing)
        except StoreError as error:
            self.fence(error)  # memory is ahead of the store, and other nodes may wait for what was lost
            raise
        self._commits = number

    async def reclaim_space(self) -> None:
        """Leave it to autovacuum."""

    async def attempt(self, steps: Sequence[Step], timeout_s: float) -> list[Any]:
        """Try a transaction about the lease once, even while fenced, and give the rows of its last step."""

        def work(connection: PostgresConnection) -> list[Any]:
            return connection.run(*(connection.bind(*step) for step in steps))

        with trio.move_on_after(timeout_s):
            return await self._run_once(work, self._leasing)
        self._pool.hang_up()
        error = Disconnected(f"the database gave no answer in {timeout_s:g} s; is its standby up?")
        self._begin_outage(error)
        raise error

    async def _run_with_retries(self, work: Callable[[PostgresConnection], T], limiter: trio.CapacityLimiter) -> T:
        """Try until the term ends, so that a failover that is over within the lease disturbs no run."""
        node_id = self.node_id
        pause_s = 0.0  # the first failure may be no more than a stale idle connection
        while not self.fenced and self.node_id == node_id:
            with suppress(Disconnected):
                return await self._run_once(work, limiter)
            await trio.sleep(pause_s)
            pause_s = RETRY_S
        raise Outage(str(self.fenced or "this node lost its lease"))

    async def _run_once(self, work: Callable[[PostgresConnection], T], limiter: trio.CapacityLimiter) -> T:
        got_connection = False

        def run() -> T:
            nonlocal got_connection
            with self._pool.connection() as connection:
                got_connection = True
                return work(connection)

        try:
            return await trio.to_thread.run_sync(run, limiter=limiter, abandon_on_cancel=True)
        except Disconnected as error:
            self._pool.drop_idle()  # they lead to the same server
            if not got_connection:  # losing one connection is not yet an outage, but failing to make one is
                self._begin_outage(error)
            raise

    # Notifications

    async def listen(self, on_topics: Callable[[list[str]], None]) -> None:
        """Report the topics of every node's commits, until cancelled. Those sent while it reconnects are lost."""
        while True:
            with suppress(StoreError), translating_errors():
                connection = await trio.to_thread.run_sync(self._subscribe, abandon_on_cancel=True)
                try:
                    while True:
                        await trio.lowlevel.wait_readable(connection.socket)
                        on_topics(connection.received_topics())
                finally:
                    self._pool.discard(connection)
            await trio.sleep(RETRY_S)

    def _subscribe(self) -> PostgresConnection:
        connection = self._pool.take()
        try:
            connection.run(b"LISTEN synapse")
            trio.from_thread.check_cancelled()  # if the thread was abandoned, nobody else would close the connection
        except BaseException:
            self._pool.discard(connection)
            raise
        return connection


def _notifications(topics: Collection[Topic]) -> Iterator[Step]:
    names = [str(topic) for topic in topics]
    for start in range(0, len(names), TOPICS_AT_ONCE):
        yield NOTIFY, [" ".join(names[start : start + TOPICS_AT_ONCE])]


def _schema_version(connection: PostgresConnection) -> int:
    [(has_table,)] = connection.run(b"SELECT to_regclass('migrations') IS NOT NULL")
    if not has_table:
        return 0
    [(version,)] = connection.run(b"SELECT COUNT(*) FROM migrations")
    return int(version)


def migrate(connection: PostgresConnection, migrations: Sequence[Sequence[str]]) -> None:
    """Apply the missing migrations. The caller holds the commit lock, so that nodes that start together do it once."""
    connection.run(b"CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
    version = _schema_version(connection)
    if version > len(migrations):
        raise NewerSchema(f"the database has schema {version}, and this release knows only {len(migrations)}")
    for number, migration in enumerate(migrations[version:], version + 1):
        statements = [_with_byte_order(sql).encode() for sql in migration]
        connection.run(*statements, b"INSERT INTO migrations VALUES (%d)" % number)


def _with_byte_order(sql: str) -> str:
    """Make each text column sort by its bytes, as it does in SQLite."""
    return re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql)


@asynccontextmanager
async def open_postgres(url: str, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> AsyncIterator[Postgres]:
    """Connect and bring the schema up to date. All connections close with the block."""

    def prepare(pool: Pool) -> None:
        with pool.connection() as connection:
            if _schema_version(connection) == len(migrations):
                return  # without the lock, so that an ordinary start holds up no other node
            connection.run(b"BEGIN", TAKE_COMMIT_LOCK)
            migrate(connection, migrations)
            connection.run(b"COMMIT")

    with closing(Pool(url)) as pool:
        await trio.to_thread.run_sync(prepare, pool, abandon_on_cancel=True)
        yield Postgres(pool)
