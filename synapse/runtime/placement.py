"""Where sessions live. A daemon on its own has them all, and `cluster/` gives the answers for one node of many.

In a cluster, a node must *claim* a session before it loads it, and only one node has a claim at a time. A node
*reaches* a folder if the folder is on a disk of its own, or on one that it shares.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from synapse.contract.errors import ServiceError
from synapse.contract.health import Node
from synapse.contract.ports import Principal
from synapse.contract.wire.request import AnyRequest
from synapse.contract.workspace_port import WorkspacePort
from synapse.store.log import StoredLog
from synapse.store.tables.rows import ProjectRow
from synapse.store.tables.sessions import StoredSession

Claim = tuple[str, str]  # a project, and a name in it, such as a session's
Perform = Callable[[Principal, AnyRequest], Awaitable[Any]]


class Elsewhere(ServiceError):
    """The request is for that node or, with no node, must be placed again. No client sees this.

    The request is then performed anew, so it must have changed nothing yet. The service makes sure of that: it places
    each request before its handler runs, and lets no handler raise this.
    """

    def __init__(self, node_id: str | None) -> None:
        super().__init__("conflict", "another node has the session")
        self.node_id = node_id


class Placement:
    """The answers for a daemon on its own."""

    name: str | None = None  # only a node has one
    leads = True  # whether it is the one that fires the schedules and feeds the consumers

    @property
    def is_shared(self) -> bool:
        """Whether other daemons write to the store."""
        return self.name is not None

    def nodes(self) -> list[Node]:
        return []

    def serves(self, project: ProjectRow) -> bool:
        """Whether this daemon's settings let it work on the project, should its folder be here."""
        return True

    def is_out_of_reach(self, project_id: str) -> bool:
        """Whether no node at all reaches the project."""
        return False

    def node_that_reaches(self, project_id: str) -> str | None:
        """The id of another node that reaches the project, if there is one."""
        return None

    async def note_project(self, project: ProjectRow, workspaces: WorkspacePort) -> None:
        """Take note that the project has been registered through this daemon."""

    async def claim(self, project_id: str, name: str) -> Claim:
        """Get the claim, which must be released later, or raise `Elsewhere`."""
        return project_id, name

    def release(self, claim: Claim) -> None:
        """Give a claim up. That takes effect with the writes that are queued now."""

    def following(self, stored: StoredSession) -> AbstractContextManager[StoredLog]:
        """Only in a cluster: read a session's log, whichever node has the session, now or later."""
        raise NotImplementedError

    def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Awaitable[Any]:
        """Have the request performed on the node that it is for."""
        return perform(caller, request)

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        """Call `wake` whenever another node may have changed the topic, or the lead may have moved."""
