"""SQLite in WAL mode: one writing connection and a few reading ones, each used from a worker thread."""

import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

import trio

from synapse.contract.errors import StoreError
from synapse.contract.health import Health
from synapse.store.database import NewerSchema, Reader, Statement, T, Topic, joined
from synapse.store.migrations import MIGRATIONS

READERS = 2
BUSY_TIMEOUT_S = 10  # only another program, such as a backup, can hold the write lock


class Sqlite:
    outage: StoreError | None = None

    def __init__(self, path: Path, migrations: Sequence[Sequence[str]], connections: ExitStack) -> None:
        def connect(mode: str) -> sqlite3.Connection:
            return sqlite3.connect(
                f"{path.as_uri()}?mode={mode}",
                uri=True,
                timeout=BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )

        if not path.exists():
            path.touch(0o600)
        # Read-only, because merely closing a writing connection folds the WAL into the file.
        with closing(connect("ro")) as probe:
            (version,) = probe.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise NewerSchema(f"{path} has schema {version}, and this release knows only {len(migrations)}")

        self._writer = connections.enter_context(closing(connect("rw")))
        self._writer.executescript(
            """
            PRAGMA auto_vacuum = INCREMENTAL;
            PRAGMA journal_mode = WAL;
            PRAGMA journal_size_limit = 8388608;
            PRAGMA secure_delete = ON;
            PRAGMA synchronous = FULL;
            """
        )
        self._durable = True
        self._damage: str | None = None
        for number, steps in enumerate(migrations[version:], version + 1):
            self._commit([(sql, [()]) for sql in (*steps, f"PRAGMA user_version = {number}")], durable=True)
        self._readers = [connections.enter_context(closing(connect("ro"))) for _ in range(READERS + 1)]
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)  # its own, so that busy tools never hold up a commit

    def fail_on_outage(self) -> AbstractContextManager[None]:
        return nullcontext()

    def health(self, failed_commit: StoreError | None) -> Health:
        if self._damage:
            return Health("store", "unavailable", self._damage, "Stop the daemon, and restore a backup.")
        if failed_commit:
            advice = "Check the free space and permissions of the state directory. No restart is needed."
            return Health("store", "unavailable", str(failed_commit), advice)
        return Health("store", "ready", "SQLite in WAL mode")

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self._watched(lambda: self._read(query), self._reading)

    async def read_small(self, query: Callable[[Reader], T]) -> T:
        """It takes less time than the trip to a thread, and no reader waits for a lock."""
        with self._watching(), _translated():
            return self._read(query)

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        await self._watched(lambda: self._commit(statements, durable), self._writing)

    async def reclaim_space(self) -> None:
        def work() -> None:
            with suppress(sqlite3.OperationalError):  # the disk is full, or a backup is reading: the next time will do
                self._writer.executescript(
                    "PRAGMA incremental_vacuum; PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE);"
                )
            self._writer.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_S * 1000}")

        await self._watched(work, self._writing)

    async def _watched(self, work: Callable[[], T], limiter: trio.CapacityLimiter) -> T:
        with self._watching(), _translated():
            return await trio.to_thread.run_sync(work, limiter=limiter)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if getattr(error.__cause__, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                self._damage = str(error)
            raise

    def _read(self, query: Callable[[Reader], T]) -> T:
        reader = self._readers.pop()
        try:
            reader.execute("BEGIN")
            return query(reader)
        finally:
            reader.rollback()
            self._readers.append(reader)

    def _commit(self, statements: Iterable[Statement], durable: bool) -> None:
        if durable != self._durable:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, parameters in joined(statements):
                self._writer.execute(sql, parameters)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"the database failed: {error}") from error


@asynccontextmanager
async def open_database(path: Path, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> AsyncIterator[Sqlite]:
    with ExitStack() as connections:
        with _translated():
            database = await trio.to_thread.run_sync(Sqlite, path, migrations, connections)
        yield database


def back_up(source: Path, target: Path) -> None:
    """One consistent copy, whatever a daemon writes meanwhile. It blocks, and never replaces a file."""
    try:
        with closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True, timeout=BUSY_TIMEOUT_S)) as database:
            target.touch(0o600, exist_ok=False)
            try:
                database.execute("VACUUM INTO ?", (str(target),))
                with target.open("rb+") as file:
                    os.fsync(file.fileno())
            except BaseException:
                target.unlink()
                raise
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"{source} could not be backed up: {error}") from None
