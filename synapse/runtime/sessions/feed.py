"""Readers of a session's log. Each is only a cursor, so a slow one holds up nobody and keeps nothing in memory."""

from typing import Any

from synapse.contract.errors import ServiceError
from synapse.contract.events import ENDING_KINDS, Event
from synapse.contract.runs import Run
from synapse.contract.values import json_size
from synapse.contract.wire.events import EventFilter, EventsRequest, WatchEvents
from synapse.contract.wire.request import SessionRef
from synapse.store.log import StoredLog
from synapse.store.tables.sessions import EVENT_OVERHEAD

RUN_MAX_EVENT_BYTES = 8 * 1024**2
RUN_PAGE_SIZE = 1024


class SessionFeed:
    """The events of a session that pass a request's filter. Stored and live events come by the same way."""

    def __init__(self, log: StoredLog, request: EventsRequest[Any], page_size: int) -> None:
        if request.after > log.appended:
            raise ServiceError("invalid_cursor", f"the cursor is beyond the latest event, {log.appended}")
        self.cursor = request.after
        self.finished = False
        self._log = log
        self._request = request
        self._page_size = page_size

    async def read(self, limit: int) -> list[Event]:
        """Examine one page of stored events, and give at most `limit` that pass the filter."""
        stored = self._log.stored
        page = await self._log.read(self.cursor, self._page_size)
        if not page:  # whatever lay between was pruned or deleted
            self.cursor = max(self.cursor, stored)
        found: list[Event] = []
        for event in page:
            if self._request.filter.matches(event):
                if self._is_too_large(event):
                    if found:  # the next read fails
                        break
                    raise ServiceError("event_too_large", f"event {event.sequence} exceeds `max_event_bytes`")
                found.append(event)
            self.cursor = event.sequence
            if len(found) == limit:
                break
        return found

    async def next_events(self) -> list[Event]:
        """Wait for at least one event. An empty list means that the session has closed."""
        log = self._log
        while True:
            if self.cursor < log.stored:
                if found := await self.read(self._page_size):
                    return found
            elif log.error:
                raise log.error
            elif log.closed and log.is_all_stored:
                return []
            else:
                await log.changed.wait()

    def _is_too_large(self, event: Event) -> bool:
        limit = self._request.max_event_bytes
        may_be = len(event.payload) + EVENT_OVERHEAD > limit  # which spares encoding almost every event
        return may_be and json_size(event) > limit


class RunFeed(SessionFeed):
    """One run's events, through its ending."""

    def __init__(self, log: StoredLog, run: Run, after: int, ending: int | None) -> None:
        """`ending` is the sequence number of the run's last event, if it has ended."""
        session = SessionRef(log.row.project_id, log.row.thread_id)
        start = max(after, run.first_sequence - 1)
        only_this_run = EventFilter(kinds=[], turn_ids=[run.id])
        super().__init__(log, WatchEvents(session, start, RUN_MAX_EVENT_BYTES, only_this_run), RUN_PAGE_SIZE)
        self.finished = ending is not None and ending <= after

    async def next_events(self) -> list[Event]:
        if self.finished:
            return []
        found = await super().next_events()
        self.finished = not found or found[-1].kind in ENDING_KINDS
        return found
