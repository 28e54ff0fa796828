"""Reading what a session has stored: as turns for people, or as raw events."""

from synapse.contract.history import Entry, abridge, fold_turn
from synapse.contract.values import json_size
from synapse.contract.wire.events import Cursor, EventPage, ReadEvents
from synapse.contract.wire.sessions import (
    MAX_HISTORY_BYTES,
    MAX_HISTORY_ENTRIES,
    History,
    ListTurns,
    ReadHistory,
    TurnPlace,
    TurnPlaces,
)
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.feed import SessionFeed
from synapse.store.store import Reader
from synapse.store.tables import sessions as session_table

operations = Operations()


@operations.handler
async def read_history(call: Call, request: ReadHistory) -> History:
    row = (await call.session(request.session)).row
    total = row.turns
    last = min(total, (request.before_turn or total + 1) - 1)
    turns = await call.store.read(lambda db: _page(db, row.id, last - request.limit + 1, last))
    first = last - len(turns) + 1 if turns else 0
    return History([entry for turn in turns for entry in turn], first, last, total, first > 1, total > 0)


@operations.handler
async def list_turns(call: Call, request: ListTurns) -> TurnPlaces:
    row = (await (await call.router.manager(request.project)).stored_session(request.session.thread_id)).row
    last = min(row.turns, (request.before_turn or row.turns + 1) - 1)
    runs = await call.store.read(lambda db: session_table.turns(db, row.id, last - request.limit + 1, last))
    places = [
        TurnPlace(run.id, run.number or 0, run.first_sequence - 1, run.undone.paths[:20] if run.undone else [])
        for run in runs
    ]
    return TurnPlaces(row.title, row.worktree, places, runs[0].parent_id if runs else None)


@operations.handler
async def read_events(call: Call, request: ReadEvents) -> EventPage:
    log = (await call.open_session(request.session)).log
    await log.flush()
    feed = SessionFeed(log, request, request.scan_limit)
    events = await feed.read(request.limit)
    cursor = Cursor(feed.cursor)
    return EventPage(request.session, events, cursor, cursor, max(log.stored, feed.cursor), feed.cursor < log.stored)


def _page(db: Reader, session_id: int, first: int, last: int) -> list[list[Entry]]:
    """As many of the newest turns in the range as fit."""
    page: list[list[Entry]] = []
    entries = size = 0
    for run in reversed(session_table.turns(db, session_id, first, last)):
        turn = fold_turn(session_table.run_events(db, session_id, run))
        for entry in turn:
            if entry.changes and run.undone:
                entry.reverted_paths = run.undone.paths
        entries, size = entries + len(turn), size + json_size(turn)
        if entries > MAX_HISTORY_ENTRIES or size > MAX_HISTORY_BYTES:
            return page or [abridge(turn, MAX_HISTORY_ENTRIES, MAX_HISTORY_BYTES)]
        page.insert(0, turn)
    return page
