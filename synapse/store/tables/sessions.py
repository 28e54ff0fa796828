"""The table `sessions`, and what is read, copied or deleted by session: its runs, its events and its attachments.

The ordinary writes to a session go through its log, in `log.py`.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from synapse.contract.events import Event, Usage
from synapse.contract.runs import Run
from synapse.contract.values import new_id
from synapse.contract.wire.unattended import DaySpent
from synapse.store.database import Reader, Statement
from synapse.store.tables.rows import (
    EVENT_COLUMNS,
    INSERT_EVENT,
    RUN_COLUMNS,
    SESSION_COLUMNS,
    SessionRow,
    save_runs,
    save_session,
    to_event,
    to_run,
    to_session,
)

EVENT_OVERHEAD = 200  # bytes that an event takes beyond its payload, in a frame or in memory
AT_WORK = "ended_us IS NULL AND status <> 'waiting' AND parent_id IS NULL"  # a user's run that is running or queued


class StoredSession(Struct):
    """What is needed to load a session."""

    row: SessionRow
    latest_sequence: int = 0
    unfinished: list[Run] = []  # in the order of submission


# Finding sessions


def find_session(db: Reader, project_id: str, thread_id: str) -> StoredSession | None:
    session_sql = f"SELECT {SESSION_COLUMNS} FROM sessions WHERE project_id = ? AND thread_id = ?"
    found = list(db.execute(session_sql, (project_id, thread_id)))
    if not found:
        return None
    row = to_session(found[0])

    [(latest_sequence,)] = db.execute("SELECT MAX(sequence) FROM events WHERE session_id = ?", (row.id,))
    runs_sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE session_id = ? AND ended_us IS NULL ORDER BY first_sequence"
    unfinished = [to_run(each) for each in db.execute(runs_sql, (row.id,))]
    return StoredSession(row, latest_sequence or 0, unfinished)


def search_sessions(db: Reader, project_id: str, text: str, limit: int, offset: int) -> tuple[list[SessionRow], int]:
    """Give a page of the listed sessions whose title, id or model holds `text`, latest first, and the number of all."""
    matching = "FROM sessions WHERE project_id = ? AND listed = 1"
    parameters = [project_id]
    if text:
        escaped = re.sub("[!%_]", r"!\g<0>", text.casefold())
        matching += " AND search_text LIKE ? ESCAPE '!'"
        parameters.append(f"%{escaped}%")

    [(total,)] = db.execute(f"SELECT COUNT(*) {matching}", parameters)
    sql = f"SELECT {SESSION_COLUMNS} {matching} ORDER BY updated_us DESC, id DESC LIMIT ? OFFSET ?"
    rows = db.execute(sql, (*parameters, limit, offset))
    return [to_session(row) for row in rows], total


def sessions_at_work(db: Reader) -> list[tuple[str, str]]:
    """Give the project and thread of each user's session that has a running or queued run, oldest run first."""
    sql = f"""SELECT runs.created_us, sessions.project_id, thread_id
        FROM runs JOIN sessions ON sessions.id = session_id WHERE {AT_WORK}"""
    rows = sorted(db.execute(sql, ()))  # an ORDER BY could make the planner walk all runs by age
    one_for_each_run = [(project_id, thread_id) for _, project_id, thread_id in rows]
    return list(dict.fromkeys(one_for_each_run))


def orphans(db: Reader) -> list[tuple[str, str]]:
    """Give the project and thread of each sub-agent whose run is unfinished although its parent's has ended."""
    sql = """SELECT sessions.project_id, thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE ended_us IS NULL AND (SELECT ended_us FROM runs AS parent WHERE id = runs.parent_id) IS NOT NULL"""
    return list(db.execute(sql, ()))


def overdue(db: Reader, now_us: int) -> list[tuple[str, str]]:
    """Give the project and thread of each session whose run has passed its deadline while it waits for an approval."""
    sql = """SELECT sessions.project_id, thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE ended_us IS NULL AND status = 'waiting' AND deadline_us < ?"""
    return list(db.execute(sql, (now_us,)))


# A session's runs and events


def turns(db: Reader, session_id: int, first: int, last: int) -> list[Run]:
    """Give the session's runs with the numbers from `first` to `last`. A run gets its number when it starts."""
    sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE session_id = ? AND number BETWEEN ? AND ? ORDER BY number"
    return [to_run(row) for row in db.execute(sql, (session_id, first, last))]


