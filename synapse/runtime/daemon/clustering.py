"""How the modules of a cluster's node start. A daemon on its own never imports this, nor the driver."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from synapse.contract.errors import StoreError
from synapse.runtime.cluster.balancer import Balancer
from synapse.runtime.cluster.node import ClusterNode, NameTaken, open_node
from synapse.runtime.composition import Context
from synapse.runtime.daemon.options import Options, Refusal, refusing
from synapse.runtime.daemon.private_files import load_node_name
from synapse.runtime.placement import Placement
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.keyring import CREDENTIALS, Keyring
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.store.database import MEMBERS, PROJECTS
from synapse.store.postgres.database import Postgres, open_postgres
from synapse.store.store import Store
from synapse.tasks import open_background
from synapse.workspace.local import LocalWorkspaces

__all__ = ["join", "open_postgres", "take_part"]


@asynccontextmanager
async def join(context: Context) -> AsyncIterator[Placement]:
    options, store = context.get(Options), context.get(Store)
    assert isinstance(store.database, Postgres)
    with refusing(Refusal.STATE_DIR, OSError, ValueError):
        name = load_node_name(options.state_dir.node_name)
    max_runs, workspaces = 0 if options.hosted else options.profile.active_runs, context.setting("cluster").workspaces
    async with AsyncExitStack() as stack:
        with refusing(Refusal.POSTGRES, StoreError), refusing(Refusal.NODE_NAME, NameTaken):
            node = await stack.enter_async_context(open_node(store.database, store, name, max_runs, workspaces))
        yield node


@asynccontextmanager
async def take_part(context: Context) -> AsyncIterator[None]:
    """Only now, with its pepper accepted, does it offer to work."""
    node, router, workshop = context.get(Placement), context.get(RuntimeManagerRouter), context.get(LocalWorkspaces)
    assert isinstance(node, ClusterNode)
    balancer, membership = Balancer(node, router, context.get(Store)), node.membership
    membership.count_runs = lambda: router.turns.running + router.turns.waiting
    membership.on_renewal, membership.let_go = workshop.supervisor.allow_until, balancer.let_go
    workshop.supervisor.allow_until(membership.good_until)
    context.report_health(lambda: [balancer.health()])
    with refusing(Refusal.POSTGRES, StoreError):
        await node.survey()
        await context.get(Store).flush()
        await node.refresh()
    async with open_background() as nursery:
        nursery.start_soon(node.relay.serve, context.get(AccessControlledAgentRuntimeService).perform)
        nursery.start_soon(membership.each_time, [MEMBERS], balancer.step)
        nursery.start_soon(membership.each_time, [PROJECTS], node.survey)
        nursery.start_soon(membership.each_time, [PROJECTS], partial(balancer.forget_deleted, workshop))
        nursery.start_soon(membership.each_time, [CREDENTIALS], context.get(Keyring).refresh)
        yield
