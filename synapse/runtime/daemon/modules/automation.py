"""The modules that work by themselves: webhooks, schedules, and the upkeep of the daemon and its cluster."""

from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    nullcontext,
)

from synapse.contract.health import Health
from synapse.contract.ports import AgentRuntimeService
from synapse.network.http import Http
from synapse.runtime.automation.schedules import ScheduleRunner
from synapse.runtime.automation.webhooks import CONSUMER, Webhooks
from synapse.runtime.composition import Context, Module, Resource
from synapse.runtime.daemon.modules.foundation import current_settings, import_clustering
from synapse.runtime.daemon.options import Options
from synapse.runtime.dispatcher import Consumer, Dispatcher, open_dispatcher
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob, run_jobs
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.handlers import schedules as schedule_handlers
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.store.store import Store
from synapse.store.tables.announcements import Announcements
from synapse.store.tables.schedules import ScheduleTable
from synapse.workspace.local import LocalWorkspaces


@asynccontextmanager
async def _boot_webhooks(context: Context) -> AsyncIterator[None]:
    context.expose(Webhooks, Webhooks(context.get(Http), Announcements(context.get(Store))))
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
    def health() -> Iterator[Health]:
        failures = running.failures(CONSUMER.name)
        for name in current_settings().webhooks:
            yield Health(f"webhook {name}", "degraded" if name in failures else "ready", failures.get(name, "set up"))

    context.expose(Announcements, announced := Announcements(context.get(Store)))
    async with open_dispatcher(
        announced, [each.declaration for each in context.collect(Consumer)], context.get, context.get(Placement)
    ) as running:
        context.expose(Dispatcher, running)
        context.report_health(health)
        yield


DISPATCHER = Module(
    "dispatcher",
    _boot_dispatcher,
    depends_on=("webhooks", "node"),
    requires=(Store, Webhooks, Placement),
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
    context.expose(
        ScheduleRunner, timetable := ScheduleRunner(ScheduleTable(context.get(Store)), context.get(Placement))
    )
    context.report_health(timetable.health)
    yield


SCHEDULES = Module(
    "schedules",
    _boot_schedules,
    depends_on=("access",),
    requires=(Store, Placement, AgentRuntimeService),
    exposes=(ScheduleRunner,),
    registers=(
        schedule_handlers.operations,
        SchedulerJob(
            "schedules",
            (ScheduleRunner, AgentRuntimeService),
            ScheduleRunner.fire_due,
            first_after_s=0,
            wait=ScheduleRunner.wait,
            in_hosts=False,
        ),
    ),
    stop_weight=0.25,
)


def _boot_cluster(context: Context) -> AbstractAsyncContextManager[object]:
    return import_clustering().take_part(context) if context.get(Placement).is_shared else nullcontext()


CLUSTER = Module(
    "cluster",
    _boot_cluster,
    depends_on=("access",),
    requires=(
        Placement,
        Store,
        RuntimeManagerRouter,
        LocalWorkspaces,
        Keyring,
        AccessControlledAgentRuntimeService,
    ),
    resources=(
        Resource(
            "requests of other nodes, if any", "calls", "one with no reply goes to another node", disposer=_boot_cluster
        ),
    ),
    stop_weight=0.5,
)


def _boot_scheduler(context: Context) -> AbstractAsyncContextManager[None]:
    is_hosted = context.get(Options).hosted
    return run_jobs([each for each in context.collect(SchedulerJob) if each.declaration.in_hosts or not is_hosted])


SCHEDULER = Module(
    "scheduler",
    _boot_scheduler,
    depends_on=("cluster", "schedules"),
    requires=(Options,),
    collects=(SchedulerJob,),
    resources=(
        Resource("jobs, with their timers", recovery="each does what is due when it next runs", disposer=run_jobs),
    ),
)
