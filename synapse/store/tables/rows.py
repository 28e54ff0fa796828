"""The stored records, and how they map to rows."""

import secrets
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from synapse.contract.events import Event, Usage
from synapse.contract.runs import Mode, Run, RunSpec, Status, Undone, Worktree
from synapse.contract.values import now_us
from synapse.store.database import Statement

T = TypeVar("T")


class ProjectRow(Struct, frozen=True):
    """A registered folder."""

    id: str
    path: str
    created_us: int
    trusted: str | None  # the fingerprint of the settings that the user agreed to
    settings: str | None  # as a node last saw them, for those that cannot reach the folder


class SessionRow(Struct, frozen=True):
    """What is stored of a session beside its log. Only its `SessionRuntime` replaces it with a changed one."""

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
        """Whether clients know of it. Any id can be loaded, and is then an empty session that does not exist."""
        return self.listed or self.is_open


SESSION_COLUMNS = ", ".join(SessionRow.__struct_fields__)
# The column of a run's spec is named `plan`.
RUN_COLUMN_NAMES = ["plan" if name == "spec" else name for name in Run.__struct_fields__]
RUN_COLUMNS = ", ".join(RUN_COLUMN_NAMES)
EVENT_COLUMNS = "sequence, turn_sequence, run_id, kind, payload"
INSERT_EVENT = """INSERT INTO events
    (session_id, sequence, turn_sequence, run_id, kind, is_delta, created_us, actor, payload)"""


def _upsert(table: str, columns: Sequence[str], fixed: int) -> str:
    """The statement that adds a row or updates it. The first `fixed` columns never change."""
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns[fixed:])
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        f"ON CONFLICT (id) DO UPDATE SET {changes}"
    )


_SAVE_SESSION = _upsert("sessions", (*SessionRow.__struct_fields__, "search_text"), fixed=3)
_SAVE_RUN = _upsert("runs", ("session_id", "project_id", *RUN_COLUMN_NAMES), fixed=5)
_decode_usage = msgspec.json.Decoder(Usage).decode


def save_session(row: SessionRow) -> Statement:
    # The case is folded here, because SQLite and PostgreSQL disagree on the case of anything but ASCII.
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


def to_session(columns: Sequence[Any]) -> SessionRow:
    raw: Any = SessionRow(*columns)  # with numbers for its booleans, and JSON for its structs
    session: SessionRow = replace(
        raw,
        listed=bool(raw.listed),
        is_open=bool(raw.is_open),
        worktree=_from_json(raw.worktree, Worktree),
        usage=_decode_usage(raw.usage),
    )
    return session


def to_run(columns: Sequence[Any]) -> Run:
    raw: Any = Run(*columns)  # with JSON for its structs
    run: Run = replace(
        raw,
        spec=msgspec.json.decode(raw.spec, type=RunSpec),
        undone=_from_json(raw.undone, Undone),
        usage=_decode_usage(raw.usage),
    )
    return run


def to_event(columns: Sequence[Any]) -> Event:
    sequence, turn_sequence, run_id, kind, payload = columns[:5]
    return Event(sequence, turn_sequence, run_id, kind, msgspec.Raw(payload.encode()))
