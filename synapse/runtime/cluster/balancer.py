"""Moving work between nodes: taking up the runs that no node has, and passing on those that cannot start here."""

from collections import defaultdict

import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import Outage, ServiceError
from synapse.contract.health import Health
from synapse.runtime.cluster.membership import contained
from synapse.runtime.cluster.node import ClusterNode
from synapse.runtime.placement import Claim
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.cluster import nodes
from synapse.store.cluster.nodes import Member
from synapse.store.store import Store
from synapse.store.tables.undo_index import UndoIndex

LET_GO_POLL_S = 0.02
MAX_NAMED_FOLDERS = 5

# A user's session with those of its sub-agents. They share one claim, and move together.
Family = list[SessionRuntime]


class Balancer:
    """Decides which of the cluster's sessions this node has."""

    def __init__(
        self, node: ClusterNode, router: RuntimeManagerRouter, store: Store, workspaces: port.WorkspacePort
    ) -> None:
        self._node = node
        self._router = router
        self._store = store
        self._workspaces = workspaces

    def health(self) -> Health:
        if self._store.outage:
            return Health("cluster", "unavailable", "this node knows nothing of the others while the store is away")
        stranded = {
            manager.project.path
            for manager, session in self._loaded_sessions()
            if session.busy and not session.is_within_reach
        }
        if stranded:
            detail = f"runs wait for a node that reaches {', '.join(sorted(stranded)[:MAX_NAMED_FOLDERS])}"
            return Health("cluster", "degraded", detail, "Start one, or cancel them.")
        detail = f"{len(self._node.members)} node(s); this is {self._node.name}"
        if self._node.leads:
            detail += ", which leads"
        return Health("cluster", "ready", detail)

    async def step(self) -> None:
        await self._node.refresh()
        for manager in list(self._router.managers.values()):
            await manager.check_reach(list(manager.sessions.values()))
        await self._pass_on_work()
        await self._take_up_work()

    async def forget_deleted(self) -> None:
        """Erase this node's undo records of sessions that were deleted through another node."""
        index = UndoIndex(self._store, self._node.name or "")
        for project_id, thread_id in await index.of_deleted_sessions():
            await self._workspaces.call(port.ForgetRecords(project_id, thread_id))
            index.forget(project_id, thread_id)

    async def let_go(self) -> None:
        """Drop every session, as this node has lost its lease. It returns once nothing could act as if it had one."""
        error = Outage(str(self._store.outage))
        dropped: list[SessionRuntime] = []
        while True:
            self._node.step_down()
            loaded = self._loaded_sessions()
            for manager, session in loaded:
                manager.drop(session, error)
                dropped.append(session)
            for _, session in loaded:
                await self._workspaces.call(port.StopJobs(session.row.id))
            if not self._node.has_claims and not self._router.turns.running:
                break
            await trio.sleep(LET_GO_POLL_S)
        await self._release(dropped)

    def _loaded_sessions(self) -> list[tuple[RuntimeManager, SessionRuntime]]:
        managers = self._router.managers.values()
        return [(manager, session) for manager in managers for session in manager.sessions.values()]

    async def _release(self, sessions: list[SessionRuntime]) -> None:
        for session in sessions:
            await self._workspaces.call(port.ReleaseSession(session.row.id))

    # Passing on

    async def _pass_on_work(self) -> None:
        asked_at = trio.current_time()
        sessions_with_jobs = await self._workspaces.call(port.FindSessionsWithJobs())

        def can_move(session: SessionRuntime) -> bool:
            has_jobs = session.row.id in sessions_with_jobs
            return session.is_at_rest_since(asked_at) and session.log.is_all_stored and not has_jobs

        families: defaultdict[tuple[RuntimeManager, Claim], Family] = defaultdict(list)
        for manager, session in self._loaded_sessions():
            families[manager, session.claim].append(session)
        moved = []
        for (manager, claim), family in families.items():
            has_other_holders = self._node.holders(claim) != len(family)  # such as a request that is being placed
            if not has_other_holders and all(map(can_move, family)) and self._pass_on(manager, claim, family):
                moved += family
        await self._release(moved)

    def _pass_on(self, manager: RuntimeManager, claim: Claim, family: Family) -> bool:
        """Let the family go if another node suits it better. True if it has gone."""
        _, thread_id = claim
        users_session = manager.sessions.get(thread_id)
        better = users_session and self._better_node(users_session)
        if not users_session or not better:
            return False
        for session in family:
            manager.drop(session, ServiceError("closed", "the session has moved to another node"))
        waits_for_user = users_session.active is not None and users_session.active.status == "waiting"
        if users_session.busy and not waits_for_user:  # else whichever node is next asked about it claims it
            self._node.pass_on(claim, better)
        return True

    def _better_node(self, session: SessionRuntime) -> Member | None:
        row = session.row
        candidates = self._node.others_that_reach(row.project_id)
        if row.worktree:  # which lies on the disk of one node
            candidates = [each for each in candidates if each.node.name == row.node]
        if not candidates:
            return None
        roomiest = candidates[0]
        cannot_run_here = not session.is_within_reach or (session.busy and not self._node.max_runs)
        would_start_sooner = session.waits_for_room and self._router.turns.room <= 0 < roomiest.room
        return roomiest if cannot_run_here or would_start_sooner else None

    # Taking up

    async def _take_up_work(self) -> None:
        node = self._node
        room = self._router.turns.room
        work = await self._store.read_stored(lambda db: nodes.work_for(db, node.node_id))
        async with trio.open_nursery() as nursery:
            for project_id, thread_id, is_ours in work:
                if not node.max_runs and not node.follows(project_id, thread_id):
                    continue  # a command that hosts the daemon resumes only the sessions that it is asked about
                manager = self._router.managers.get(project_id)
                if manager and thread_id in manager.sessions:
                    manager.sessions[thread_id].advance()
                elif is_ours or (node.leads and node.is_out_of_reach(project_id)):
                    nursery.start_soon(self._take, project_id, thread_id)
                elif project_id in node.reached and room > 0:
                    room -= 1
                    nursery.start_soon(self._take, project_id, thread_id)

    async def _take(self, project_id: str, thread_id: str) -> None:
        with contained():
            session = await self._router.session(project_id, thread_id)
            session.advance()
