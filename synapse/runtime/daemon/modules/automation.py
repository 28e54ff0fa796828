"""The modules that work without being asked: webhooks and their dispatcher, schedules, the cluster, the scheduler."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

from synapse.contract.ports import AgentRuntimeService
from synapse.contract.workspace_port import WorkspacePort
from synapse.network.http import Http
from synapse.runtime.automation.schedules import ScheduleRunner
from synapse.runtime.automation.webhooks import CONSUMER, Webhooks
from synapse.runtime.composition import Context, Module, Resource
from synapse.runtime.daemon.modules.foundation import import_clustering
from synapse.runtime.daemon.options import Options
from synapse.runtime.dispatcher import Consumer, Dispatcher, open_dispatcher
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob, run_jobs
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.handlers import schedules as schedule_handlers
from synapse.runtime.service.keyring import CREDENTIALS, Keyring
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.store.database import MEMBERS, PROJECTS
from synapse.store.store import Store
from synapse.store.tables.announcements import Announcements
from synapse.store.tables.schedules import SCHEDULES_TOPIC, ScheduleTable
from synapse.workspace.commands.supervisor import Supervisor

T = TypeVar("T")


@asynccontextmanager
async def _boot_webhooks(context: Context) -> AsyncIterator[None]:
    announcements = Announcements(context.get(Store))
    context.expose(Webhooks, Webhooks(context.get(Http), announcements))
    yield


WEBHOOKS = Module(
    "webhooks",
    _boot_webhooks,
    depends_on=("catalog", "http", "settings"),
    requires=(Store, Http),
    exposes=(Webhooks,),
    settings=("webhooks",),
    registers=(CONSUMER,),
    stop_weight=0.25,
)


@asynccontextmanager
async def _boot_dispatcher(context: Context) -> AsyncIterator[None]:
    announcements = Announcements(context.get(Store))
    context.expose(Announcements, announcements)
    async with open_dispatcher(announcements, context.collect(Consumer), context.get(Placement)) as dispatcher:
        context.expose(Dispatcher, dispatcher)
        context.report_health(dispatcher.health)
        yield


DISPATCHER = Module(
    "dispatcher",
    _boot_dispatcher,
    depends_on=("webhooks", "node"),  # a module that registers a consumer must have started
    requires=(Store, Placement),
    exposes=(Dispatcher, Announcements),
    registers=(SchedulerJob("delivery retention", (Announcements,), Announcements.prune, every_s=3600),),
    collects=(Consumer,),
    resources=(
        Resource(
            "consumers' workers", "cursors and deliveries", "each goes on from its cursor", disposer=open_dispatcher
        ),
    ),
    stop_weight=3,
)


@asynccontextmanager
async def _boot_schedules(context: Context) -> AsyncIterator[None]:
    runner = ScheduleRunner(ScheduleTable(context.get(Store)), context.get(Placement))
    context.expose(ScheduleRunner, runner)
    context.report_health(runner.health)
    yield


SCHEDULES = Module(
    "schedules",
    _boot_schedules,
    depends_on=("access",),
    requires=(Store, Placement, AgentRuntimeService, RuntimeManagerRouter, WorkspacePort),
    exposes=(ScheduleRunner,),
    registers=(
        schedule_handlers.operations,
        SchedulerJob(
            "schedules",
            (ScheduleRunner, AgentRuntimeService),
            ScheduleRunner.fire_due,
            first_after_s=0,
            wait=ScheduleRunner.wait,
            topics=(SCHEDULES_TOPIC,),
            in_hosts=False,
        ),
    ),
    stop_weight=0.25,
)


class ClusterUpkeep:
    """What the cluster's jobs do. A daemon on its own has none of it to do; `clustering.py` has a node's version."""

    async def poll_members(self) -> None:
        """Have the members, the calls and the followed logs read again. No notification tells of an expired lease."""

    async def poll_all_topics(self) -> None:
        """Have every topic read again, because a notification can be lost."""

    async def balance(self) -> None:
        """Take up the runs that no node has, and pass on those that cannot start here."""

    async def survey(self) -> None:
        """Tell the other nodes which projects this one reaches."""

    async def forget_deleted(self) -> None:
        """Erase this node's undo records of sessions that were deleted through another node."""


@asynccontextmanager
async def _boot_cluster(context: Context) -> AsyncIterator[None]:
    if context.get(Placement).is_shared:
        async with import_clustering().take_part(context):
            yield
    else:
        context.expose(ClusterUpkeep, ClusterUpkeep())
        yield


def _polling_job(name: str, run: Callable[[ClusterUpkeep], Awaitable[None]], every_s: float) -> SchedulerJob:
    return SchedulerJob(name, (ClusterUpkeep,), run, every_s=every_s, first_after_s=every_s, only_in_cluster=True)


def _topic_job(name: str, uses: type[T], run: Callable[[T], Awaitable[object]], topic: str) -> SchedulerJob:
    return SchedulerJob(name, (uses,), run, first_after_s=0, topics=(topic,), only_in_cluster=True)


CLUSTER = Module(
    "cluster",
    _boot_cluster,
    depends_on=("access",),
    requires=(
        Placement,
        Store,
        RuntimeManagerRouter,
        WorkspacePort,
        Supervisor,
        Keyring,
        AccessControlledAgentRuntimeService,
    ),
    exposes=(ClusterUpkeep,),
    registers=(
        # The first two only raise topics, so a job that hangs on a slow disk delays no takeover.
        _polling_job("poll of the members", lambda upkeep: upkeep.poll_members(), every_s=1),
        _polling_job("poll of all topics", lambda upkeep: upkeep.poll_all_topics(), every_s=5),
        _topic_job("balancing", ClusterUpkeep, lambda upkeep: upkeep.balance(), MEMBERS),
        _topic_job("survey of projects", ClusterUpkeep, lambda upkeep: upkeep.survey(), PROJECTS),
        _topic_job("undo records of deleted sessions", ClusterUpkeep, lambda upkeep: upkeep.forget_deleted(), PROJECTS),
        _topic_job("credentials of the cluster", Keyring, Keyring.refresh, CREDENTIALS),
    ),
    resources=(
        Resource(
            "requests of other nodes, if any", "calls", "one with no reply goes to another node", disposer=_boot_cluster
        ),
    ),
    stop_weight=0.5,
)


def _boot_scheduler(context: Context) -> AbstractAsyncContextManager[None]:
    return run_jobs(context.collect(SchedulerJob), context.get(Placement), is_hosted=context.get(Options).hosted)


SCHEDULER = Module(
    "scheduler",
    _boot_scheduler,
    depends_on=("cluster", "schedules"),
    requires=(Options, Placement),
    collects=(SchedulerJob,),
    resources=(
        Resource("jobs, with their timers", recovery="each does what is due when it next runs", disposer=run_jobs),
    ),
)
