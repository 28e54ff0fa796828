"""A cluster's own tables: its nodes, what each reaches and has claimed, and the calls between them."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from synapse import __version__
from synapse.contract.health import Node
from synapse.contract.values import is_id
from synapse.store.database import MEMBERS, Reader
from synapse.store.postgres.database import NOW_US, TAKE_TURN, Postgres
from synapse.store.store import Store
from synapse.store.tables.sessions import AT_WORK

_EXPIRY = f"{NOW_US} + ?"


class Leases:
    """By the database's clock."""

    def __init__(self, database: Postgres, lease_s: float, patience_s: float) -> None:
        self._database, self._lease_us, self._patience_s = database, int(lease_s * 10**6), patience_s

    async def join(self, node_id: str, name: str, max_runs: int, replacing: str) -> None:
        """`replacing` is the id or name of its own earlier life, whose claims need then not run out."""
        add = f"INSERT INTO nodes VALUES (?, ?, ?, {NOW_US}, ?, 0, {_EXPIRY})"
        await self._change(
            ("DELETE FROM nodes WHERE ? IN (id, name)", [replacing]),
            (add, [node_id, name, __version__, max_runs, self._lease_us]),
            ("INSERT INTO writers VALUES (?, 0)", [node_id]),
        )

    async def expiry(self, name: str) -> int:
        sql = "SELECT COALESCE(MAX(expires_us), 0) FROM nodes WHERE name = ?"
        return int((await self._database.attempt([(sql, [name])], self._patience_s))[0][0])

    async def renew(self, node_id: str, runs: int) -> bool:
        sql = f"UPDATE nodes SET expires_us = {_EXPIRY}, runs = ? WHERE id = ? AND expires_us > {NOW_US} RETURNING 1"
        return bool(await self._database.attempt([(sql, [self._lease_us, runs, node_id])], self._patience_s))

    async def leave(self, node_id: str) -> None:
        await self._change(("DELETE FROM nodes WHERE id = ?", [node_id]))

    async def _change(self, *steps: tuple[str, Sequence[object]]) -> None:
        turn, tell = (TAKE_TURN.decode(), ()), ("NOTIFY synapse, ?", [MEMBERS])
        await self._database.attempt([turn, *steps, tell], self._patience_s)


class Member(Struct):
    id: str
    node: Node
    projects: frozenset[str]
    has_expired: bool

    @property
    def room(self) -> int:
        return self.node.max_runs - self.node.runs


def members(db: Reader, project_id: str | None = None) -> list[Member]:
    """With all the projects that each reaches, or only that one."""
    sql = f"""SELECT id, name, version, started_us / 1000, runs, max_runs, expires_us < {NOW_US},
        ARRAY(SELECT project_id FROM reach WHERE node_id = id AND ? IN ('', project_id)) FROM nodes ORDER BY name"""
    return [
        Member(node_id, Node(name, version, started, runs, limit, len(projects)), frozenset(projects), has_expired)
        for node_id, name, version, started, runs, limit, has_expired, projects in db.execute(sql, [project_id or ""])
    ]


class Whereabouts(Struct):
    holder: str | None
    home: str | None  # the name of the node that the session last worked on
    is_tied: bool  # to its home, which has its worktree
    members: list[Member]


def whereabouts(db: Reader, project_id: str, name: str) -> Whereabouts:
    sql = """SELECT (SELECT node_id FROM claims WHERE project_id = ? AND name = ?), node, worktree IS NOT NULL
        FROM (SELECT) AS one LEFT JOIN sessions ON project_id = ? AND thread_id = ?"""
    [(holder, home, is_tied)] = db.execute(sql, (project_id, name) * 2)
    return Whereabouts(holder, home, is_tied, [] if holder else members(db, project_id))


def is_like_a_subagents(thread_id: str) -> bool:
    return thread_id[32:33] == "-" and is_id(thread_id[:32])


def root_thread(db: Reader, project_id: str, thread_id: str) -> str:
    """A sub-agent's session is named after its parent's Run, so this holds even before it is stored."""
    sql = """SELECT thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE runs.id = ? AND runs.project_id = ?"""
    while is_like_a_subagents(thread_id) and (found := list(db.execute(sql, (thread_id[:32], project_id)))):
        [(thread_id,)] = found
    return thread_id


def work_for(db: Reader, node_id: str) -> list[tuple[str, str, bool]]:
    """The sessions at work that no other node has, oldest first, and whether this one has each."""
    sql = f"""SELECT sessions.project_id, thread_id, node_id IS NOT NULL
        FROM runs JOIN sessions ON sessions.id = session_id
        LEFT JOIN claims ON claims.project_id = sessions.project_id AND name = thread_id
        WHERE {AT_WORK} AND COALESCE(node_id, ?) = ?
        ORDER BY runs.created_us"""
    return list(dict.fromkeys(db.execute(sql, (node_id, node_id))))


class ClusterTables:
    def __init__(self, store: Store) -> None:
        self._store = store

    def drop_expired(self) -> None:
        self._store.write(f"DELETE FROM nodes WHERE expires_us < {NOW_US}")
        self._store.wake(MEMBERS)

    def change_reach(self, node_id: str, gained: Collection[str], lost: Collection[str]) -> None:
        for project_id in gained:
            self._store.write("INSERT INTO reach VALUES (?, ?) ON CONFLICT DO NOTHING", project_id, node_id)
        for project_id in lost:
            self._store.write("DELETE FROM reach WHERE project_id = ? AND node_id = ?", project_id, node_id)
        self._store.wake(MEMBERS)

    def note_settings(self, project_id: str, settings: str) -> None:
        self._store.write("UPDATE projects SET settings = ? WHERE id = ?", settings, project_id)

    def claim(self, project_id: str, name: str, node_id: str) -> None:
        sql = "INSERT INTO claims SELECT ?, ?, id FROM nodes WHERE id = ? ON CONFLICT DO NOTHING"
        self._store.write(sql, project_id, name, node_id)

    def release(self, project_id: str, name: str, node_id: str) -> None:
        sql = "DELETE FROM claims WHERE project_id = ? AND name = ? AND node_id = ?"
        self._store.write(sql, project_id, name, node_id)

    def ask(self, call_id: str, node_id: str, asked_id: str, request: str) -> None:
        sql = "INSERT INTO calls SELECT ?, id, ?, ?, NULL FROM nodes WHERE id = ?"
        self._store.write(sql, call_id, asked_id, request, node_id)
        self._store.wake(asked_id)

    def reply(self, call_id: str, asker_id: str, reply: str) -> None:
        self._store.write("UPDATE calls SET request = '', reply = ? WHERE id = ?", reply, call_id)
        self._store.wake(asker_id)

    def hang_up(self, call_id: str) -> None:
        self._store.write("DELETE FROM calls WHERE id = ?", call_id)


def calls(
    db: Reader, node_id: str, taken: list[str]
) -> tuple[list[tuple[str, str, str | None]], dict[str, str | None]]:
    """Those that wait for this node, with the request unless `taken`. And its own that have a reply, or never will."""
    asked = """SELECT id, node_id, CASE WHEN id <> ALL(?::TEXT[]) THEN request END FROM calls
        WHERE asked_id = ? AND reply IS NULL"""
    settled = """SELECT id, reply FROM calls
        WHERE node_id = ? AND (reply IS NOT NULL OR asked_id NOT IN (SELECT id FROM nodes))"""
    return list(db.execute(asked, (taken, node_id))), dict(db.execute(settled, (node_id,)))
