"""One session's log. Appending is immediate; readers see an event only once it is stored."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from synapse.contract.errors import ServiceError, StoreError
from synapse.contract.events import Actor, Event, Fragment, Payload, TurnFailed, UsageUpdated
from synapse.contract.runs import Run, next_status
from synapse.contract.values import now_us, today
from synapse.store.database import Database, Statement
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import INSERT_EVENT, SessionRow, save_runs, save_session
from synapse.store.tables.sessions import EVENT_OVERHEAD, StoredSession
from synapse.store.writer import StoreWriter
from synapse.tasks import Signal

TAIL_BYTES = 16 * 1024  # beyond the latest commit; a reader further behind than this reads the store
PAGE_BYTES = 896 * 1024
ANNOUNCED = "announced"

_INSERT_EVENT = f"{INSERT_EVENT} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"


_ANNOUNCE = "INSERT INTO announcements SELECT COALESCE(MAX(position), 0) + 1, ?, ?, ?, ?, ?, ?, ?, ? FROM announcements"
_SPEND = """INSERT INTO spending VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, project_id, model)
    DO UPDATE SET tokens = spending.tokens + excluded.tokens, cost_usd = spending.cost_usd + excluded.cost_usd"""


class Announcer:
    """Events of these kinds are also numbered across all sessions, for the dispatcher's consumers."""

    def __init__(self) -> None:
        self.kinds: frozenset[str] = frozenset()
        self.stored = Signal()


@dataclass(slots=True)
class _Unwritten:
    sequence: int
    turn_sequence: int
    run_id: str
    payload: Payload
    created_us: int
    actor: Actor
    later_text: list[str]  # of the deltas that joined this one while it waited


class StoredLog:
    """The side that readers see: a short tail in memory, with the store behind it."""

    def __init__(self, database: Database, row: SessionRow, latest_sequence: int) -> None:
        self._database, self.row = database, row
        self.appended = self.stored = latest_sequence
        self.error: ServiceError | None = None
        self.closed = False
        self.changed = Signal()
        self._tail: deque[Event] = deque()
        self._tail_bytes = 0

    async def read(self, after: int, limit: int) -> list[Event]:
        """Stored events after a cursor, a frame's worth at most. From the tail, this never yields."""
        if after >= self.stored:
            return []
        if self._tail and self._tail[0].sequence <= after + 1 and self._tail_bytes <= PAGE_BYTES:
            unread = list(takewhile(lambda event: event.sequence > after, reversed(self._tail)))
            return unread[::-1][:limit]
        session_id, through = self.row.id, self.stored
        return await self._database.read(
            lambda db: session_table.events_between(db, session_id, after, through, limit, PAGE_BYTES)
        )

    def drop_tail(self) -> None:
        self._tail.clear()
        self._tail_bytes = 0

    def extend(self, stored: list[Event]) -> None:
        while self._tail_bytes > TAIL_BYTES:
            self._tail_bytes -= len(self._tail.popleft().payload) + EVENT_OVERHEAD
        for event in stored:
            self._tail.append(event)
            self._tail_bytes += len(event.payload) + EVENT_OVERHEAD
        self.stored = stored[-1].sequence


