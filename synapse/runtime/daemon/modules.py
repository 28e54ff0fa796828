"""The one list of modules. They start from the top and stop from the bottom."""

from contextlib import nullcontext

from synapse.agent.tools import BUILT_IN, MCP_TOOLS
from synapse.agent.tools.tool import ToolSet
from synapse.contract.ports import AgentRuntimeService
from synapse.models.client import ModelClient
from synapse.network.http import Http
from synapse.runtime.composition import Diagnostics, Module, Resource
from synapse.runtime.daemon import boot
from synapse.runtime.daemon.boot import StopRequest
from synapse.runtime.daemon.lease import Lease
from synapse.runtime.daemon.logfile import Secrets
from synapse.runtime.daemon.options import Options
from synapse.runtime.daemon.private_files import PepperFile
from synapse.runtime.dispatcher import Consumer, Dispatcher
from synapse.runtime.modules.schedules import Timetable
from synapse.runtime.modules.webhooks import CONSUMER, Webhooks
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import Job
from synapse.runtime.service import console
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Operations
from synapse.runtime.service.subjects import OPERATIONS
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.transport.pages import CONSOLE, Site
from synapse.settings import Settings
from synapse.statedir import Discovery
from synapse.store.announcements import Announcements
from synapse.store.audit import Audit
from synapse.store.store import Store
from synapse.toolservers.pool import McpPool
from synapse.workspace.workshop import Workshop

