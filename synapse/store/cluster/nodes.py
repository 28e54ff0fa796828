"""The tables that only a cluster uses.

`nodes` has a row for each member, and `writers` counts that member's commits. `reach` says which projects' folders a
node has. `claims` says which node has a session, or any other name that only one node may have at a time. `calls` holds
the requests that nodes pass to each other. Deleting a node's row deletes its rows in all the others.

The functions that take a `Reader` run in a reading thread. The SQL here is PostgreSQL's own.
"""

from collections.abc import Collection

from msgspec import Struct

from synapse import __version__
from synapse.contract.health import Node
from synapse.contract.values import is_id
from synapse.store.database import MEMBERS, Reader, Step
from synapse.store.postgres.database import NOTIFY, NOW_US, TAKE_COMMIT_LOCK, Postgres
from synapse.store.store import Store
from synapse.store.tables.sessions import AT_WORK

_ID_LENGTH = 32


class Leases:
    """The statements about a node's own row. They bypass the writer's queue, and go by the database's clock."""

    def __init__(self, database: Postgres, lease_s: float, timeout_s: float) -> None:
        self._database = database
        self._lease_us = int(lease_s * 10**6)
        self._timeout_s = timeout_s

    async def join(self, node_id: str, name: str, max_runs: int, replacing: str) -> None:
        """Add the row. `replacing` is the id or name of the node's earlier row, whose claims then end at once."""
        insert = f"INSERT INTO nodes VALUES (?, ?, ?, {NOW_US}, ?, 0, {NOW_US} + ?)"
        await self._change_members(
            ("DELETE FROM nodes WHERE ? IN (id, name)", [replacing]),
            (insert, [node_id, name, __version__, max_runs, self._lease_us]),
            ("INSERT INTO writers VALUES (?, 0)", [node_id]),
        )

    async def expiry(self, name: str) -> int:
        """Give the time at which the lease of the node with that name ends, or 0 if there is no such node."""
        sql = "SELECT COALESCE(MAX(expires_us), 0) FROM nodes WHERE name = ?"
        [(expires_us,)] = await self._database.attempt([(sql, [name])], self._timeout_s)
        return int(expires_us)

    async def renew(self, node_id: str, runs: int) -> bool:
        """Extend the lease and publish the node's number of runs. Give False if the lease has already ended."""
        sql = f"""UPDATE nodes SET expires_us = {NOW_US} + ?, runs = ?
            WHERE id = ? AND expires_us > {NOW_US} RETURNING 1"""
        renewed = await self._database.attempt([(sql, [self._lease_us, runs, node_id])], self._timeout_s)
        return bool(renewed)

    async def leave(self, node_id: str) -> None:
        await self._change_members(("DELETE FROM nodes WHERE id = ?", [node_id]))

    async def _change_members(self, *steps: Step) -> None:
        lock: Step = (TAKE_COMMIT_LOCK.decode(), [])
        notify: Step = (NOTIFY, [MEMBERS])
        await self._database.attempt([lock, *steps, notify], self._timeout_s)


class Member(Struct):
    """A node, as the other nodes see it."""

    id: str
    node: Node
    projects: frozenset[str]  # the ids of those that it reaches
    has_expired: bool

    @property
    def room(self) -> int:
        """How many more runs it can take."""
        return self.node.max_runs - self.node.runs


def members(db: Reader, project_id: str | None = None) -> list[Member]:
    """List the nodes by name. With a `project_id`, each one's `projects` holds at most that project."""
    sql = f"""SELECT id, name, version, started_us / 1000, runs, max_runs, expires_us < {NOW_US},
            ARRAY(SELECT project_id FROM reach WHERE node_id = id AND ? IN ('', project_id))
        FROM nodes ORDER BY name"""
    rows = db.execute(sql, [project_id or ""])
    found = []
    for node_id, name, version, started_ms, runs, max_runs, has_expired, projects in rows:
        node = Node(name, version, started_ms, runs, max_runs, len(projects))
        found.append(Member(node_id, node, frozenset(projects), has_expired))
    return found


class Whereabouts(Struct):
    """Which node has a claim or, if none has, what is needed to choose one."""

    holder: str | None  # a node's id
    home: str | None  # the name of the node that the session last worked on
    is_tied: bool  # whether the session has a worktree, which only its home can use
    members: list[Member]  # empty if there is a holder


