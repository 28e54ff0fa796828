"""Reading the logs of sessions that any node may be writing. A notification only says where to look."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from operator import itemgetter

from synapse.contract.errors import StoreError
from synapse.contract.events import Event
from synapse.store.database import Database, Reader
from synapse.store.log import StoredLog
from synapse.store.tables.rows import EVENT_COLUMNS, to_event
from synapse.store.tables.sessions import StoredSession
from synapse.tasks import Signal

EVENTS_AT_ONCE = 64  # of each session


class Followers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._logs: dict[int, StoredLog] = {}
        self._readers = Counter[StoredLog]()
        self._stale: set[int] = set()
        self._work = Signal()

    @contextmanager
    def following(self, stored: StoredSession) -> Iterator[StoredLog]:
        session_id = stored.row.id
        log = self._logs.setdefault(session_id, StoredLog(self._database, stored.row, stored.latest_sequence))
        log.appended = max(log.appended, stored.latest_sequence)
        self._readers[log] += 1
        self.look_at([session_id])
        try:
            yield log
        finally:
            self._readers[log] -= 1
            if not self._readers[log]:
                del self._readers[log]
                if self._logs.get(session_id) is log:
                    del self._logs[session_id]

    def follows(self, project_id: str, thread_id: str) -> bool:
        return any((log.row.project_id, log.row.thread_id) == (project_id, thread_id) for log in self._logs.values())

    def look_at(self, session_ids: Iterable[int] | None = None) -> None:
        self._stale |= self._logs.keys() & (self._logs if session_ids is None else session_ids)
        self._work.notify()

    async def run(self) -> None:
        """Through an outage, watchers simply wait."""
        while True:
            while not self._stale:
                await self._work.wait()
            logs, self._stale = {each: self._logs[each] for each in self._stale if each in self._logs}, set()
            with suppress(StoreError):
                cursors = {session_id: log.stored for session_id, log in logs.items()}
                states, news = await self._database.read(partial(_changes, cursors))
                for session_id, log in logs.items():
                    self._update(log, *states.get(session_id, (False, log.stored)), news.get(session_id))

    def _update(self, log: StoredLog, is_open: bool, latest: int, events: list[Event] | None) -> None:
        if events:
            log.extend(events)
        log.appended = max(log.appended, latest)
        if log.stored < latest:
            self._stale.add(log.row.id)
        elif latest < log.stored:
            log.error = StoreError("the database lost events that were shown; its standby was not synchronous")
        elif not is_open:
            log.closed, log.appended = True, log.stored
        if (log.closed or log.error) and self._logs.get(log.row.id) is log:
            del self._logs[log.row.id]
        if events or log.closed or log.error:
            log.changed.notify()


def _changes(cursors: dict[int, int], db: Reader) -> tuple[dict[int, tuple[bool, int]], dict[int, list[Event]]]:
    sql = """SELECT id, is_open, (SELECT MAX(sequence) FROM events WHERE session_id = id)
        FROM sessions WHERE id = ANY(?::BIGINT[])"""
    states = {row[0]: (bool(row[1]), row[2] or 0) for row in db.execute(sql, [list(cursors)])}
    if not (behind := [each for each, (_, latest) in states.items() if latest > cursors[each]]):
        return states, {}
    sql = f"""SELECT {EVENT_COLUMNS}, id FROM unnest(?::BIGINT[], ?::BIGINT[]) AS cursors (id, after), LATERAL
        (SELECT * FROM events WHERE session_id = id AND sequence > after ORDER BY sequence LIMIT ?) AS news
        ORDER BY id, sequence"""
    rows = db.execute(sql, (behind, [cursors[each] for each in behind], EVENTS_AT_ONCE))
    return states, {session_id: list(map(to_event, found)) for session_id, found in groupby(rows, itemgetter(-1))}
