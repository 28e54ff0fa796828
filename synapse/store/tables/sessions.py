"""Everything that is read about sessions, runs and events. Each function runs in a reading thread."""

import re
from collections.abc import Iterator

from msgspec import Struct

from synapse.contract.events import Event
from synapse.contract.runs import Run
from synapse.contract.wire.unattended import DaySpent
from synapse.store.database import Reader
from synapse.store.tables.rows import (
    EVENT_COLUMNS,
    RUN_COLUMNS,
    SESSION_COLUMNS,
    SessionRow,
    to_event,
    to_run,
    to_session,
)

EVENT_OVERHEAD = 200  # bytes that an event takes beyond its payload, in a frame or in memory
AT_WORK = "ended_us IS NULL AND status <> 'waiting' AND parent_id IS NULL"  # a user's Run that runs or is queued


class StoredSession(Struct):
    row: SessionRow
    latest_sequence: int = 0
    unfinished: list[Run] = []  # in the order of submission


def find_session(db: Reader, project_id: str, thread_id: str) -> StoredSession | None:
    sql = f"SELECT {SESSION_COLUMNS} FROM sessions WHERE project_id = ? AND thread_id = ?"
    for row in map(to_session, db.execute(sql, (project_id, thread_id))):
        [(latest,)] = db.execute("SELECT MAX(sequence) FROM events WHERE session_id = ?", (row.id,))
        runs = db.execute(
            f"SELECT {RUN_COLUMNS} FROM runs WHERE session_id = ? AND ended_us IS NULL ORDER BY first_sequence",
            (row.id,),
        )
        return StoredSession(row, latest or 0, list(map(to_run, runs)))
    return None


def search_sessions(db: Reader, project_id: str, text: str, limit: int, offset: int) -> tuple[list[SessionRow], int]:
    matching, parameters = "FROM sessions WHERE project_id = ? AND listed = 1", [project_id]
    if text:
        matching += " AND search_text LIKE ? ESCAPE '!'"
        parameters.append("%" + re.sub("[!%_]", r"!\g<0>", text.casefold()) + "%")
    [(total,)] = db.execute(f"SELECT COUNT(*) {matching}", parameters)
    rows = db.execute(
        f"SELECT {SESSION_COLUMNS} {matching} ORDER BY updated_us DESC, id DESC LIMIT ? OFFSET ?",
        (*parameters, limit, offset),
    )
    return list(map(to_session, rows)), total


def sessions_at_work(db: Reader) -> list[tuple[str, str]]:
    """The project and thread of each user's session that has a running or queued Run, oldest first."""
    sql = f"""SELECT sessions.project_id, thread_id, runs.created_us FROM runs JOIN sessions ON sessions.id = session_id
        WHERE {AT_WORK}"""
    return list(dict.fromkeys(row[:2] for row in sorted(db.execute(sql, ()), key=lambda row: row[2])))


def orphans(db: Reader) -> list[tuple[str, str]]:
    """The sessions of sub-agents that are unfinished, though their parent has ended."""
    sql = """SELECT sessions.project_id, thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE ended_us IS NULL AND (SELECT ended_us FROM runs AS parent WHERE id = runs.parent_id) IS NOT NULL"""
    return list(db.execute(sql, ()))


def overdue(db: Reader, now_us: int) -> list[tuple[str, str]]:
    """The sessions whose Run has passed its deadline while it waits for an approval."""
    sql = """SELECT sessions.project_id, thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE ended_us IS NULL AND status = 'waiting' AND deadline_us < ?"""
    return list(db.execute(sql, (now_us,)))


def spending(db: Reader, project_id: str | None, first_day: str) -> list[DaySpent]:
    sql = """SELECT day, model, SUM(tokens), SUM(cost_usd) FROM spending
        WHERE day >= ? AND ? IN ('', project_id) GROUP BY day, model ORDER BY day, model"""
    return [
        DaySpent(day, model, int(tokens), cost)
        for day, model, tokens, cost in db.execute(sql, (first_day, project_id or ""))
    ]


def turns(db: Reader, session_id: int, first: int, last: int) -> list[Run]:
    sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE session_id = ? AND number BETWEEN ? AND ? ORDER BY number"
    return list(map(to_run, db.execute(sql, (session_id, first, last))))


def latest_turn(db: Reader, project_id: str, thread_id: str | None) -> str:
    """The id of the latest that the model still sees, in that session or the project's latest. Empty if none."""
    sql = f"""SELECT {RUN_COLUMNS} FROM runs WHERE number IS NOT NULL AND session_id = (SELECT id FROM sessions
        WHERE project_id = ? AND listed = 1 AND thread_id = COALESCE(?, thread_id) ORDER BY updated_us DESC LIMIT 1)
        ORDER BY number DESC"""
    runs = map(to_run, db.execute(sql, (project_id, thread_id)))
    return next((run.id for run in runs if not (run.undone and run.undone.conversation)), "")


def events_between(db: Reader, session_id: int, after: int, through: int, limit: int, size: int) -> list[Event]:
    """At most `limit` events, and after the first no more than fit in `size` bytes."""
    sql = f"""SELECT {EVENT_COLUMNS} FROM events
        WHERE session_id = ? AND sequence > ? AND sequence <= ? ORDER BY sequence LIMIT ?"""
    found: list[Event] = []
    for event in map(to_event, db.execute(sql, (session_id, after, through, limit))):
        size -= len(event.payload) + EVENT_OVERHEAD
        if found and size < 0:
            break
        found.append(event)
    return found


def run_events(db: Reader, session_id: int, run: Run) -> Iterator[Event]:
    """A Run's events. Deltas are left out once it has ended, as its whole messages then repeat them."""
    if run.ended_us is None:
        sql = f"""SELECT {EVENT_COLUMNS} FROM events
            WHERE session_id = ? AND sequence >= ? AND run_id = ? ORDER BY sequence"""
        return map(to_event, db.execute(sql, (session_id, run.first_sequence, run.id)))
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 ORDER BY turn_sequence"
    return map(to_event, db.execute(sql, (run.id,)))


def count_messages(db: Reader, session_id: int, through_turn: int) -> int:
    sql = """SELECT COUNT(*) FROM runs JOIN events ON events.run_id = runs.id AND is_delta = 0
        WHERE runs.session_id = ? AND number <= ?
        AND kind IN ('user_message', 'answer_completed', 'tool_batch_started', 'tool_finished')"""
    [(count,)] = db.execute(sql, (session_id, through_turn))
    return int(count)