def whereabouts(db: Reader, project_id: str, name: str) -> Whereabouts:
    # The join to an empty SELECT gives one row even if there is no such session.
    sql = """SELECT (SELECT node_id FROM claims WHERE project_id = ? AND name = ?), node, worktree IS NOT NULL
        FROM (SELECT) AS one LEFT JOIN sessions ON project_id = ? AND thread_id = ?"""
    [(holder, home, is_tied)] = db.execute(sql, (project_id, name, project_id, name))
    candidates = [] if holder else members(db, project_id)
    return Whereabouts(holder, home, is_tied, candidates)


def is_subagent_thread(thread_id: str) -> bool:
    """Tell whether a session's id has the form of a sub-agent's: the id of its parent's run, a dash, and more."""
    return thread_id.startswith("-", _ID_LENGTH) and is_id(thread_id[:_ID_LENGTH])


def root_thread(db: Reader, project_id: str, thread_id: str) -> str:
    """Follow a sub-agent's session up to the user's. It goes by the id, so it works before that session is stored."""
    sql = """SELECT thread_id FROM runs JOIN sessions ON sessions.id = session_id
        WHERE runs.id = ? AND runs.project_id = ?"""
    while is_subagent_thread(thread_id):
        parent_run_id = thread_id[:_ID_LENGTH]
        rows = list(db.execute(sql, (parent_run_id, project_id)))
        if not rows:
            break
        [(thread_id,)] = rows
    return thread_id


def work_for(db: Reader, node_id: str) -> list[tuple[str, str, bool]]:
    """List the sessions with a running or queued run that no other node has claimed, oldest run first.

    Each is given as its project, its thread, and whether this node has claimed it.
    """
    sql = f"""SELECT sessions.project_id, thread_id, node_id IS NOT NULL
        FROM runs JOIN sessions ON sessions.id = session_id
        LEFT JOIN claims ON claims.project_id = sessions.project_id AND name = thread_id
        WHERE {AT_WORK} AND COALESCE(node_id, ?) = ?
        ORDER BY runs.created_us"""
    one_for_each_run = db.execute(sql, (node_id, node_id))
    return list(dict.fromkeys(one_for_each_run))


class IncomingCall(Struct):
    """A call that waits for this node's reply."""

    id: str
    asker_id: str
    request: str | None  # None if this node has taken the call up already


class Calls(Struct):
    """The calls that concern one node."""

    incoming: list[IncomingCall]
    replies: dict[str, str | None]  # to its own calls, by their ids; None if the asked node left without one


def calls(db: Reader, node_id: str, taken: list[str]) -> Calls:
    """Read a node's calls. `taken` has the ids of those that it is answering, whose requests need not be read again."""
    incoming_sql = """SELECT id, node_id, CASE WHEN id <> ALL(?::TEXT[]) THEN request END FROM calls
        WHERE asked_id = ? AND reply IS NULL"""
    incoming = [IncomingCall(*row) for row in db.execute(incoming_sql, (taken, node_id))]
    replies_sql = """SELECT id, reply FROM calls
        WHERE node_id = ? AND (reply IS NOT NULL OR asked_id NOT IN (SELECT id FROM nodes))"""
    return Calls(incoming, dict(db.execute(replies_sql, (node_id,))))


class ClusterTables:
    """The writes that go through the store's queue. Those that select from `nodes` do nothing if that node is gone."""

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
        """Publish a project's settings, for the nodes that do not reach its folder."""
        self._store.write("UPDATE projects SET settings = ? WHERE id = ?", settings, project_id)

    def claim(self, project_id: str, name: str, node_id: str) -> None:
        """Give the name to the node, unless some node has it. Only reading `whereabouts` tells who won."""
        sql = "INSERT INTO claims SELECT ?, ?, id FROM nodes WHERE id = ? ON CONFLICT DO NOTHING"
        self._store.write(sql, project_id, name, node_id)

    def release(self, project_id: str, name: str, node_id: str) -> None:
        sql = "DELETE FROM claims WHERE project_id = ? AND name = ? AND node_id = ?"
        self._store.write(sql, project_id, name, node_id)

    def ask(self, call_id: str, node_id: str, asked_id: str, request: str) -> None:
        """Make a call from the node `node_id` to the node `asked_id`."""
        sql = "INSERT INTO calls SELECT ?, id, ?, ?, NULL FROM nodes WHERE id = ?"
        self._store.write(sql, call_id, asked_id, request, node_id)
        self._store.wake(asked_id)

    def reply(self, call_id: str, asker_id: str, reply: str) -> None:
        self._store.write("UPDATE calls SET request = '', reply = ? WHERE id = ?", reply, call_id)
        self._store.wake(asker_id)

    def delete_call(self, call_id: str) -> None:
        """Delete a call, whether or not it has a reply."""
        self._store.write("DELETE FROM calls WHERE id = ?", call_id)
