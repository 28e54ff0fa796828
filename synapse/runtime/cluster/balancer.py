"""Moving work: taking up what no node has, and passing on what cannot start here."""

from collections import defaultdict

import trio

from synapse.contract.errors import Outage
from synapse.contract.health import Health
from synapse.runtime.cluster.membership import contained
from synapse.runtime.cluster.node import ClusterNode
from synapse.runtime.placement import Claim, Elsewhere
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.cluster import nodes
from synapse.store.store import Store
from synapse.store.tables.undo_index import UndoIndex
from synapse.workspace.local import LocalWorkspaces

POLL_S = 0.02


class Balancer:
    def __init__(self, node: ClusterNode, router: RuntimeManagerRouter, store: Store) -> None:
        self._node, self._router, self._store = node, router, store

    def health(self) -> Health:
        if self._store.outage:
            return Health("cluster", "unavailable", "this node knows nothing of the others while the store is away")
        stranded = {
            str(manager.root)
            for manager in self._router.managers.values()
            for session in manager.sessions.values()
            if session.busy and not manager.can_run(session.row)
        }
        if stranded:
            detail = f"runs wait for a node that reaches {', '.join(sorted(stranded)[:5])}"
            return Health("cluster", "degraded", detail, "Start one, or cancel them.")
        role = ", which leads" if self._node.leads else ""
        return Health("cluster", "ready", f"{len(self._node.members)} node(s); this is {self._node.name}{role}")

    async def step(self) -> None:
        await self._node.refresh()
        for manager in list(self._router.managers.values()):
            families: defaultdict[Claim, list[SessionRuntime]] = defaultdict(list)
            for session in manager.sessions.values():
                families[session.claim].append(session)
            for claim, family in families.items():
                self._pass_on(manager, claim, family)
        await self._take_up()

    async def forget_deleted(self, workshop: LocalWorkspaces) -> None:
        """The undo records of sessions that were deleted through another node."""
        index = UndoIndex(self._store, self._node.name or "")
        for project_id, thread_id in await index.of_deleted_sessions():
            await workshop.forget(project_id, thread_id)
            index.forget(project_id, thread_id)

    async def let_go(self) -> None:
        """For a fenced node. It returns once nothing is left that could write as if it still had a session."""
        error = Outage(str(self._store.outage))
        while True:
            self._node.step_down()
            dropped = [(each, session) for each in self._router.managers.values() for session in each.sessions.values()]
            for manager, session in dropped:
                manager.drop(session, error)
            for _, session in dropped:
                await session.commands.stop()
            if not (self._node.holds or self._router.turns.running):
                return
            await trio.sleep(POLL_S)

    def _pass_on(self, manager: RuntimeManager, claim: Claim, family: list[SessionRuntime]) -> None:
        root = manager.sessions.get(claim[1])
        if not root or self._node.holds[claim] != len(family) or not all(each.can_move for each in family):
            return
        able = self._node.others_that_reach(manager.project_id)
        able = [each for each in able if not root.row.worktree or each.node.name == root.row.node]
        waits_for_room = root.queue and not root.active and self._router.turns.room <= 0
        is_for_others = not manager.can_run(root.row) or (root.busy and not self._node.max_runs)
        if able and ((waits_for_room and able[0].room > 0) or is_for_others):
            for session in family:
                manager.drop(session, Elsewhere(None))
            if root.busy and not (root.active and root.active.status == "waiting"):
                self._node.pass_on(claim, able[0])

    async def _take_up(self) -> None:
        async def take(project_id: str, thread_id: str) -> None:
            with contained():
                (await self._router.session(project_id, thread_id)).advance()

        node, room = self._node, self._router.turns.room
        work = await self._store.read_stored(lambda db: nodes.work_for(db, node.membership.node_id))
        async with trio.open_nursery() as nursery:
            for project_id, thread_id, is_ours in work:
                if not (node.max_runs or node.membership.followers.follows(project_id, thread_id)):
                    continue  # a command that hosts the daemon resumes only what it is asked about
                manager = self._router.managers.get(project_id)
                if session := manager.sessions.get(thread_id) if manager else None:
                    session.advance()
                elif is_ours or (node.leads and node.is_out_of_reach(project_id)):  # which then says why it waits
                    nursery.start_soon(take, project_id, thread_id)
                elif project_id in node.reached and room > 0:
                    room -= 1
                    nursery.start_soon(take, project_id, thread_id)
