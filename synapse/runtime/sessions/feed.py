"""A reader of a session's log. It is only a cursor, so a slow one holds up nobody and nothing."""

from typing import Any

from synapse.contract.errors import ServiceError
from synapse.contract.events import ENDING_KINDS, Event
from synapse.contract.runs import Run
from synapse.contract.values import json_size
from synapse.contract.wire.events import EventFilter, EventsRequest, WatchEvents
from synapse.contract.wire.request import SessionRef
from synapse.store.log import StoredLog
from synapse.store.tables.sessions import EVENT_OVERHEAD


class SessionFeed:
    def __init__(self, log: StoredLog, request: EventsRequest[Any], page: int) -> None:
        if request.after > log.appended:
            raise ServiceError("invalid_cursor", f"the cursor is beyond the latest event, {log.appended}")
        self._log, self._request, self._page = log, request, page
        self.cursor, self.finished = request.after, False

    async def read(self, limit: int) -> list[Event]:
        """Examine one page of stored events, and return at most `limit` that pass the filter."""
        found: list[Event] = []
        stored = self._log.stored
        page = await self._log.read(self.cursor, self._page)
        if not page:  # what lay between was pruned or deleted
            self.cursor = max(self.cursor, stored)
        for event in page:
            if self._request.filter.matches(event):
                if self._too_large(event):
                    if found:
                        break
                    raise ServiceError("event_too_large", f"event {event.sequence} exceeds `max_event_bytes`")
                found.append(event)
            self.cursor = event.sequence
            if len(found) == limit:
                break
        return found

    async def next_events(self) -> list[Event]:
        log = self._log
        while True:
            if self.cursor < log.stored:
                if found := await self.read(self._page):
                    return found
            elif log.error:
                raise log.error
            elif log.closed and log.stored == log.appended:
                return []
            else:
                await log.changed.wait()

    def _too_large(self, event: Event) -> bool:
        limit = self._request.max_event_bytes
        return len(event.payload) + EVENT_OVERHEAD > limit and json_size(event) > limit


class RunFeed(SessionFeed):
    """One Run's events, through its ending. `last` is that event's sequence, or 0 while there is none."""

    def __init__(self, log: StoredLog, run: Run, after: int, last: int) -> None:
        ref, only_this = SessionRef(log.row.project_id, log.row.thread_id), EventFilter([], [run.id])
        super().__init__(log, WatchEvents(ref, max(after, run.first_sequence - 1), 2**23, only_this), 1024)
        self.finished = 0 < last <= after

    async def next_events(self) -> list[Event]:
        found = [] if self.finished else await super().next_events()
        self.finished = not found or found[-1].kind in ENDING_KINDS
        return found
