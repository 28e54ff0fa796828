"""SQLite in WAL mode, with one connection that writes and a few that read. Readers never wait for the writer."""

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
from synapse.store.database import NewerSchema, Reader, Statement, T, Topic, batched
from synapse.store.migrations import MIGRATIONS

READERS = 2  # threads
BUSY_TIMEOUT_S = 10  # only another program, such as a backup, can hold the write lock

_SET_UP = """
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA secure_delete = ON;
    PRAGMA synchronous = FULL;
"""
_RECLAIM_SPACE = """
    PRAGMA incremental_vacuum;
    PRAGMA busy_timeout = 100;
    PRAGMA wal_checkpoint(TRUNCATE);
"""
_DAMAGE_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")  # prefixes of the errors' names


class Sqlite:
    """The `Database` of a daemon on its own."""

    outage: StoreError | None = None  # a local file has none

    def __init__(self, path: Path, migrations: Sequence[Sequence[str]], connections: ExitStack) -> None:
        """Open and migrate the file. This blocks. `connections` owns what is opened, even if this then fails."""
        if not path.exists():
            path.touch(0o600)
        version = _schema_version(path)
        if version > len(migrations):
            raise NewerSchema(f"{path} has schema {version}, and this release knows only {len(migrations)}")

        self._writer = connections.enter_context(closing(_connect(path, "rw")))
        self._writer.executescript(_SET_UP)
        self._commits_are_durable = True  # which of the two `synchronous` settings the writer has now
        for number, migration in enumerate(migrations[version:], version + 1):
            self._migrate(migration, number)

        # There is one for each reading thread, and one more for `read_small`.
        self._readers = [connections.enter_context(closing(_connect(path, "ro"))) for _ in range(READERS + 1)]
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)  # not Trio's default one, so that busy tools never hold up a commit
        self._damage: str | None = None  # the error that showed the file to be corrupt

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
        with self._noting_damage(), _translating_errors():
            return await trio.to_thread.run_sync(self._read, query, limiter=self._reading)

    async def read_small(self, query: Callable[[Reader], T]) -> T:
        """Run the query right here. It waits for no lock, so it takes less time than the trip to a thread."""
        with self._noting_damage(), _translating_errors():
            return self._read(query)

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        with self._noting_damage(), _translating_errors():
            await trio.to_thread.run_sync(self._commit, statements, durable, limiter=self._writing)

    async def reclaim_space(self) -> None:
        with self._noting_damage(), _translating_errors():
            await trio.to_thread.run_sync(self._reclaim_space, limiter=self._writing)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            error_name = getattr(error.__cause__, "sqlite_errorname", "")
            if error_name.startswith(_DAMAGE_ERRORS):
                self._damage = str(error)
            raise

    # The methods below block.

    def _read(self, query: Callable[[Reader], T]) -> T:
        reader = self._readers.pop()
        try:
            reader.execute("BEGIN")
            return query(reader)
        finally:
            reader.rollback()
            self._readers.append(reader)

    def _commit(self, statements: Iterable[Statement], durable: bool) -> None:
        if durable != self._commits_are_durable:
            level = "FULL" if durable else "NORMAL"
            self._writer.execute(f"PRAGMA synchronous = {level}")
            self._commits_are_durable = durable
        with self._writer:  # commits, or rolls back
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, parameters in batched(statements):
                self._writer.execute(sql, parameters)

    def _migrate(self, migration: Sequence[str], number: int) -> None:
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql in migration:
                self._writer.execute(sql)
            self._writer.execute(f"PRAGMA user_version = {number}")

    def _reclaim_space(self) -> None:
        with suppress(sqlite3.OperationalError):  # the disk is full, or a backup is reading; the next time will do
            self._writer.executescript(_RECLAIM_SPACE)
        self._writer.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_S * 1000}")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    """Open a connection that any thread may use, and that begins no transaction by itself."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=BUSY_TIMEOUT_S,
        isolation_level=None,
        check_same_thread=False,
    )


def _schema_version(path: Path) -> int:
    """Read the version without changing the file. Merely closing a writing connection would fold the WAL into it."""
    with closing(_connect(path, "ro")) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
    return int(version)


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"the database failed: {error}") from error


@asynccontextmanager
async def open_database(path: Path, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> AsyncIterator[Sqlite]:
    """Open or create the file and bring its schema up to date. All connections close with the block."""
    with ExitStack() as connections:
        with _translating_errors():
            database = await trio.to_thread.run_sync(Sqlite, path, migrations, connections)
        yield database


def back_up(source: Path, target: Path) -> None:
    """Make one consistent copy, whatever a daemon writes meanwhile. It blocks, and never replaces a file."""
    try:
        with closing(_connect(source, "ro")) as database:
            _copy_into_new_file(database, target)
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"{source} could not be backed up: {error}") from None


def _copy_into_new_file(database: sqlite3.Connection, target: Path) -> None:
    target.touch(0o600, exist_ok=False)
    try:
        database.execute("VACUUM INTO ?", (str(target),))
        with target.open("rb+") as file:
            os.fsync(file.fileno())
    except BaseException:
        target.unlink()
        raise
