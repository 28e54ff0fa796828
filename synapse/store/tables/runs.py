"""Reading Runs across sessions. Each function runs in a reading thread."""

from typing import Any

import msgspec
from msgspec import Struct

from synapse.contract.events import ApprovalRequired, TurnQueued
from synapse.contract.runs import TRANSITIONS, Run
from synapse.contract.values import is_id
from synapse.store.database import Reader
from synapse.store.tables.rows import EVENT_COLUMNS, RUN_COLUMN_NAMES, to_event, to_run

_RUN_COLUMNS = ", ".join(f"runs.{name}" for name in RUN_COLUMN_NAMES)
_SELECT = f"""SELECT runs.project_id, thread_id, title, path, {_RUN_COLUMNS}
    FROM runs CROSS JOIN sessions CROSS JOIN projects
    WHERE sessions.id = session_id AND projects.id = runs.project_id"""


class PlacedRun(Struct):
    project_id: str
    thread_id: str
    title: str
    workspace_path: str
    run: Run

    @property
    def cursor(self) -> str:
        return f"{self.run.created_us}-{self.run.id}"


def get(db: Reader, project_id: str, run_id: str) -> PlacedRun | None:
    found = _select(db, {"runs.project_id = ?": [project_id], "runs.id = ?": [run_id]}) if is_id(run_id) else []
    return found[0] if found else None


def page(
    db: Reader, project_id: str | None, status: str | None, id_prefix: str, cursor: str | None, limit: int
) -> list[PlacedRun]:
    """Latest first, without sub-agents' runs unless one is asked for by its id."""
    created, _, run_id = (cursor or "").partition("-")
    conditions: dict[str, list[object]] = {}
    if project_id:
        conditions["runs.project_id = ?"] = [project_id]
    if status:
        conditions["status = ?"] = [status]
    if cursor:
        conditions["(runs.created_us, runs.id) < (?, ?)"] = [int(created), run_id]
    if id_prefix:
        conditions["runs.id >= ? AND runs.id < ?"] = [id_prefix, f"{id_prefix}g"]
    else:
        conditions["parent_id IS NULL"] = []
    if status in TRANSITIONS:  # there are few, and they have an index of their own
        conditions["runs.id IN (SELECT id FROM runs WHERE ended_us IS NULL)"] = []
    order = "runs.created_us + 0" if id_prefix or status in TRANSITIONS else "runs.created_us"
    return _select(db, conditions, f"ORDER BY {order} DESC, runs.id DESC LIMIT {limit}")


def question(db: Reader, run_id: str) -> ApprovalRequired:
    """The latest of a Run that waits."""
    sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE run_id = ? AND is_delta = 0 AND kind = 'approval_required'
        ORDER BY turn_sequence DESC LIMIT 1"""
    [payload] = (to_event(row).decode() for row in db.execute(sql, (run_id,)))
    assert isinstance(payload, ApprovalRequired)
    return payload


def queued_prompt(db: Reader, run_id: str) -> TurnQueued:
    """Of a Run that never started."""
    sql = "SELECT payload FROM events WHERE run_id = ? AND is_delta = 0 AND turn_sequence = 1"
    [(payload,)] = db.execute(sql, (run_id,))
    return msgspec.json.decode(payload, type=TurnQueued)


def _select(db: Reader, conditions: dict[str, list[object]], ending: str = "") -> list[PlacedRun]:
    sql = f"{_SELECT} AND {' AND '.join(conditions)} {ending}"
    rows = db.execute(sql, [value for values in conditions.values() for value in values])
    return [PlacedRun(row[0], row[1], row[2], row[3], to_run(row[4:])) for row in rows]


def last_sequence(db: Reader, run_id: str) -> int:
    sql = "SELECT sequence FROM events WHERE run_id = ? AND is_delta = 0 ORDER BY turn_sequence DESC LIMIT 1"
    return next((int(row[0]) for row in db.execute(sql, (run_id,))), 0)


class Timelines:
    def __init__(self, db: Reader) -> None:
        self._db = db

    def project_of(self, run_id: str) -> str | None:
        rows = self._db.execute("SELECT project_id FROM runs WHERE id = ?", (run_id,)) if is_id(run_id) else ()
        return next((row[0] for row in rows), None)

    def events_after(self, run_id: str, sequence: int, limit: int) -> list[Any]:
        sql = """SELECT turn_sequence, kind, actor, created_us FROM events
            WHERE run_id = ? AND is_delta = 0 AND turn_sequence > ? ORDER BY turn_sequence LIMIT ?"""
        return list(self._db.execute(sql, (run_id, sequence, limit)))
