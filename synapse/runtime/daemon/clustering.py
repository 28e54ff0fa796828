"""How a node of a cluster starts its modules. A daemon on its own never imports this, nor PostgreSQL's driver."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from synapse.contract.errors import StoreError
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.cluster.balancer import Balancer
from synapse.runtime.cluster.node import ClusterNode, NameTaken, open_node
from synapse.runtime.composition import Context
from synapse.runtime.daemon.modules.automation import ClusterUpkeep
from synapse.runtime.daemon.options import Options, Refusal, refusing
from synapse.runtime.daemon.private_files import load_node_name
from synapse.runtime.placement import Placement
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.store.database import MEMBERS
from synapse.store.postgres.database import Postgres, open_postgres
from synapse.store.store import Store
from synapse.tasks import open_background
from synapse.workspace.commands.supervisor import Supervisor

__all__ = ["join", "open_postgres", "take_part"]


@asynccontextmanager
async def join(context: Context) -> AsyncIterator[Placement]:
    """Boot the `node` module: become a member of the cluster, which lets this daemon write to the store."""
    options = context.get(Options)
    store = context.get(Store)
    assert isinstance(store.database, Postgres)
    with refusing(Refusal.STATE_DIR, OSError, ValueError):
        name = load_node_name(options.state_dir.node_name)
    max_runs = 0 if options.hosted else options.profile.active_runs  # a command that hosts takes no other node's runs
    workspaces = context.setting("cluster").workspaces

    async with AsyncExitStack() as stack:
        with refusing(Refusal.POSTGRES, StoreError), refusing(Refusal.NODE_NAME, NameTaken):
            node = await stack.enter_async_context(open_node(store.database, store, name, max_runs, workspaces))
        yield node


@asynccontextmanager
async def take_part(context: Context) -> AsyncIterator[None]:
    """Boot the `cluster` module: offer to work. This comes late, so that a node with a wrong pepper never offers."""
    node = context.get(Placement)
    assert isinstance(node, ClusterNode)
    store = context.get(Store)
    router = context.get(RuntimeManagerRouter)
    workspaces = context.get(WorkspacePort)
    gate = context.get(AccessControlledAgentRuntimeService)
    balancer = Balancer(node, router, store, workspaces)

    node.membership.attach(
        count_runs=lambda: router.turns.running + router.turns.waiting,
        allow_commands_until=context.get(Supervisor).allow_until,
        let_go=balancer.let_go,
    )
    context.report_health(lambda: [balancer.health()])
    upkeep: ClusterUpkeep = _NodeUpkeep(node, balancer, store, workspaces)
    context.expose(ClusterUpkeep, upkeep)

    with refusing(Refusal.POSTGRES, StoreError):
        await node.survey(workspaces)
        await store.flush()
        await node.refresh()
    async with open_background() as nursery:
        nursery.start_soon(node.relay.serve, gate.perform)
        yield


class _NodeUpkeep(ClusterUpkeep):
    def __init__(self, node: ClusterNode, balancer: Balancer, store: Store, workspaces: WorkspacePort) -> None:
        self._node = node
        self._membership = node.membership
        self._balancer = balancer
        self._store = store
        self._workspaces = workspaces

    async def poll_members(self) -> None:
        if not self._store.outage:  # the end of an outage wakes every topic
            self._membership.wake([MEMBERS])

    async def poll_all_topics(self) -> None:
        if not self._store.outage:
            self._membership.wake()

    async def balance(self) -> None:
        await self._balancer.step()

    async def survey(self) -> None:
        await self._node.survey(self._workspaces)

    async def forget_deleted(self) -> None:
        await self._balancer.forget_deleted()
