"""This node's place in the cluster: whether it leads, the projects that it reaches, and the sessions that it claims."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from synapse.contract.errors import Outage, StoreError, SynapseError
from synapse.contract.health import Node
from synapse.contract.ports import Principal
from synapse.contract.wire.request import AnyRequest
from synapse.contract.workspace_port import Folder, SurveyFolders, WorkspacePort
from synapse.runtime.cluster.membership import Membership
from synapse.runtime.cluster.relay import Relay
from synapse.runtime.placement import Claim, Elsewhere, Perform, Placement
from synapse.store.cluster import nodes
from synapse.store.cluster.nodes import ClusterTables, Member, Whereabouts
from synapse.store.database import MEMBERS, PROJECTS
from synapse.store.log import StoredLog
from synapse.store.postgres.database import Postgres
from synapse.store.store import Store
from synapse.store.tables.rows import ProjectRow
from synapse.store.tables.sessions import StoredSession
from synapse.tasks import open_background

LEAD: Claim = "", "lead"  # the node that has this claim leads
FAREWELL_S = 1
ALL_PROJECTS = 2**31  # as the size of a page


class NameTaken(SynapseError):
    """A running node already has this node's name."""


class ClusterNode(Placement):
    """The `Placement` of a daemon that is one of many."""

    def __init__(self, database: Postgres, store: Store, name: str, max_runs: int, workspaces: Sequence[str]) -> None:
        self.name = name
        self.leads = False
        self.max_runs = max_runs  # 0 for a command that hosts the daemon
        self.membership = Membership(database, store, name, max_runs)
        self.relay = Relay(self.membership, store)
        self.members: list[Member] = []
        self.reached: set[str] = set()  # the ids of the projects that it reached at its latest survey
        self._database = database
        self._store = store
        self._tables = ClusterTables(store)
        self._served_folders = [Path(each).expanduser().resolve() for each in workspaces]
        self._surveying = trio.Lock()
        self._surveyed_as = ""  # the node id under which `reached` was published; joining anew gives another
        self._holders = Counter[Claim]()  # how many sessions and requests here have each claim, or are getting it
        self._is_confirmed: dict[Claim, bool] = {}  # for each claim that the store has, or has been asked for

    @property
    def node_id(self) -> str:
        return self.membership.node_id

    def nodes(self) -> list[Node]:
        return [member.node for member in self.members]

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        self.membership.on(topic, wake)

    def following(self, stored: StoredSession) -> AbstractContextManager[StoredLog]:
        return self.membership.followers.following(stored)

    def follows(self, project_id: str, thread_id: str) -> bool:
        """Whether a client of this node is watching the session."""
        return self.membership.followers.follows(project_id, thread_id)

    def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Awaitable[Any]:
        return self.relay.carry(perform, caller, request)

    # Members and the lead

    async def refresh(self) -> None:
        """Read who the members are, and take the lead if it is free."""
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

    def serves(self, project: ProjectRow) -> bool:
        if not self._served_folders:
            return True
        return any(Path(project.path).is_relative_to(folder) for folder in self._served_folders)

    def is_out_of_reach(self, project_id: str) -> bool:
        return project_id not in self.reached and not self.others_that_reach(project_id)

    def node_that_reaches(self, project_id: str) -> str | None:
        others = self.others_that_reach(project_id)
        return others[0].id if others else None

    def others_that_reach(self, project_id: str, among: list[Member] | None = None) -> list[Member]:
        """The other nodes that could run the project's turns, those with the most room first."""
        others = [each for each in among or self.members if each.id != self.node_id and not each.has_expired]
        able = [each for each in others if project_id in each.projects and each.node.max_runs]
        return sorted(able, key=lambda member: -member.room)

    async def note_project(self, project: ProjectRow, workspaces: WorkspacePort) -> None:
        if project.id not in self.reached:
            await self.survey(workspaces)
            self._store.wake(PROJECTS)

    async def survey(self, workspaces: WorkspacePort) -> None:
        """Tell the others which projects this node reaches, and the settings in each."""
        async with self._surveying:
            projects, _ = await self._store.projects(ALL_PROJECTS, 0)
            served = [project for project in projects if self.serves(project)]
            folders = await workspaces.call(SurveyFolders([project.path for project in served]))
            reached = set()
            for project, folder in zip(served, folders, strict=True):
                if folder.exists:
                    reached.add(project.id)
                    self._publish_settings(project, folder)
            self._publish_reach(reached)

    def _publish_settings(self, project: ProjectRow, folder: Folder) -> None:
        """While the project's file is broken, its last good settings stand."""
        settings = msgspec.json.encode(folder.settings).decode()
        if not folder.settings_problem and settings != project.settings:
            self._tables.note_settings(project.id, settings)

    def _publish_reach(self, reached: set[str]) -> None:
        published = self.reached if self._surveyed_as == self.node_id else set()
        self.reached = reached
        self._surveyed_as = self.node_id
        if reached != published:
            self._tables.change_reach(self.node_id, reached - published, published - reached)

    # Claims

    @property
    def has_claims(self) -> bool:
        return bool(self._holders)

    def holders(self, claim: Claim) -> int:
        return self._holders[claim]

    async def claim(self, project_id: str, name: str) -> Claim:
        if nodes.is_subagent_thread(name):  # its session goes with the user's
            name = await self._store.read(lambda db: nodes.root_thread(db, project_id, name))
        if self._database.fenced:
            raise Outage(str(self._database.fenced))
        claim = project_id, name
        self._holders[claim] += 1
        try:
            while not self._is_confirmed.get(claim):
                await self._try_to_claim(claim)
        except BaseException:
            self.release(claim)
            raise
        return claim

    async def _try_to_claim(self, claim: Claim) -> None:
        """Ask for the claim if it is free. Another node may ask at once too, so only the next look confirms it."""
        project_id, _ = claim
        found = await self._store.read(lambda db: nodes.whereabouts(db, *claim))
        node_id = found.holder or self._choose_node(project_id, found)
        if node_id != self.node_id:
            raise Elsewhere(node_id)
        if found.holder:
            self._is_confirmed[claim] = True
        else:
            self._is_confirmed.setdefault(claim, False)
            self._tables.claim(*claim, node_id)

    def release(self, claim: Claim) -> None:
        self._holders[claim] -= 1
        if self._holders[claim]:
            return
        del self._holders[claim]
        if claim in self._is_confirmed:
            del self._is_confirmed[claim]
            self._tables.release(*claim, self.node_id)

    def pass_on(self, claim: Claim, member: Member) -> None:
        """Give a claim that has just been released to another node, in the same commit."""
        self._tables.claim(*claim, member.id)
        self._store.wake(MEMBERS)
        member.node.runs += 1  # so that the next choice, before the members are read again, knows of it

    def _choose_node(self, project_id: str, found: Whereabouts) -> str:
        """A free session goes where it was last, or else here, or else wherever its folder is.

        If that is nowhere, it stays here, where it can at least wait.
        """
        others = self.others_that_reach(project_id, found.members)
        for member in others:
            if member.node.name == found.home and (member.room > 0 or found.is_tied):
                return member.id
        if others and project_id not in self.reached:
            return others[0].id
        return self.node_id


@asynccontextmanager
async def open_node(
    database: Postgres, store: Store, name: str, max_runs: int, workspaces: Sequence[str]
) -> AsyncIterator[ClusterNode]:
    """Be a member of the cluster for the length of the block."""
    node = ClusterNode(database, store, name, max_runs, workspaces)
    membership = node.membership
    if await membership.is_name_taken():
        raise NameTaken(f"a running node is named {name}")
    await membership.join(replacing=name)
    try:
        async with open_background() as nursery:
            nursery.start_soon(membership.stay)
            nursery.start_soon(membership.listen)
            nursery.start_soon(membership.followers.run)
            yield node
            with trio.move_on_after(FAREWELL_S):  # if this fails, its runs go on as after a crash
                await store.settled()
    finally:
        database.fence(StoreError("this node has left the cluster"))
        with trio.move_on_after(FAREWELL_S):  # if this fails, its lease runs out
            await membership.leave()