MODULES = (
    Module(
        "log",
        boot.log_file,
        requires=(Options,),
        exposes=(Secrets,),
        resources=(Resource("log file", "daemon.log"),),
        stop_weight=0.25,
    ),
    Module(
        "lease",
        boot.lease,
        depends_on=("log",),
        requires=(Options,),
        exposes=(Lease,),
        resources=(Resource("lock", "daemon.lock", "the system releases it when the process dies"),),
        stop_weight=0.25,
    ),
    Module("settings", boot.global_settings, depends_on=("log",), exposes=(Settings,), stop_weight=0.25),
    Module(
        "catalog",
        boot.catalog,
        depends_on=("lease",),
        requires=(Options,),
        exposes=(Store,),
        registers=(Job("store recovery", (Store,), Store.probe, every_s=10),),
        resources=(
            Resource("database connections", "catalog.sqlite, or PostgreSQL", "its write-ahead log is replayed"),
            Resource("writer task", recovery="what it had not committed was never shown or acknowledged"),
        ),
        stop_weight=4,
    ),
    Module(
        "node",
        boot.node,
        depends_on=("catalog", "settings"),
        requires=(Options, Store),
        exposes=(Placement, PepperFile),
        settings=("cluster",),
        resources=(Resource("place in a cluster, if any", "nodes and claims", "the others take over after 10 s"),),
        stop_weight=2,
    ),
    Module("http", boot.http, exposes=(Http,), resources=(Resource("connection pools"),), stop_weight=0.5),
    Module(
        "models",
        boot.models,
        depends_on=("settings", "http"),
        requires=(Http,),
        exposes=(ModelClient,),
        settings=("model", "models", "effort"),
        stop_weight=0.25,
    ),
    Module(
        "workshop",
        boot.workshop,
        depends_on=("node",),
        requires=(Options, PepperFile),
        exposes=(Workshop,),
        settings=("sandbox",),
        resources=(
            Resource("command keeper, with every command", "scratch/", "it ends them all when the daemon dies"),
            Resource("snapshot databases", "snapshots/, recovery/", "a write that was cut short is taken back"),
        ),
        stop_weight=2,
    ),
    Module(
        "mcp",
        boot.mcp,
        depends_on=("workshop",),
        requires=(Workshop,),
        exposes=(McpPool,),
        settings=("mcp",),
        registers=(MCP_TOOLS,),
        resources=(Resource("MCP servers", recovery="the keeper ends them, and each starts again at its next use"),),
        stop_weight=2,
    ),
    Module(
        "webhooks",
        boot.webhooks,
        depends_on=("catalog", "http", "settings"),
        requires=(Store, Http),
        exposes=(Webhooks,),
        settings=("webhooks",),
        registers=(CONSUMER,),
        stop_weight=0.25,
    ),
    Module(
        "schedules",
        boot.schedules,
        depends_on=("node",),
        requires=(Store, Placement),
        exposes=(Timetable,),
        registers=(
            Job(
                "schedules",
                (Timetable, AgentRuntimeService),
                Timetable.fire_due,
                first_after_s=0,
                wait=Timetable.wait,
                in_hosts=False,
            ),
        ),
        stop_weight=0.25,
    ),
    Module(
        "dispatcher",
        boot.dispatcher,
        depends_on=("webhooks", "node"),
        requires=(Store, Webhooks, Placement),
        exposes=(Dispatcher, Announcements),
        registers=(Job("delivery retention", (Announcements,), Announcements.prune, every_s=3600),),
        collects=(Consumer,),
        resources=(Resource("consumers' workers", "cursors and deliveries", "each goes on from its cursor"),),
        stop_weight=3,
    ),
    Module(
        "router",
        boot.router,
        depends_on=("dispatcher", "models", "mcp"),
        requires=(Options, Store, ModelClient, Workshop, Http, McpPool, StopRequest, Placement),
        exposes=(RuntimeManagerRouter,),
        settings=("mode", "budget"),
        registers=(BUILT_IN, Job("housekeeping", (RuntimeManagerRouter,), RuntimeManagerRouter.sweep, every_s=60)),
        collects=(ToolSet,),
        resources=(
            Resource(
                "turns, with their threads",
                "sessions, runs and events",
                "they go on, and a command that was in flight is not repeated",
            ),
        ),
        stop_weight=3,
    ),
    Module(
        "service",
        boot.service,
        depends_on=("router", "schedules"),
        requires=(
            Options,
            Secrets,
            RuntimeManagerRouter,
            Store,
            Diagnostics,
            Timetable,
            Dispatcher,
            Placement,
            PepperFile,
        ),
        exposes=(AgentRuntimeService, AccessControlledAgentRuntimeService, Audit, Keyring),
        registers=(*OPERATIONS, Job("audit retention", (Audit,), Audit.sweep, every_s=60)),
        collects=(Operations,),
        stop_weight=0.25,
    ),
    Module(
        "cluster",
        boot.cluster,
        depends_on=("service",),
        requires=(Placement, Store, RuntimeManagerRouter, Workshop, Keyring, AccessControlledAgentRuntimeService),
        resources=(Resource("requests of other nodes, if any", "calls", "one with no reply goes to another node"),),
        stop_weight=0.5,
    ),
    Module(
        "scheduler",
        boot.scheduler,
        depends_on=("cluster",),
        requires=(Options, Store, RuntimeManagerRouter, Audit, Timetable, Announcements, AgentRuntimeService),
        collects=(Job,),
        resources=(Resource("jobs, with their timers", recovery="each does what is due when it next runs"),),
    ),
    Module("console", lambda context: nullcontext(), registers=(CONSOLE, console.operations), stop_weight=0.25),
    Module(
        "server",
        boot.server,
        depends_on=("scheduler",),
        requires=(Options, Lease, AgentRuntimeService),
        exposes=(Discovery,),
        settings=("server",),
        collects=(Site,),
        resources=(
            Resource("listener", "daemon.json", "a stale file is ignored, then replaced"),
            Resource("connections, with their subscriptions", recovery="clients watch again from their cursor"),
        ),
        stop_weight=6,
    ),
    Module(
        "signals",
        boot.stop_signals,
        depends_on=("server",),
        requires=(Options, StopRequest),
        resources=(Resource("signal handlers"),),
        stop_weight=0.25,
    ),
)
