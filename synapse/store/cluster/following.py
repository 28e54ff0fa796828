"""Following the logs of sessions that any node may be writing.

The events always come from the database. A notification only says which log to look at, so losing one delays a watcher
until the next poll and loses nothing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import Struct

from synapse.contract.errors import StoreError
from synapse.contract.events import Event
from synapse.store.database import Database, Reader
from synapse.store.log import StoredLog
from synapse.store.tables.rows import EVENT_COLUMNS, to_event
from synapse.store.tables.sessions import StoredSession
from synapse.tasks import Signal

EVENTS_AT_ONCE = 64  # of each session


class _Progress(Struct):
    """What the database says about one followed session."""

    is_open: bool
    latest_sequence: int
    new_events: list[Event]  # the first few after those that the log has


class Followers:
    """Keeps one log up to date for each session that has a watcher on this node. Its watchers share that log."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._logs: dict[int, StoredLog] = {}  # by session id
        self._watchers = Counter[StoredLog]()
        self._stale: set[int] = set()  # the ids of the sessions whose logs may be behind
        self._became_stale = Signal()

    @contextmanager
    def following(self, stored: StoredSession) -> Iterator[StoredLog]:
        """Give the session's log, which is kept up to date for the length of the block."""
        session_id = stored.row.id
        if session_id not in self._logs:
            self._logs[session_id] = StoredLog(self._database, stored.row, stored.latest_sequence)
        log = self._logs[session_id]
        log.appended = max(log.appended, stored.latest_sequence)
        self._watchers[log] += 1
        self.look_at([session_id])
        try:
            yield log
        finally:
            self._watchers[log] -= 1
            if not self._watchers[log]:
                del self._watchers[log]
                self._forget(log)

    def follows(self, project_id: str, thread_id: str) -> bool:
        rows = (log.row for log in self._logs.values())
        return any(row.project_id == project_id and row.thread_id == thread_id for row in rows)

    def look_at(self, session_ids: Iterable[int] | None = None) -> None:
        """Have the logs of these sessions, or of all, brought up to date. Sessions that nobody follows are ignored."""
        if session_ids is None:
            self._stale.update(self._logs)
        else:
            self._stale.update(self._logs.keys() & session_ids)
        self._became_stale.notify()

    async def run(self) -> None:
        """Update the stale logs, until this is cancelled. During an outage, their watchers simply wait."""
        while True:
            while not self._stale:
                await self._became_stale.wait()
            logs = {session_id: self._logs[session_id] for session_id in self._stale if session_id in self._logs}
            self._stale = set()
            with suppress(StoreError):
                await self._update_all(logs)

    async def _update_all(self, logs: dict[int, StoredLog]) -> None:
        cursors = {session_id: log.stored for session_id, log in logs.items()}
        found = await self._database.read(partial(_read_progress, cursors))
        for session_id, log in logs.items():
            progress = found.get(session_id)
            if progress is None:  # the session was deleted
                progress = _Progress(is_open=False, latest_sequence=log.stored, new_events=[])
            self._update(log, progress)

    def _update(self, log: StoredLog, progress: _Progress) -> None:
        if progress.new_events:
            log.extend(progress.new_events)
        log.appended = max(log.appended, progress.latest_sequence)

        if log.stored < progress.latest_sequence:  # there were more than are read at once
            self._stale.add(log.row.id)
        elif log.stored > progress.latest_sequence:
            log.error = StoreError("the database lost events that were shown; its standby was not synchronous")
        elif not progress.is_open:
            log.closed = True
            log.appended = log.stored

        has_ended = log.closed or log.error is not None
        if has_ended:
            self._forget(log)
        if has_ended or progress.new_events:
            log.changed.notify()

    def _forget(self, log: StoredLog) -> None:
        """Stop updating the log. Its session may have a newer log by now, which stays."""
        if self._logs.get(log.row.id) is log:
            del self._logs[log.row.id]


def _read_progress(cursors: dict[int, int], db: Reader) -> dict[int, _Progress]:
    """Read how far each session has come. `cursors` has, by session id, the sequence that its log has reached."""
    sessions_sql = """SELECT id, is_open, COALESCE((SELECT MAX(sequence) FROM events WHERE session_id = id), 0)
        FROM sessions WHERE id = ANY(?::BIGINT[])"""
    found = {
        session_id: _Progress(bool(is_open), latest_sequence, [])
        for session_id, is_open, latest_sequence in db.execute(sessions_sql, [list(cursors)])
    }

    behind = [session_id for session_id, progress in found.items() if progress.latest_sequence > cursors[session_id]]
    if behind:
        events_sql = f"""SELECT id, {EVENT_COLUMNS} FROM unnest(?::BIGINT[], ?::BIGINT[]) AS cursors (id, after),
            LATERAL (SELECT * FROM events WHERE session_id = id AND sequence > after ORDER BY sequence LIMIT ?) AS news
            ORDER BY id, sequence"""
        sequences = [cursors[session_id] for session_id in behind]
        for session_id, *columns in db.execute(events_sql, (behind, sequences, EVENTS_AT_ONCE)):
            found[session_id].new_events.append(to_event(columns))
    return found
