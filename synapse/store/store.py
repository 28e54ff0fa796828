"""The store's face. Reads are awaited. Writes are queued, and are safe once `flush` returns."""

import hashlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from synapse.contract.errors import StoreError
from synapse.contract.events import Usage
from synapse.contract.health import Health
from synapse.contract.runs import Run, Undone
from synapse.contract.values import new_id, now_us
from synapse.contract.wire.request import SessionRef
from synapse.store.database import Database, NewerSchema, Reader, Topic
from synapse.store.log import Announcer, SessionLog
from synapse.store.sqlite.database import back_up, open_database
from synapse.store.tables.rows import INSERT_EVENT, ProjectRow, SessionRow, save_runs, save_session, to_column
from synapse.store.tables.sessions import StoredSession
from synapse.store.writer import StoreWriter
from synapse.tasks import open_background

__all__ = ["NewerSchema", "Reader", "Store", "back_up", "digest", "open_database", "open_store"]

T = TypeVar("T")

KEEP_DELTAS_US = 10 * 60 * 10**6
KEEP_RECEIPTS_US = 7 * 24 * 3600 * 10**6
PROBE_BYTES = 256 * 1024
PRUNE_BATCH = 20  # runs in one commit, so that live sessions never wait long behind it

_COPIED_BY_A_FORK = {
    "attachments": "id, project_id, name, mime, size, created_us, revision",
    "attachment_parts": "id, start, created_us, data",
}


def digest(*parts: str) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


