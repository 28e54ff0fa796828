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
from synapse.runtime.service.operations import Operations
from synapse.runtime.sessions.feed import SessionFeed
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Reader, Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import SessionRow

MAX_LISTED_UNDONE_PATHS = 20

operations = Operations()


@operations.handler
async def read_history(request: ReadHistory, session: SessionRuntime, store: Store) -> History:
    row = session.row
    first, last = _wanted_turns(row, request)
    turns = await store.read(lambda db: _newest_that_fit(db, row.id, first, last))
    start = last - len(turns) + 1 if turns else 0
    entries = [entry for turn in turns for entry in turn]
    return History(entries, start, last, row.turns, has_more=start > 1, available=row.turns > 0)


@operations.handler
async def list_turns(request: ListTurns, session: SessionRuntime, store: Store) -> TurnPlaces:
    session.require_stored()
    row = session.row
    first, last = _wanted_turns(row, request)
    runs = await store.read(lambda db: session_table.turns(db, row.id, first, last))
    places = []
    for run in runs:
        undone_paths = run.undone.paths[:MAX_LISTED_UNDONE_PATHS] if run.undone else []
        places.append(TurnPlace(run.id, run.number or 0, run.first_sequence - 1, undone_paths))
    return TurnPlaces(row.title, row.worktree, places, runs[0].parent_id if runs else None)


@operations.handler
async def read_events(request: ReadEvents, session: SessionRuntime) -> EventPage:
    session.require_open()
    log = session.log
    await log.flush()
    feed = SessionFeed(log, request, request.scan_limit)
    events = await feed.read(request.limit)
    return EventPage(
        session=request.session,
        events=events,
        cursor=Cursor(feed.cursor),
        scanned_through=Cursor(feed.cursor),
        latest_sequence=max(log.stored, feed.cursor),
        has_more=feed.cursor < log.stored,
    )


def _wanted_turns(row: SessionRow, request: ReadHistory | ListTurns) -> tuple[int, int]:
    """The numbers of the first and the last."""
    last = row.turns if request.before_turn is None else min(row.turns, request.before_turn - 1)
    return last - request.limit + 1, last


def _newest_that_fit(db: Reader, session_id: int, first: int, last: int) -> list[list[Entry]]:
    """The entries of each turn, oldest first. If even the newest turn alone does not fit, it is abridged."""
    page: list[list[Entry]] = []
    entries = 0
    size = 0
    for run in reversed(session_table.turns(db, session_id, first, last)):
        turn = fold_turn(session_table.run_events(db, session_id, run))
        for entry in turn:
            if entry.changes and run.undone:
                entry.reverted_paths = run.undone.paths
        entries += len(turn)
        size += json_size(turn)
        if entries > MAX_HISTORY_ENTRIES or size > MAX_HISTORY_BYTES:
            return page or [abridge(turn, MAX_HISTORY_ENTRIES, MAX_HISTORY_BYTES)]
        page.insert(0, turn)
    return page
