"""This node's place in the cluster: the projects that it reaches, and the sessions that it has claimed."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from synapse.contract.errors import Outage, ServiceError, SettingsError, StoreError, SynapseError
from synapse.contract.health import Node
from synapse.contract.ports import Principal
from synapse.contract.runs import Worktree
from synapse.contract.wire.request import AnyRequest
from synapse.runtime.cluster.membership import Membership
from synapse.runtime.cluster.relay import Relay
from synapse.runtime.placement import Claim, Elsewhere, Perform, Placement
from synapse.settings import project_file_as_json
from synapse.store.cluster import nodes
from synapse.store.cluster.nodes import ClusterTables, Member, Whereabouts
from synapse.store.database import MEMBERS, PROJECTS
from synapse.store.log import StoredLog
from synapse.store.postgres.database import Postgres
from synapse.store.store import Store
from synapse.store.tables.rows import ProjectRow
from synapse.store.tables.sessions import StoredSession
from synapse.tasks import open_background

LEAD: Claim = "", "lead"
FAREWELL_S = 1


class NameTaken(SynapseError):
    pass


class ClusterNode(Placement):
    def __init__(self, database: Postgres, store: Store, name: str, max_runs: int, workspaces: Sequence[str]) -> None:
        self.name, self.max_runs, self.leads = name, max_runs, False
        self.membership = Membership(database, store, name, max_runs)
        self.relay = Relay(self.membership, store)
        self.members: list[Member] = []
        self.reached: set[str] = set()
        self.holds = Counter[Claim]()  # of the sessions, and requests, that have each claim or are getting it
        self._database, self._store, self._tables = database, store, ClusterTables(store)
        self._workspaces = [Path(each).expanduser().resolve() for each in workspaces]
        self._confirmed: dict[Claim, bool] = {}  # False while it is only asked for
        self._published_by, self._surveying = "", trio.Lock()

    def nodes(self) -> list[Node]:
        return [member.node for member in self.members]

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        self.membership.on(topic, wake)

    def following(self, stored: StoredSession) -> AbstractContextManager[StoredLog]:
        return self.membership.followers.following(stored)

    def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Awaitable[Any]:
        return self.relay.carry(perform, caller, request)

    async def refresh(self) -> None:
        self.members = await self._store.read_stored(nodes.members)
        if any(member.has_expired for member in self.members):
            self._tables.drop_expired()
        if not self.max_runs and any(member.node.max_runs for member in self.members):
            self.step_down()  # a command that hosts a daemon leads only for want of a real one
        elif not self.leads:
            with suppress(Elsewhere):
                await self.claim(*LEAD)
                self.leads = True
                self.membership.wake()

    def step_down(self) -> None:
        if self.leads:
            self.leads = False
            self.release(LEAD)
            self.membership.wake()

    # Reach

    def reaches(self, root: Path, worktree: Worktree | None = None) -> bool:
        is_served = not self._workspaces or any(map(root.is_relative_to, self._workspaces))
        return is_served and os.path.isdir(root) and (not worktree or os.path.isdir(worktree.root))

    def is_out_of_reach(self, project_id: str) -> bool:
        return project_id not in self.reached and not self.others_that_reach(project_id)

    def others_that_reach(self, project_id: str, among: list[Member] | None = None) -> list[Member]:
        """Those with the most room first."""
        others = (each for each in among or self.members if each.id != self.membership.node_id)
        able = (each for each in others if project_id in each.projects and each.node.max_runs and not each.has_expired)
        return sorted(able, key=lambda member: -member.room)

    def go_where_it_is(self, project_id: str, root: Path) -> None:
        if not self.reaches(root):
            for member in self.others_that_reach(project_id):
                raise Elsewhere(member.id)
            raise ServiceError("no_node", f"no running node reaches {root}; start one that does")

    async def note_project(self, project: ProjectRow) -> None:
        if project.id not in self.reached:
            await self.survey()
            self._store.wake(PROJECTS)

    async def survey(self) -> None:
        """Tell the others which projects this node reaches, and the settings in each."""

        def look() -> dict[str, str | None]:
            return {each.id: _settings_in(root) for each in projects if self.reaches(root := Path(each.path))}

        async with self._surveying:
            projects, _ = await self._store.projects(2**31, 0)
            found = await trio.to_thread.run_sync(look, abandon_on_cancel=True)  # a shared disk can hang
            for each in projects:
                if (settings := found.get(each.id)) and settings != each.settings:
                    self._tables.note_settings(each.id, settings)
            published = self.reached if self._published_by == self.membership.node_id else set()
            self.reached, self._published_by = set(found), self.membership.node_id
            if self.reached != published:
                self._tables.change_reach(self._published_by, self.reached - published, published - self.reached)

    # Claims

    async def claim(self, project_id: str, name: str) -> Claim:
        if nodes.is_like_a_subagents(name):
            name = await self._store.read(lambda db: nodes.root_thread(db, project_id, name))
        if self._database.fenced:
            raise Outage(str(self._database.fenced))
        self.holds[claim := (project_id, name)] += 1
        try:
            while not self._confirmed.get(claim):
                found = await self._store.read(lambda db: nodes.whereabouts(db, *claim))
                if (node_id := found.holder or self._choose(project_id, found)) != self.membership.node_id:
                    raise Elsewhere(node_id)
                self._confirmed[claim] = bool(found.holder) or self._confirmed.get(claim, False)
                if not found.holder:
                    self._tables.claim(*claim, node_id)
        except BaseException:
            self.release(claim)
            raise
        return claim

    def release(self, claim: Claim) -> None:
        self.holds[claim] -= 1
        if not self.holds[claim]:
            del self.holds[claim]
            if self._confirmed.pop(claim, None) is not None:
                self._tables.release(*claim, self.membership.node_id)

    def pass_on(self, claim: Claim, member: Member) -> None:
        """Right after its release."""
        self._tables.claim(*claim, member.id)
        self._store.wake(MEMBERS)
        member.node.runs += 1

    def _choose(self, project_id: str, found: Whereabouts) -> str:
        """Where it was, or here, or wherever its folder is. If that is nowhere, here it can at least wait."""
        others = self.others_that_reach(project_id, found.members)
        for member in others:
            if member.node.name == found.home and (member.room > 0 or found.is_tied):
                return member.id
        return others[0].id if others and project_id not in self.reached else self.membership.node_id


def _settings_in(root: Path) -> str | None:
    """None while the file is broken, so that the last good one stands."""
    with suppress(SettingsError):
        return project_file_as_json(root)
    return None


@asynccontextmanager
async def open_node(
    database: Postgres, store: Store, name: str, max_runs: int, workspaces: Sequence[str]
) -> AsyncIterator[ClusterNode]:
    node = ClusterNode(database, store, name, max_runs, workspaces)
    membership = node.membership
    if await membership.is_name_taken():
        raise NameTaken(f"a running node is named {name}")
    await membership.join(replacing=name)
    try:
        async with open_background() as nursery:
            for task in (membership.stay, membership.listen, membership.followers.run):
                nursery.start_soon(task)
            yield node
            with trio.move_on_after(FAREWELL_S):  # else its runs go on as after a crash
                await store.settled()
    finally:
        database.fence(StoreError("this node has left the cluster"))
        with trio.move_on_after(FAREWELL_S):  # else its lease runs out
            await membership.leave()
