"""A run's timeline: what happened in it, when and by whom, with none of its content.

HTTP, the wire and MCP all serve this one projection. It trusts nothing that the store returns. A damaged row could
put private text where an event's kind belongs, so anything unexpected fails the whole request.
"""

import re
from collections.abc import Sequence
from typing import Any, Protocol, get_args

from synapse.contract.errors import StoreError
from synapse.contract.events import Actor
from synapse.contract.wire.runs import ListRunEvents, Timeline, TimelineEvent

MAX_SEQUENCE = 2**31 - 1

_ACTORS = get_args(Actor)
_KIND = re.compile("[a-z_]{1,64}")


class TimelineSource(Protocol):
    """The two reads that a timeline needs."""

    def project_of(self, run_id: str) -> str | None:
        """Give the id of the run's project, or None if there is no such run."""

    def events_after(self, run_id: str, sequence: int, limit: int) -> Sequence[tuple[Any, Any, Any, Any]]:
        """Give at most `limit` events in order, each as its sequence, kind, actor and time in microseconds."""


def project_timeline(source: TimelineSource, request: ListRunEvents) -> Timeline | None:
    """Give one page. A missing run and another project's both give None, so that they look the same."""
    if source.project_of(request.run_id) != request.project_id:
        return None
    asked_for = request.limit + 1  # The extra event tells whether there is another page.
    rows = source.events_after(request.run_id, request.after_sequence, asked_for)
    if len(rows) > asked_for:
        raise StoreError("the store returned more events of that run than it was asked for")
    events = [_to_event(row) for row in rows]
    _check_order(events, request.after_sequence)
    page = events[: request.limit]
    has_more = len(events) > len(page)
    next_after_sequence = page[-1].sequence if page else request.after_sequence
    return Timeline(page, has_more, next_after_sequence)


def _to_event(row: Sequence[Any]) -> TimelineEvent:
    match row:
        case (sequence, str(kind), actor, created_us) if _is_count(sequence) and _is_count(created_us):
            if sequence <= MAX_SEQUENCE and _KIND.fullmatch(kind) and actor in _ACTORS:
                return TimelineEvent(sequence, kind, actor, created_us // 1000)
    raise StoreError("an event of that run is malformed")


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0  # `isinstance` would let a bool pass.


def _check_order(events: list[TimelineEvent], after_sequence: int) -> None:
    previous = after_sequence
    for event in events:
        if event.sequence <= previous:
            raise StoreError("the events of that run are out of order")
        previous = event.sequence