class SessionLog(StoredLog):
    """If a commit fails, memory is ahead of the disk for good: the log breaks, and must be loaded anew."""

    def __init__(
        self,
        database: Database,
        writer: StoreWriter,
        announcer: Announcer,
        stored: StoredSession,
        on_break: Callable[[], None],
    ):
        super().__init__(database, stored.row, stored.latest_sequence)
        self._writer, self._announcer, self._on_break = writer, announcer, on_break
        self._beside: list[Statement] = []  # what commits with the events
        self.turn_lengths: dict[str, int] = {}  # the latest turn_sequence of each unfinished Run
        self._unwritten: list[_Unwritten] = []
        self._changed_runs: dict[str, Run] = {}
        self._row_changed = self._queued = False
        self._committing: list[Event] = []

    def append(self, run: Run, payload: Payload, actor: Actor | None = None) -> None:
        """Add an event. The Run row that it changes commits with it."""
        self._queue()
        if not isinstance(payload, Fragment):
            self._writer.require_fsync()
        elif self._unwritten:
            last = self._unwritten[-1]
            if isinstance(last.payload, Fragment) and last.payload.stream == payload.stream:
                last.later_text.append(payload.text)
                return
        status, now = next_status(run.status, payload), now_us()
        self.appended += 1
        length = self.turn_lengths[run.id] = self.turn_lengths.get(run.id, 0) + 1
        self._unwritten.append(_Unwritten(self.appended, length, run.id, payload, now, actor or payload.by, []))
        if isinstance(payload, UsageUpdated):
            run.usage, self._changed_runs[run.id] = payload.turn, run
            if not run.parent_id:
                tokens, model = payload.last_input + payload.last_output, run.spec.endpoint.model
                self._beside.append((_SPEND, [(self.row.project_id, today(), model, tokens, payload.last_cost_usd)]))
        if status != run.status:
            run.status, run.first_sequence = status, run.first_sequence or self.appended
            self._changed_runs[run.id] = run
            if status == "running":
                run.started_us = run.started_us or now
            elif status not in ("queued", "waiting"):
                run.ended_us, run.reason = now, payload.reason if isinstance(payload, TurnFailed) else None
                del self.turn_lengths[run.id]
        if payload.kind in self._announcer.kinds and not run.parent_id:
            facts = length, payload.kind, actor or payload.by, now, run.status, run.reason
            self._beside.append((_ANNOUNCE, [(self.row.project_id, run.id, *facts)]))
            self._writer.wake(ANNOUNCED)

    def save_row(self) -> None:
        self._queue()
        self._writer.require_fsync()
        self._row_changed = True

    async def flush(self) -> None:
        """Wait until all that was appended is on disk."""
        target = self.appended
        while self.stored < target:
            if self.error:
                raise self.error
            await self.changed.wait()

    def close(self) -> None:
        """Take no more writes. Those already queued still commit, and readers still get them."""
        self.closed = True
        self._on_break = lambda: None  # or the session, which owns this, would wait for the cycle collector
        self.changed.notify()

    def fail(self, error: ServiceError) -> None:
        """Whoever writes or waits from now on gets the error."""
        if not self.error:
            self.error = error
            self._on_break()
            self.changed.notify()

    def _queue(self) -> None:
        if self.error:
            raise self.error
        if self.closed:
            raise ServiceError("closed", "the session was closed meanwhile")
        if not self._queued:
            self._queued = True
            self._writer.queue(self)
            self._writer.wake(self.row.id)

    def take_writes(self) -> list[Statement]:
        self._queued = False
        statements = [save_session(self.row)] if self._row_changed else []
        if self._changed_runs:
            statements.append(save_runs(self.row, list(self._changed_runs.values())))
        rows = []
        for item in self._unwritten:
            payload = item.payload
            if isinstance(payload, Fragment):
                payload.text += "".join(item.later_text)
            encoded = msgspec.json.encode(payload)
            place = item.sequence, item.turn_sequence, item.run_id, payload.kind
            self._committing.append(Event(*place, msgspec.Raw(encoded)))
            is_delta = int(isinstance(payload, Fragment))
            rows.append((self.row.id, *place, is_delta, item.created_us, item.actor, encoded.decode()))
        statements += *self._beside, (_INSERT_EVENT, rows)
        self._unwritten, self._changed_runs, self._beside, self._row_changed = [], {}, [], False
        return statements

    def settle(self, error: StoreError | None) -> None:
        committed, self._committing = self._committing, []
        if error:
            self.fail(error)
        elif committed:
            self.extend(committed)
            if any(event.kind in self._announcer.kinds for event in committed):
                self._announcer.stored.notify()
        self.changed.notify()
