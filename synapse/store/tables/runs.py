"""The table `runs`, across sessions, and each run's own events. A session's log writes both."""

from typing import Any

import msgspec
from msgspec import Struct

from synapse.contract.events import ApprovalRequired, TurnQueued
from synapse.contract.runs import TRANSITIONS, Run, Undone
from synapse.contract.values import is_id
from synapse.store.database import Reader, Statement
from synapse.store.tables.rows import EVENT_COLUMNS, RUN_COLUMN_NAMES, to_column, to_event, to_run

_RUN_COLUMNS = ", ".join(f"runs.{name}" for name in RUN_COLUMN_NAMES)
# CROSS JOIN makes SQLite join the tables in this order, starting from the runs.
_SELECT_PLACED = f"""SELECT runs.project_id, thread_id, title, path, {_RUN_COLUMNS}
    FROM runs CROSS JOIN sessions CROSS JOIN projects
    WHERE sessions.id = session_id AND projects.id = runs.project_id"""


class PlacedRun(Struct):
    """A run, with the session and the project that it belongs to."""

    project_id: str
    thread_id: str
    title: str  # the session's
    workspace_path: str  # the project's folder
    run: Run

    @property
    def cursor(self) -> str:
        """What to give `page` to go on after this run."""
        return f"{self.run.created_us}-{self.run.id}"


def get(db: Reader, project_id: str, run_id: str) -> PlacedRun | None:
    if not is_id(run_id):
        return None
    found = _select_placed(db, {"runs.project_id = ?": [project_id], "runs.id = ?": [run_id]})
    return found[0] if found else None


def page(
    db: Reader, project_id: str | None, status: str | None, id_prefix: str, cursor: str | None, limit: int
) -> list[PlacedRun]:
    """List runs, latest first. Sub-agents' runs are left out, unless runs are asked for by an `id_prefix`."""
    conditions: dict[str, list[object]] = {}
    if project_id:
        conditions["runs.project_id = ?"] = [project_id]
    if status:
        conditions["status = ?"] = [status]
    if cursor:
        created_us, _, run_id = cursor.partition("-")
        conditions["(runs.created_us, runs.id) < (?, ?)"] = [int(created_us), run_id]
    if id_prefix:
        conditions["runs.id >= ? AND runs.id < ?"] = [id_prefix, f"{id_prefix}g"]  # "g" follows every hex digit
    else:
        conditions["parent_id IS NULL"] = []

    wants_unfinished = status in TRANSITIONS
    if wants_unfinished:  # there are few of them, and they have an index of their own
        conditions["runs.id IN (SELECT id FROM runs WHERE ended_us IS NULL)"] = []
    age = "runs.created_us"
    if id_prefix or wants_unfinished:
        age += " + 0"  # keeps the planner from walking all runs by age, when sorting the few that match is quicker
    return _select_placed(db, conditions, f"ORDER BY {age} DESC, runs.id DESC LIMIT {limit}")


def _select_placed(db: Reader, conditions: dict[str, list[object]], ending: str = "") -> list[PlacedRun]:
    """Select the runs that meet all `conditions`, each of which is SQL with its parameters."""
    sql = f"{_SELECT_PLACED} AND {' AND '.join(conditions)} {ending}"
    parameters = [value for values in conditions.values() for value in values]
    return [
        PlacedRun(project_id, thread_id, title, path, to_run(run_columns))
        for project_id, thread_id, title, path, *run_columns in db.execute(sql, parameters)
    ]


def note_undone(run_id: str, undone: Undone) -> Statement:
    return "UPDATE runs SET undone = ? WHERE id = ?", [(to_column(undone), run_id)]


# A run's events. The index by run leaves deltas out, so each query that should use it says `is_delta = 0`.


def question(db: Reader, run_id: str) -> ApprovalRequired:
    """Give the latest request for approval of a run that waits."""
    sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 AND kind = 'approval_required'
        ORDER BY turn_sequence DESC LIMIT 1"""
    [row] = db.execute(sql, (run_id,))
    payload = to_event(row).decode()
    assert isinstance(payload, ApprovalRequired)
    return payload


def queued_prompt(db: Reader, run_id: str) -> TurnQueued:
    """Give the first event of a run that never started, which holds its prompt."""
    sql = "SELECT payload FROM events WHERE run_id = ? AND is_delta = 0 AND turn_sequence = 1"
    [(payload,)] = db.execute(sql, (run_id,))
    return msgspec.json.decode(payload, type=TurnQueued)


def last_sequence(db: Reader, run_id: str) -> int:
    """Give the place in its session's log of the run's latest event that is no delta, or 0 if it has none."""
    sql = "SELECT sequence FROM events WHERE run_id = ? AND is_delta = 0 ORDER BY turn_sequence DESC LIMIT 1"
    rows = list(db.execute(sql, (run_id,)))
    return int(rows[0][0]) if rows else 0


class Timelines:
    """The two queries that the projection of a run's timeline needs, on one snapshot."""

    def __init__(self, db: Reader) -> None:
        self._db = db

    def project_of(self, run_id: str) -> str | None:
        if not is_id(run_id):
            return None
        rows = list(self._db.execute("SELECT project_id FROM runs WHERE id = ?", (run_id,)))
        return rows[0][0] if rows else None

    def events_after(self, run_id: str, sequence: int, limit: int) -> list[Any]:
        sql = """SELECT turn_sequence, kind, actor, created_us FROM events
            WHERE run_id = ? AND is_delta = 0 AND turn_sequence > ? ORDER BY turn_sequence LIMIT ?"""
        return list(self._db.execute(sql, (run_id, sequence, limit)))


# Pruning. Once a run has ended, its whole messages repeat all that its deltas said.


class UnprunedRun(Struct):
    """A run that has ended and still has its deltas."""

    id: str
    session_id: int
    first_sequence: int


def unpruned(db: Reader, ended_before_us: int, limit: int) -> list[UnprunedRun]:
    sql = "SELECT id, session_id, first_sequence FROM runs WHERE pruned = 0 AND ended_us < ? LIMIT ?"
    return [UnprunedRun(*row) for row in db.execute(sql, (ended_before_us, limit))]


def drop_deltas(run: UnprunedRun) -> list[Statement]:
    # Deltas have no index by run, so the range keeps this from reading the session's whole log.
    delete = """DELETE FROM events WHERE session_id = ? AND is_delta = 1 AND run_id = ?
        AND sequence BETWEEN ? AND (SELECT MAX(sequence) FROM events WHERE run_id = ? AND is_delta = 0)"""
    return [
        (delete, [(run.session_id, run.id, run.first_sequence, run.id)]),
        ("UPDATE runs SET pruned = 1 WHERE id = ?", [(run.id,)]),
    ]