def latest_turn(db: Reader, project_id: str, thread_id: str | None) -> str:
    """Give the id of the latest run that the model still sees, or "" if there is none.

    With no `thread_id`, it looks in the project's latest session.
    """
    session = """SELECT id FROM sessions WHERE project_id = ? AND listed = 1 AND thread_id = COALESCE(?, thread_id)
        ORDER BY updated_us DESC LIMIT 1"""
    sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE number IS NOT NULL AND session_id = ({session}) ORDER BY number DESC"
    for row in db.execute(sql, (project_id, thread_id)):
        run = to_run(row)
        is_forgotten = run.undone is not None and run.undone.conversation
        if not is_forgotten:
            return run.id
    return ""


def events_between(db: Reader, session_id: int, after: int, through: int, limit: int, size: int) -> list[Event]:
    """Give at most `limit` events, and no more than fit in `size` bytes. The first is given whatever its size."""
    sql = f"""SELECT {EVENT_COLUMNS} FROM events
        WHERE session_id = ? AND sequence > ? AND sequence <= ? ORDER BY sequence LIMIT ?"""
    found: list[Event] = []
    used = 0
    for row in db.execute(sql, (session_id, after, through, limit)):
        event = to_event(row)
        used += len(event.payload) + EVENT_OVERHEAD
        if found and used > size:
            break
        found.append(event)
    return found


def run_events(db: Reader, session_id: int, run: Run) -> Iterator[Event]:
    """Give a run's events. Its deltas are left out once it has ended, as its whole messages then repeat them."""
    if run.ended_us is None:
        sql = f"""SELECT {EVENT_COLUMNS} FROM events
            WHERE session_id = ? AND sequence >= ? AND run_id = ? ORDER BY sequence"""
        rows = db.execute(sql, (session_id, run.first_sequence, run.id))
    else:
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 ORDER BY turn_sequence"
        rows = db.execute(sql, (run.id,))
    return map(to_event, rows)


def count_messages(db: Reader, session_id: int, through_turn: int) -> int:
    """Count the messages of the session's runs up to that number."""
    sql = """SELECT COUNT(*) FROM runs JOIN events ON events.run_id = runs.id AND is_delta = 0
        WHERE runs.session_id = ? AND number <= ?
        AND kind IN ('user_message', 'answer_completed', 'tool_batch_started', 'tool_finished')"""
    [(count,)] = db.execute(sql, (session_id, through_turn))
    return int(count)


def spending(db: Reader, project_id: str | None, first_day: str) -> list[DaySpent]:
    """Give what the sessions of one project, or of all, have spent on each day and model since `first_day`."""
    sql = """SELECT day, model, SUM(tokens), SUM(cost_usd) FROM spending
        WHERE day >= ? AND ? IN ('', project_id) GROUP BY day, model ORDER BY day, model"""
    rows = db.execute(sql, (first_day, project_id or ""))
    return [DaySpent(day, model, int(tokens), cost) for day, model, tokens, cost in rows]


# Forking and deleting


def fork(parent: SessionRow, child: SessionRow, runs: Sequence[Run]) -> list[Statement]:
    """Store the child with copies of the runs. A copy has a new id, no deltas, and no usage, since it cost nothing."""
    copies = [replace(run, id=new_id(), usage=Usage()) for run in runs]
    copy_events = f"""{INSERT_EVENT}
        SELECT ?, sequence, turn_sequence, ?, kind, is_delta, created_us, actor, payload
        FROM events WHERE run_id = ? AND is_delta = 0"""
    copy_attachments = """INSERT INTO attachments
        SELECT ?, id, project_id, name, mime, size, created_us, revision FROM attachments WHERE session_id = ?"""
    copy_parts = """INSERT INTO attachment_parts
        SELECT ?, id, start, created_us, data FROM attachment_parts WHERE session_id = ?"""
    return [
        save_session(child),
        save_runs(child, copies),
        (copy_events, [(child.id, copy.id, run.id) for copy, run in zip(copies, runs, strict=True)]),
        (copy_attachments, [(child.id, parent.id)]),
        (copy_parts, [(child.id, parent.id)]),
    ]


def delete(row: SessionRow) -> list[Statement]:
    """Delete the session and its sub-agents' sessions, with all that they hold."""
    family = "SELECT id FROM sessions WHERE id = ? OR root_id = ?"
    parameters = [(row.id, row.id)]
    statements: list[Statement] = []
    for table in ("events", "runs", "attachments", "attachment_parts"):
        statements.append((f"DELETE FROM {table} WHERE session_id IN ({family})", parameters))
    statements.append((f"DELETE FROM sessions WHERE id IN ({family})", parameters))
    return statements
