"""The store, as the rest of the daemon uses it.

A read is awaited, and sees every write that was queued before it. A write is only queued, and is safe once `flush`
returns. All writes that a task queues between two awaits commit together.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from synapse.contract.errors import StoreError
from synapse.contract.health import Health
from synapse.contract.runs import Run, Undone
from synapse.contract.wire.request import SessionRef
from synapse.store.database import Database, NewerSchema, Reader, Statement, Topic, digest
from synapse.store.log import Announcer, SessionLog
from synapse.store.sqlite.database import back_up, open_database
from synapse.store.tables import projects as project_table
from synapse.store.tables import receipts as receipt_table
from synapse.store.tables import runs as run_table
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import ProjectRow, SessionRow
from synapse.store.tables.sessions import StoredSession
from synapse.store.writer import StoreWriter
from synapse.tasks import open_background

__all__ = ["NewerSchema", "Reader", "Store", "back_up", "digest", "open_database", "open_store"]

T = TypeVar("T")

KEEP_DELTAS_US = 10 * 60 * 10**6  # after their run has ended
KEEP_RECEIPTS_US = 7 * 24 * 3600 * 10**6
PROBE_BYTES = 256 * 1024
PRUNE_BATCH = 20  # runs in one commit, so that live sessions never wait long behind it


class Store:
    """Reads from the database, and queues writes for the one writer."""

    def __init__(self, database: Database, writer: StoreWriter) -> None:
        self.database = database
        self.announcer = Announcer()
        self._writer = writer

    # Reading

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Run a query that sees every write that is queued so far."""
        await self.settled()
        return await self.database.read(query)

    async def read_stored(self, query: Callable[[Reader], T]) -> T:
        """Run a small query without waiting for queued writes. It still sees all that any client has been told."""
        return await self.database.read_small(query)

    async def select(self, sql: str, *parameters: object) -> list[Any]:
        """`read` the rows of one statement. This is for the modules in `tables/`."""
        return await self.read(lambda db: list(db.execute(sql, parameters)))

    async def select_value(self, sql: str, *parameters: object) -> Any:
        """Like `select`, but give the first column of the first row, or None if there is no row."""
        rows = await self.select(sql, *parameters)
        return rows[0][0] if rows else None

    # Writing

    def write(self, sql: str, *parameters: object) -> None:
        """Queue one statement. This is for the modules in `tables/`."""
        self._writer.queue((sql, [parameters]))

    def _queue_all(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self._writer.queue(statement)

    def wake(self, topic: Topic) -> None:
        """Tell every node of a cluster that the topic has changed, with the commit of what is queued now."""
        self._writer.wake(topic)

    async def settled(self) -> None:
        """Wait until all that is queued now has been committed or has failed."""
        await self._writer.settled()

    async def flush(self) -> None:
        """Wait until all that is queued now has been committed, and raise if it failed."""
        error = await self._writer.settled()
        if error:
            raise error

    # Health

    def health(self) -> Health:
        return self.database.health(self._writer.last_error)

    @property
    def outage(self) -> StoreError | None:
        """The reason why no request would get an answer now, if one is known."""
        return self.database.outage

    async def probe(self) -> None:
        """After a failed commit, try whether writing works again. No request may come while the store is not ready."""
        if self._writer.last_error:
            self._queue_all(receipt_table.write_and_delete_filler(PROBE_BYTES))
            self._writer.reclaim_space()
            await self.settled()

    # Projects

    async def register_project(self, path: str) -> ProjectRow:
        """Give the project at that path, and add it first if it is new."""
        while True:
            project = await self.project_at(path)
            if project:
                return project
            self._writer.queue(project_table.add(path))
            await self.flush()

    async def project_at(self, path: str) -> ProjectRow | None:
        return await self.read(lambda db: project_table.find_at(db, path))

    async def project(self, project_id: str) -> ProjectRow | None:
        return await self.read(lambda db: project_table.find(db, project_id))

    async def projects(self, limit: int, offset: int) -> tuple[list[ProjectRow], int]:
        """Give a page of the projects, oldest first, and the number of all."""
        return await self.read(lambda db: project_table.page(db, limit, offset))

    def trust(self, project_id: str, fingerprint: str | None) -> None:
        """Record which of the project's settings the user has agreed to. None withdraws that."""
        self._writer.queue(project_table.trust(project_id, fingerprint))

    async def allowances(self, project_id: str) -> set[tuple[str, str]]:
        """Give each tool and subject that the user always allows in the project."""
        return await self.read(lambda db: project_table.allowances(db, project_id))

    def allow(self, project_id: str, tool: str, subject: str) -> None:
        self._writer.queue(project_table.allow(project_id, tool, subject))

    # Receipts

    async def receipt(self, key: str) -> tuple[str, str] | None:
        """Give the request's digest and the result that were saved under the key."""
        return await self.read(lambda db: receipt_table.find(db, key))

    def save_receipt(self, key: str, session: SessionRef, request: str, result: str) -> None:
        self._writer.queue(receipt_table.save(key, session, request, result))

    # Sessions and runs

    def open_log(self, stored: StoredSession, on_break: Callable[[], None]) -> SessionLog:
        return SessionLog(self.database, self._writer, self.announcer, stored, on_break)

    def note_undone(self, run_id: str, undone: Undone) -> None:
        self._writer.queue(run_table.note_undone(run_id, undone))

    def fork_session(self, parent: SessionRow, child: SessionRow, runs: Sequence[Run]) -> None:
        """Store the child, with copies of these runs of the parent and of the parent's attachments."""
        self._queue_all(session_table.fork(parent, child, runs))

    def delete_session(self, row: SessionRow) -> None:
        """Erase a session with its sub-agents' sessions."""
        self._writer.queue(receipt_table.delete_of_session(row))
        self._queue_all(session_table.delete(row))
        self._writer.wake(row.id)
        self._writer.reclaim_space()

    async def prune(self, now: int) -> None:
        """Drop the deltas of runs that ended a while ago, and the receipts that no retry needs any more."""
        ended_before = now - KEEP_DELTAS_US
        while runs := await self.read(lambda db: run_table.unpruned(db, ended_before, PRUNE_BATCH)):
            for run in runs:
                self._queue_all(run_table.drop_deltas(run))
            self._writer.reclaim_space()
            await self.flush()

        saved_before = now - KEEP_RECEIPTS_US
        if await self.read(lambda db: receipt_table.any_before(db, saved_before)):  # an idle daemon commits nothing
            self._writer.queue(receipt_table.delete_before(saved_before))


@asynccontextmanager
async def open_store(database: Database) -> AsyncIterator[Store]:
    """Run the writer for the length of the block. What is still queued at its end is committed, if that can be."""
    writer = StoreWriter(database)
    store = Store(database, writer)
    async with open_background() as background:
        background.start_soon(writer.run)
        yield store
        if not store.outage:
            await store.flush()
