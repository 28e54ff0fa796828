"""One session's log.

Appending an event is immediate and never yields. The event waits here until the store's writer is ready, which then
commits it together with the rows that it has changed. Readers see an event only after that commit, so nobody is ever
shown what a crash could take back.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec

from synapse.contract.errors import ServiceError, StoreError
from synapse.contract.events import Actor, Event, Fragment, Payload, TurnFailed, UsageUpdated
from synapse.contract.runs import Run, Status, next_status
from synapse.contract.values import now_us, today
from synapse.store.database import Database, Statement
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import INSERT_EVENT, SessionRow, save_runs, save_session
from synapse.store.tables.sessions import EVENT_OVERHEAD, StoredSession
from synapse.store.writer import StoreWriter
from synapse.tasks import Signal

TAIL_BYTES = 16 * 1024  # kept beyond the latest commit; a reader that is further behind reads the store
PAGE_BYTES = 896 * 1024
ANNOUNCED = "announced"  # the topic that tells a cluster of new announcements

_INSERT_EVENT = f"{INSERT_EVENT} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_ANNOUNCE = "INSERT INTO announcements SELECT COALESCE(MAX(position), 0) + 1, ?, ?, ?, ?, ?, ?, ?, ? FROM announcements"
_SPEND = """INSERT INTO spending VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, project_id, model)
    DO UPDATE SET tokens = spending.tokens + excluded.tokens, cost_usd = spending.cost_usd + excluded.cost_usd"""


class Announcer:
    """Names the kinds of event that are also numbered across all sessions, for the dispatcher's consumers."""

    def __init__(self) -> None:
        self.kinds: frozenset[str] = frozenset()
        self.stored = Signal()  # one of them has been committed


@dataclass(slots=True)
class _Unwritten:
    sequence: int
    turn_sequence: int
    run_id: str
    payload: Payload
    created_us: int
    actor: Actor
    later_text: list[str] = field(default_factory=list)  # of the fragments that have joined this one while it waited


class StoredLog:
    """The side of a log that readers see: a short tail in memory, with the store behind it."""

    def __init__(self, database: Database, row: SessionRow, latest_sequence: int) -> None:
        self.row = row
        self.appended = latest_sequence  # the sequence number of the latest event
        self.stored = latest_sequence  # and of the latest that is on disk
        self.error: ServiceError | None = None
        self.closed = False
        self.changed = Signal()
        self._database = database
        self._tail: deque[Event] = deque()
        self._tail_bytes = 0

    @property
    def is_all_stored(self) -> bool:
        return self.stored == self.appended

    async def read(self, after: int, limit: int) -> list[Event]:
        """Stored events after a cursor, at most a frame's worth. If the tail has them, this does not yield."""
        if after >= self.stored:
            return []
        if self._tail and self._tail[0].sequence <= after + 1 and self._tail_bytes <= PAGE_BYTES:
            unread = list(takewhile(lambda event: event.sequence > after, reversed(self._tail)))
            unread.reverse()
            return unread[:limit]
        session_id = self.row.id
        through = self.stored
        return await self._database.read(
            lambda db: session_table.events_between(db, session_id, after, through, limit, PAGE_BYTES)
        )

    def extend(self, stored: list[Event]) -> None:
        """Add the events of one commit to the tail, from which older ones drop out."""
        while self._tail_bytes > TAIL_BYTES:
            self._tail_bytes -= len(self._tail.popleft().payload) + EVENT_OVERHEAD
        for event in stored:
            self._tail.append(event)
            self._tail_bytes += len(event.payload) + EVENT_OVERHEAD
        self.stored = stored[-1].sequence

    def drop_tail(self) -> None:
        self._tail.clear()
        self._tail_bytes = 0


