"""The modules that run sessions: the workspaces and MCP servers that they use, the router, and the service over it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from synapse.agent.context import SharedServices
from synapse.agent.tools import BUILT_IN, MCP_TOOLS
from synapse.agent.tools.tool import ToolSet
from synapse.agent.turn import AgentTurnRuntime
from synapse.contract.workspace_port import WorkspacePort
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
from synapse.runtime.service.handlers import (
    attachments,
    files,
    history,
    projects,
    runs,
    sessions,
    turns,
    unattended,
    undo,
    worktrees,
)
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.runtime.service.operations import Operations
from synapse.runtime.sessions.router import RuntimeManagerRouter, open_router
from synapse.statedir import config_dir
from synapse.store.store import Store
from synapse.store.tables.announcements import Announcements
from synapse.tasks import open_background
from synapse.workspace.commands.supervisor import Child, Launch, Supervisor
from synapse.workspace.files.search import search_health
from synapse.workspace.local import LocalWorkspaces, open_local_workspaces
from synapse.workspace.sandbox.bubblewrap import Sandbox


@asynccontextmanager
async def _boot_workspaces(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    hidden = (options.token_path, context.get(PepperFile).path, config_dir())
    sandbox = await Sandbox.probe()
    supervisor = Supervisor()
    async with open_local_workspaces(options.state_dir.path, hidden, sandbox, supervisor) as local:
        port: WorkspacePort = local
        context.expose(WorkspacePort, port)
        context.expose(LocalWorkspaces, local)
        context.expose(Supervisor, supervisor)
        context.report_health(lambda: [search_health(), sandbox.health()])
        yield


WORKSPACES = Module(
    "workspaces",
    _boot_workspaces,
    depends_on=("node",),
    requires=(Options, PepperFile),
    exposes=(WorkspacePort, LocalWorkspaces, Supervisor),
    settings=("sandbox",),
    registers=(SchedulerJob("scratch retention", (LocalWorkspaces,), LocalWorkspaces.sweep, every_s=3600),),
    resources=(
        Resource(
            "command supervisor, with every command",
            "scratch/, inspections/",
            "it ends them all when the daemon dies, and the next daemon disarms what they planted",
            disposer=open_local_workspaces,
        ),
        Resource(
            "snapshot databases",
            "snapshots/, recovery/",
            "a write that was cut short is taken back",
            disposer=open_local_workspaces,
        ),
    ),
    stop_weight=3,
)


@asynccontextmanager
async def _boot_mcp(context: Context) -> AsyncIterator[None]:
    supervisor = context.get(Supervisor)

    def start_server(arguments: Sequence[str], cwd: Path, env: Mapping[str, str]) -> AbstractAsyncContextManager[Child]:
        return supervisor.spawn(Launch(arguments, cwd, env, has_input=True))

    async with open_background() as nursery:
        pool = McpPool(nursery, start_server)
        context.expose(McpPool, pool)
        context.report_health(lambda: pool.health(list(current_settings().mcp)))
        yield


MCP = Module(
    "mcp",
    _boot_mcp,
    depends_on=("workspaces",),
    requires=(Supervisor,),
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
    options = context.get(Options)
    placement = context.get(Placement)
    stop_request = context.get(StopRequest)
    models = context.get(ModelClient)
    tools = ToolSet([tool for each in context.collect(ToolSet) for tool in each.declaration.tools])
    trio.to_thread.current_default_thread_limiter().total_tokens = options.profile.threads

    def will_resume() -> bool:
        """Runs end with a command that hosts the daemon, and at a Ctrl-C, unless another node can take them."""
        if options.hosted:
            return False
        return placement.is_shared or not stop_request.by_person

    async with open_router(
        store=context.get(Store),
        placement=placement,
        workspaces=context.get(WorkspacePort),
        for_tools=SharedServices(context.get(Http), context.get(McpPool)),
        new_agent_factory=lambda: partial(AgentTurnRuntime, models, tools),
        max_active_runs=options.profile.active_runs,
        will_resume=will_resume,
    ) as router:
        context.expose(RuntimeManagerRouter, router)
        context.report_gauges(router.gauges)
        # A command that hosts the daemon resumes only what it is asked about, and a cluster's balancer shares runs out.
        if not options.hosted and not placement.is_shared:
            await router.pick_up_work()
        yield


ROUTER = Module(
    "router",
    _boot_router,
    depends_on=("dispatcher", "models", "mcp"),
    requires=(Options, Store, ModelClient, WorkspacePort, Http, McpPool, StopRequest, Placement),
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
    service = LocalAgentRuntimeService(
        context.collect(Operations), context.get(RuntimeManagerRouter), context.get(Store), context.get(Placement)
    )
    context.expose(LocalAgentRuntimeService, service)
    yield


_SUBJECTS = (projects, sessions, turns, runs, history, files, undo, worktrees, attachments, unattended)

SERVICE = Module(
    "service",
    _boot_service,
    depends_on=("router",),
    requires=(RuntimeManagerRouter, Store, WorkspacePort, Placement, Diagnostics, Dispatcher, Announcements),
    exposes=(LocalAgentRuntimeService,),
    registers=tuple(subject.operations for subject in _SUBJECTS),
    collects=(Operations,),
    stop_weight=0.25,
)
