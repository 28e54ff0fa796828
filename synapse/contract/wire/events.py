"""Reading and watching a session's log."""

from typing import Annotated

from msgspec import Meta, Struct, field

from synapse.contract.events import PAYLOADS, UNUSED_KINDS, Event
from synapse.contract.wire.connection import Failure
from synapse.contract.wire.request import Id, Params, Permission, R, Request, SessionRef, SessionRequest, text

# These are the methods of the notifications that a watch sends.
EVENT = "runtime.event"
SUBSCRIPTION_COMPLETE = "runtime.subscription.complete"
SUBSCRIPTION_ERROR = "runtime.subscription.error"


class EventFilter(Params):
    """Selects events by their kind and their run. An empty list matches everything."""

    kinds: list[str]
    turn_ids: list[Id]

    def __post_init__(self) -> None:
        unknown = set(self.kinds) - PAYLOADS.keys() - UNUSED_KINDS
        if unknown:
            raise ValueError(f"unknown event kind {min(unknown)[:64]!r}")

    def matches(self, event: Event) -> bool:
        if self.kinds and event.kind not in self.kinds:
            return False
        return not self.turn_ids or event.turn_id in self.turn_ids


class EventsRequest(SessionRequest[R]):
    """An operation on the events of a session that come after the sequence number `after`."""

    needs = Permission.SESSION_READ
    after: Annotated[int, Meta(ge=0)] = 0
    max_event_bytes: Annotated[int, Meta(ge=1024, le=8 * 1024 * 1024)] = 1024 * 1024
    filter: EventFilter = field(default_factory=lambda: EventFilter([], []))


class Cursor(Struct):
    """A place in a session's log."""

    sequence: int


class EventPage(Struct):
    """A page of stored events. The next page comes after `cursor`."""

    session: SessionRef
    events: list[Event]
    cursor: Cursor
    scanned_through: Cursor | None
    latest_sequence: int
    has_more: bool


class ReadEvents(EventsRequest[EventPage]):
    """Read one page of stored events."""

    method = "events.read"
    limit: Annotated[int, Meta(ge=1, le=1024)] = 256
    scan_limit: Annotated[int, Meta(ge=1, le=4096)] = 1024  # At most this many are tested against the filter.


class Watching(Struct):
    """A watch that has begun."""

    subscription_id: str
    cursor: int


class WatchEvents(EventsRequest[Watching]):
    """Receive the stored events after a cursor, then live ones, with no gap and no repeat."""

    method = "events.watch"
    queue_size: Annotated[int, Meta(ge=1, le=4096)] = 1024


class Unwatched(Struct):
    """Whether there was such a watch to end."""

    removed: bool


class UnwatchEvents(Request[Unwatched]):
    """End one of this connection's watches."""

    method = "events.unwatch"
    needs = Permission.CONNECT
    subscription_id: Annotated[str, text(max_bytes=128)]


class Notification(Struct, omit_defaults=True):
    """The parameters of a watch's notifications: an event, the watch's completion, or its failure."""

    subscription_id: str
    event: Event | None = None
    cursor: int | None = None
    error: Failure | None = None
