"""The stored records, and how they map to rows."""

import secrets
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from synapse.contract.events import Event, Usage
from synapse.contract.runs import Mode, Run, RunSpec, Status, Undone, Worktree
from synapse.contract.values import now_us
from synapse.store.database import Statement

T = TypeVar("T")


class ProjectRow(Struct):
    id: str
    path: str
    created_us: int
    trusted: str | None  # the fingerprint of the settings that the user agreed to
    settings: str | None  # as a node last saw them, for those that cannot reach the folder


class SessionRow(Struct):
    id: int
    project_id: str
    thread_id: str
    title: str
    created_us: int
    updated_us: int
    listed: bool = False  # it was created, forked or given a turn, rather than only opened
    is_open: bool = False
    forked_from: str | None = None
    bound_alias: str | None = None  # chosen by the user, over the settings
    bound_mode: Mode | None = None
    worktree: Worktree | None = None
    alias: str | None = None  # the model last bound or used
    model: str | None = None
    turns: int = 0
    last_status: Status | None = None
    last_error: str | None = None
    usage: Usage = Usage()
    context_tokens: int = 0
    context_size: int | None = None
    root_id: int | None = None  # for a sub-agent's session: the user's, with which it is deleted
    node: str | None = None  # the name of the one that it last worked on

    @classmethod
    def new(cls, project_id: str, thread_id: str) -> "SessionRow":
        now = now_us()
        return cls(secrets.randbits(63), project_id, thread_id, f"session {thread_id}", now, now)

    @property
    def exists(self) -> bool:
        return self.listed or self.is_open


SESSION_COLUMNS = ", ".join(SessionRow.__struct_fields__)
RUN_COLUMN_NAMES = ["plan" if name == "spec" else name for name in Run.__struct_fields__]
RUN_COLUMNS = ", ".join(RUN_COLUMN_NAMES)
EVENT_COLUMNS = "sequence, turn_sequence, run_id, kind, payload"
INSERT_EVENT = """INSERT INTO events
    (session_id, sequence, turn_sequence, run_id, kind, is_delta, created_us, actor, payload)"""


def _upsert(table: str, columns: Sequence[str], fixed: int) -> str:
    """The first `fixed` columns never change."""
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns[fixed:])
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        f"ON CONFLICT (id) DO UPDATE SET {changes}"
    )


_SAVE_SESSION = _upsert("sessions", (*SessionRow.__struct_fields__, "search_text"), fixed=3)
_SAVE_RUN = _upsert("runs", ("session_id", "project_id", *RUN_COLUMN_NAMES), fixed=5)


_decode_usage = msgspec.json.Decoder(Usage).decode


def save_session(row: SessionRow) -> Statement:
    # Folded here, because SQLite and PostgreSQL disagree on the case of anything but ASCII.
    search_text = "\n".join(filter(None, (row.title, row.thread_id, row.alias, row.model))).casefold()
    return _SAVE_SESSION, [(*map(to_column, astuple(row)), search_text)]


def save_runs(session: SessionRow, runs: Sequence[Run]) -> Statement:
    return _SAVE_RUN, [(session.id, session.project_id, *map(to_column, astuple(run))) for run in runs]


def to_column(value: object) -> object:
    if isinstance(value, Struct):
        return msgspec.json.encode(value).decode()
    return int(value) if isinstance(value, bool) else value


def _from_json(text: Any, kind: type[T]) -> T | None:
    return msgspec.json.decode(text, type=kind) if text else None


def to_session(row: Sequence[Any]) -> SessionRow:
    session = SessionRow(*row)
    session.listed, session.is_open = bool(session.listed), bool(session.is_open)
    session.worktree = _from_json(session.worktree, Worktree)
    session.usage = _decode_usage(row[SessionRow.__struct_fields__.index("usage")])
    return session


def to_run(row: Sequence[Any]) -> Run:
    run = Run(row[0], msgspec.json.decode(row[1], type=RunSpec), *row[2:])
    run.undone = _from_json(run.undone, Undone)
    run.usage = _decode_usage(row[Run.__struct_fields__.index("usage")])
    return run


def to_event(row: Sequence[Any]) -> Event:
    return Event(row[0], row[1], row[2], row[3], msgspec.Raw(row[4].encode()))
