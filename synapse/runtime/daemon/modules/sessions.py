"""The modules that run sessions, and the service over them."""

from collections.abc import AsyncIterator
from contextlib import (
    asynccontextmanager,
)
from functools import partial

import trio

from synapse.agent.context import SharedServices
from synapse.agent.tools import BUILT_IN, MCP_TOOLS
from synapse.agent.tools.tool import ToolSet
from synapse.agent.turn import AgentTurnRuntime
from synapse.mcp.pool import McpPool
from synapse.models.client import ModelClient
from synapse.network.http import Http
from synapse.runtime.composition import Context, Diagnostics, Module, Resource
from synapse.runtime.daemon.modules.foundation import current_settings
from synapse.runtime.daemon.options import Options, StopRequest
from synapse.runtime.daemon.private_files import PepperFile
from synapse.runtime.dispatcher import Dispatcher
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.runtime.service.operations import Operations
from synapse.runtime.service.subjects import OPERATIONS
from synapse.runtime.sessions.router import RuntimeManagerRouter, open_router
from synapse.statedir import config_dir
from synapse.store.store import Store
from synapse.tasks import open_background
from synapse.workspace.commands.supervisor import Launch
from synapse.workspace.files.search import search_health
from synapse.workspace.local import LocalWorkspaces, open_local_workspaces


@asynccontextmanager
async def _boot_workspaces(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    async with open_local_workspaces(
        options.state_dir.path, (options.token_path, context.get(PepperFile).path, config_dir())
    ) as workshop:
        context.expose(LocalWorkspaces, workshop)
        context.report_health(lambda: [search_health(), workshop.sandbox.health()])
        yield


WORKSPACES = Module(
    "workspaces",
    _boot_workspaces,
    depends_on=("node",),
    requires=(Options, PepperFile),
    exposes=(LocalWorkspaces,),
    settings=("sandbox",),
    resources=(
        Resource(
            "command supervisor, with every command",
            "scratch/",
            "it ends them all when the daemon dies",
            disposer=open_local_workspaces,
        ),
        Resource(
            "snapshot databases",
            "snapshots/, recovery/",
            "a write that was cut short is taken back",
            disposer=open_local_workspaces,
        ),
    ),
    stop_weight=2,
)


@asynccontextmanager
async def _boot_mcp(context: Context) -> AsyncIterator[None]:
    supervisor = context.get(LocalWorkspaces).supervisor
    async with open_background() as nursery:
        pool = McpPool(nursery, lambda arguments, cwd, env: supervisor.spawn(Launch(arguments, cwd, env, talks=True)))
        context.expose(McpPool, pool)
        context.report_health(lambda: pool.health(list(current_settings().mcp)))
        yield


MCP = Module(
    "mcp",
    _boot_mcp,
    depends_on=("workspaces",),
    requires=(LocalWorkspaces,),
    exposes=(McpPool,),
    settings=("mcp",),
    registers=(MCP_TOOLS,),
    resources=(
        Resource(
            "MCP servers",
            recovery="the supervisor ends them, and each starts again at its next use",
            disposer=_boot_mcp,
        ),
    ),
    stop_weight=2,
)


@asynccontextmanager
async def _boot_router(context: Context) -> AsyncIterator[None]:
    options, placement = context.get(Options), context.get(Placement)
    trio.to_thread.current_default_thread_limiter().total_tokens = options.profile.threads
    tools = ToolSet([tool for each in context.collect(ToolSet) for tool in each.declaration.tools])
    models = context.get(ModelClient)
    services = SharedServices(context.get(LocalWorkspaces), context.get(Http), context.get(McpPool))
    async with open_router(
        context.get(Store),
        placement,
        services,
        lambda: partial(AgentTurnRuntime, models, tools),
        options.profile.active_runs,
        will_resume=lambda: not (options.hosted or (context.get(StopRequest).by_person and not placement.is_shared)),
    ) as router:
        context.report_gauges(router.gauges)
        context.expose(RuntimeManagerRouter, router)
        if not (options.hosted or placement.is_shared):
            await router.pick_up_work()
        yield


ROUTER = Module(
    "router",
    _boot_router,
    depends_on=("dispatcher", "models", "mcp"),
    requires=(Options, Store, ModelClient, LocalWorkspaces, Http, McpPool, StopRequest, Placement),
    exposes=(RuntimeManagerRouter,),
    settings=("mode", "budget"),
    registers=(
        BUILT_IN,
        SchedulerJob("housekeeping", (RuntimeManagerRouter,), RuntimeManagerRouter.sweep, every_s=60),
    ),
    collects=(ToolSet,),
    resources=(
        Resource(
            "turns, with their threads",
            "sessions, runs and events",
            "they go on, and a command that was in flight is not repeated",
            disposer=open_router,
        ),
    ),
    stop_weight=3,
)


@asynccontextmanager
async def _boot_service(context: Context) -> AsyncIterator[None]:
    context.expose(LocalAgentRuntimeService, LocalAgentRuntimeService(context))
    yield


SERVICE = Module(
    "service",
    _boot_service,
    depends_on=("router",),
    requires=(RuntimeManagerRouter, Store, Diagnostics, Dispatcher, Placement),
    exposes=(LocalAgentRuntimeService,),
    registers=tuple(OPERATIONS),
    collects=(Operations,),
    stop_weight=0.25,
)
