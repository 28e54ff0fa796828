"""Where sessions live. A daemon on its own has them all; `cluster/` gives the answers for one of many."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from synapse.contract.errors import ServiceError
from synapse.contract.health import Node
from synapse.contract.ports import Principal
from synapse.contract.runs import Worktree
from synapse.contract.wire.request import AnyRequest
from synapse.store.log import StoredLog
from synapse.store.tables.rows import ProjectRow
from synapse.store.tables.sessions import StoredSession

Claim = tuple[str, str]  # a project, and a name in it that only one node has at a time
Perform = Callable[[Principal, AnyRequest], Awaitable[Any]]


class Elsewhere(ServiceError):
    """The request is for that node or, with none, must look again. It has changed nothing, and no client sees this."""

    def __init__(self, node_id: str | None) -> None:
        super().__init__("conflict", "another node has the session")
        self.node_id = node_id


class Placement:
    name: str | None = None  # only a node has one
    leads = True  # it fires the schedules and feeds the consumers

    @property
    def is_shared(self) -> bool:
        """Whether other daemons write to the store."""
        return self.name is not None

    def nodes(self) -> list[Node]:
        return []

    def reaches(self, root: Path, worktree: Worktree | None = None) -> bool:
        return True

    def is_out_of_reach(self, project_id: str) -> bool:
        """Of every node."""
        return False

    def go_where_it_is(self, project_id: str, root: Path) -> None:
        """Raises unless this node reaches the project."""

    async def note_project(self, project: ProjectRow) -> None:
        """It has been registered here."""

    async def claim(self, project_id: str, name: str) -> Claim:
        """Raises `Elsewhere`, or must be released."""
        return project_id, name

    def release(self, claim: Claim) -> None:
        """It takes effect with the writes that are queued now."""

    def following(self, stored: StoredSession) -> AbstractContextManager[StoredLog]:
        """Only where it `is_shared`: the log of a session, wherever that is and goes."""
        raise NotImplementedError

    def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Awaitable[Any]:
        """Have the request performed on the node that it is for."""
        return perform(caller, request)

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        """Call `wake` when another node may have changed this, or the lead may have moved."""