class SessionLog(StoredLog):
    """A log that can be appended to.

    If a commit fails, memory is ahead of the disk for good. The log is then *broken*: it takes no more writes, and
    its session must be loaded anew.
    """

    def __init__(
        self,
        database: Database,
        writer: StoreWriter,
        announcer: Announcer,
        stored: StoredSession,
        on_break: Callable[[], None],
    ):
        super().__init__(database, stored.row, stored.latest_sequence)
        self.turn_lengths: dict[str, int] = {}  # the latest `turn_sequence` of each unfinished run
        self._writer = writer
        self._announcer = announcer
        self._on_break = on_break
        self._committing: list[Event] = []
        # What waits for the next commit:
        self._is_queued = False
        self._unwritten: list[_Unwritten] = []
        self._row_changed = False
        self._changed_runs: dict[str, Run] = {}
        self._other_statements: list[Statement] = []

    def append(self, run: Run, payload: Payload, actor: Actor | None = None) -> None:
        """Add an event, and bring its run up to date. Both commit together."""
        self._queue()
        if not isinstance(payload, Fragment):
            self._writer.require_fsync()
        elif self._unwritten:
            # Fragments of one stream merge while they wait, so a slow disk gets fewer and longer events.
            last = self._unwritten[-1]
            if isinstance(last.payload, Fragment) and last.payload.stream == payload.stream:
                last.later_text.append(payload.text)
                return

        status = next_status(run.status, payload)  # first, since it refuses an event that the run cannot take
        self.appended += 1
        turn_sequence = self.turn_lengths.get(run.id, 0) + 1
        self.turn_lengths[run.id] = turn_sequence
        event = _Unwritten(self.appended, turn_sequence, run.id, payload, now_us(), actor or payload.by)
        self._unwritten.append(event)
        if isinstance(payload, UsageUpdated):
            self._count_usage(run, payload)
        if status != run.status:
            self._change_status(run, status, event)
        if payload.kind in self._announcer.kinds and not run.parent_id:
            self._announce(run, event)

    def save_row(self, row: SessionRow) -> None:
        """Replace the session's row. It commits with the events that are appended now."""
        self._queue()
        self._writer.require_fsync()
        self.row = row
        self._row_changed = True

    async def flush(self) -> None:
        """Wait until all that was appended is on disk."""
        target = self.appended
        while self.stored < target:
            if self.error:
                raise self.error
            await self.changed.wait()

    def check_writable(self) -> None:
        if self.error:
            raise self.error
        if self.closed:
            raise ServiceError("closed", "the session was closed meanwhile")

    def close(self) -> None:
        """Take no more writes. Those that are queued still commit, and readers still get them."""
        self.closed = True
        self._on_break = lambda: None  # it refers to the session, which would then wait for the cycle collector
        self.changed.notify()

    def fail(self, error: ServiceError) -> None:
        """Break the log. Whoever writes to it or waits for it from now on gets the error."""
        if not self.error:
            self.error = error
            self._on_break()
            self.changed.notify()

    def _queue(self) -> None:
        self.check_writable()
        if not self._is_queued:
            self._is_queued = True
            self._writer.queue(self)
            self._writer.wake(self.row.id)

    def _count_usage(self, run: Run, usage: UsageUpdated) -> None:
        run.usage = usage.turn
        self._changed_runs[run.id] = run
        if not run.parent_id:  # a sub-agent's usage is also an event of the run at the top
            tokens = usage.last_input + usage.last_output
            spent = self.row.project_id, today(), run.spec.endpoint.model, tokens, usage.last_cost_usd
            self._other_statements.append((_SPEND, [spent]))

    def _change_status(self, run: Run, status: Status, event: _Unwritten) -> None:
        run.status = status
        run.first_sequence = run.first_sequence or event.sequence
        self._changed_runs[run.id] = run
        if status == "running":
            run.started_us = run.started_us or event.created_us
        elif status not in ("queued", "waiting"):
            run.ended_us = event.created_us
            run.reason = event.payload.reason if isinstance(event.payload, TurnFailed) else None
            del self.turn_lengths[run.id]

    def _announce(self, run: Run, event: _Unwritten) -> None:
        of_event = event.turn_sequence, event.payload.kind, event.actor, event.created_us
        self._other_statements.append((_ANNOUNCE, [(self.row.project_id, run.id, *of_event, run.status, run.reason)]))
        self._writer.wake(ANNOUNCED)

    # The store's writer calls these two.

    def take_writes(self) -> list[Statement]:
        statements = []
        if self._row_changed:
            statements.append(save_session(self.row))
        if self._changed_runs:
            statements.append(save_runs(self.row, list(self._changed_runs.values())))
        statements += self._other_statements
        statements.append((_INSERT_EVENT, [self._encode(each) for each in self._unwritten]))

        self._is_queued = False
        self._unwritten = []
        self._row_changed = False
        self._changed_runs = {}
        self._other_statements = []
        return statements

    def settle(self, error: StoreError | None) -> None:
        committed = self._committing
        self._committing = []
        if error:
            self.fail(error)
        elif committed:
            self.extend(committed)
            if any(event.kind in self._announcer.kinds for event in committed):
                self._announcer.stored.notify()
        self.changed.notify()

    def _encode(self, event: _Unwritten) -> tuple[object, ...]:
        """Give the event's row, and keep it for the tail. So it is encoded once, for the store and every watcher."""
        payload = event.payload
        if isinstance(payload, Fragment):
            payload.text += "".join(event.later_text)
        encoded = msgspec.json.encode(payload)
        place = event.sequence, event.turn_sequence, event.run_id, payload.kind
        self._committing.append(Event(*place, msgspec.Raw(encoded)))
        is_delta = int(isinstance(payload, Fragment))
        return self.row.id, *place, is_delta, event.created_us, event.actor, encoded.decode()