class Store:
    def __init__(self, database: Database, writer: StoreWriter) -> None:
        self.database, self._writer = database, writer
        self.announcer = Announcer()

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Run a query that sees every write queued so far."""
        await self.settled()
        return await self.database.read(query)

    async def read_stored(self, query: Callable[[Reader], T]) -> T:
        """Run a small query on what is on disk now, which is all that any client has been told."""
        return await self.database.read_small(query)

    async def settled(self) -> None:
        await self._writer.settled()

    async def flush(self) -> None:
        if error := await self._writer.settled():
            raise error

    async def probe(self) -> None:
        """After a failure, find out whether it works again, since no request may come while it is not ready."""
        if self._writer.last_error:
            self.write("INSERT INTO receipts VALUES ('probe', '', 0, '', ?)", " " * PROBE_BYTES)
            self.write("DELETE FROM receipts WHERE digest = 'probe'")
            self._writer.reclaim_space()
            await self.settled()

    def health(self) -> Health:
        return self.database.health(self._writer.last_error)

    @property
    def outage(self) -> StoreError | None:
        return self.database.outage

    def open_log(self, stored: StoredSession, on_break: Callable[[], None]) -> SessionLog:
        return SessionLog(self.database, self._writer, self.announcer, stored, on_break)

    async def register_project(self, path: str) -> ProjectRow:
        while not (found := await self.project_at(path)):
            sql = "INSERT INTO projects (id, path, created_us) VALUES (?, ?, ?) ON CONFLICT (path) DO NOTHING"
            self.write(sql, new_id(), path, now_us())
            await self.flush()
        return found

    async def project_at(self, path: str) -> ProjectRow | None:
        return next(iter(await self._projects("WHERE path = ?", path)), None)

    async def project(self, project_id: str) -> ProjectRow | None:
        return next(iter(await self._projects("WHERE id = ?", project_id)), None)

    async def projects(self, limit: int, offset: int) -> tuple[list[ProjectRow], int]:
        [(total,)] = await self.select("SELECT COUNT(*) FROM projects")
        return await self._projects("ORDER BY created_us, id LIMIT ? OFFSET ?", limit, offset), total

    async def fact(self, name: str) -> str:
        return next((row[0] for row in await self.select("SELECT value FROM facts WHERE name = ?", name)), "")

    def trust(self, project_id: str, fingerprint: str | None) -> None:
        self.write("UPDATE projects SET trusted = ? WHERE id = ?", fingerprint, project_id)

    def note_undone(self, run_id: str, undone: Undone) -> None:
        self.write("UPDATE runs SET undone = ? WHERE id = ?", to_column(undone), run_id)

    async def allowances(self, project_id: str) -> set[tuple[str, str]]:
        rows = await self.select("SELECT allowance FROM allowances WHERE project_id = ?", project_id)
        return {msgspec.json.decode(row[0], type=tuple[str, str]) for row in rows}

    def allow(self, project_id: str, tool: str, subject: str) -> None:
        sql = "INSERT INTO allowances (project_id, digest, allowance) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.write(sql, project_id, digest(tool, subject), msgspec.json.encode((tool, subject)).decode())

    async def receipt(self, key: str) -> tuple[str, str] | None:
        """The digest of the request, and its result."""
        return next(iter(await self.select("SELECT request, result FROM receipts WHERE digest = ?", key)), None)

    def save_receipt(self, key: str, session: SessionRef, request: str, result: str) -> None:
        sql = "INSERT INTO receipts (digest, session, created_us, request, result) VALUES (?, ?, ?, ?, ?)"
        self.write(sql, key, digest(session.project_id, session.thread_id), now_us(), request, result)

    def fork_session(self, parent: SessionRow, child: SessionRow, runs: Sequence[Run]) -> None:
        copies = [replace(run, id=new_id(), usage=Usage()) for run in runs]
        copy_events = f"""{INSERT_EVENT}
            SELECT ?, sequence, turn_sequence, ?, kind, is_delta, created_us, actor, payload
            FROM events WHERE run_id = ? AND is_delta = 0"""
        self._writer.queue(save_session(child))
        self._writer.queue(save_runs(child, copies))
        self._writer.queue((copy_events, [(child.id, new.id, old.id) for new, old in zip(copies, runs, strict=True)]))
        for table, columns in _COPIED_BY_A_FORK.items():
            self.write(
                f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE session_id = ?", child.id, parent.id
            )

    def delete_session(self, row: SessionRow) -> None:
        """The receipt of an idempotency key stays. It holds only ids."""
        self.write("DELETE FROM receipts WHERE session = ? AND request = ''", digest(row.project_id, row.thread_id))
        family = "SELECT id FROM sessions WHERE id = ? OR root_id = ?"
        for table in ("events", "runs", *_COPIED_BY_A_FORK):
            self.write(f"DELETE FROM {table} WHERE session_id IN ({family})", row.id, row.id)
        self.write(f"DELETE FROM sessions WHERE id IN ({family})", row.id, row.id)
        self._writer.wake(row.id)
        self._writer.reclaim_space()

    async def prune(self, now: int) -> None:
        """Drop the deltas of runs that ended a while ago, and receipts that no retry needs any more."""
        due = "SELECT session_id, first_sequence, id FROM runs WHERE pruned = 0 AND ended_us < ? LIMIT ?"
        drop_deltas = """DELETE FROM events WHERE session_id = ? AND is_delta = 1 AND run_id = ?
            AND sequence BETWEEN ? AND (SELECT MAX(sequence) FROM events WHERE run_id = ? AND is_delta = 0)"""
        while runs := await self.select(due, now - KEEP_DELTAS_US, PRUNE_BATCH):
            for session_id, first_sequence, run_id in runs:
                self.write(drop_deltas, session_id, run_id, first_sequence, run_id)
                self.write("UPDATE runs SET pruned = 1 WHERE id = ?", run_id)
            self._writer.reclaim_space()
            await self.flush()
        if await self.select("SELECT 1 FROM receipts WHERE created_us < ? LIMIT 1", now - KEEP_RECEIPTS_US):
            self.write("DELETE FROM receipts WHERE created_us < ?", now - KEEP_RECEIPTS_US)

    async def _projects(self, clause: str, *parameters: object) -> list[ProjectRow]:
        rows = await self.select(f"SELECT id, path, created_us, trusted, settings FROM projects {clause}", *parameters)
        return [ProjectRow(*row) for row in rows]

    async def select(self, sql: str, *parameters: object) -> list[Any]:
        return await self.read(lambda db: list(db.execute(sql, parameters)))

    async def select_value(self, sql: str, *parameters: object) -> Any:
        rows = await self.select(sql, *parameters)
        return rows[0][0] if rows else None

    def write(self, sql: str, *parameters: object) -> None:
        self._writer.queue((sql, [parameters]))

    def wake(self, topic: Topic) -> None:
        self._writer.wake(topic)


@asynccontextmanager
async def open_store(database: Database) -> AsyncIterator[Store]:
    async with open_background() as background:
        writer = StoreWriter(database)
        background.start_soon(writer.run)
        store = Store(database, writer)
        yield store
        if not store.outage:
            await store.flush()
