"""How each module starts its resources. Leaving the block stops them."""

import importlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import trio

from synapse.agent.context import Equipment
from synapse.agent.tools.tool import ToolSet
from synapse.agent.turn import AgentTurnRuntime
from synapse.contract.errors import SettingsError, StoreError
from synapse.contract.health import Health
from synapse.contract.ports import AgentRuntimeService
from synapse.models.client import ModelClient
from synapse.models.providers import provider_health
from synapse.network.http import Http, open_http
from synapse.runtime.composition import Context
from synapse.runtime.daemon import signals
from synapse.runtime.daemon.lease import Lease, hold_lease
from synapse.runtime.daemon.listening import Address, discoverable, listen, tls_context
from synapse.runtime.daemon.logfile import Secrets, open_log
from synapse.runtime.daemon.options import Options, Refusal, StartRefused, refusing
from synapse.runtime.daemon.private_files import PepperFile, load_token, make_private_folder
from synapse.runtime.dispatcher import Consumer, Dispatcher, open_dispatcher
from synapse.runtime.modules.schedules import Timetable
from synapse.runtime.modules.webhooks import CONSUMER, Webhooks
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import Job, run_jobs
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.runtime.sessions.router import RuntimeManagerRouter, open_router
from synapse.runtime.transport.pages import Site
from synapse.runtime.transport.server import Limits, RuntimeWebSocketServer
from synapse.settings import Settings, database_url, global_settings_path, load_global_settings
from synapse.statedir import HOST_PREFIX, Discovery, config_dir, resolved_catalog_path
from synapse.store.announcements import Announcements
from synapse.store.audit import Audit
from synapse.store.schedules import ScheduleTable
from synapse.store.store import NewerSchema, Store, open_database, open_store
from synapse.tasks import open_background
from synapse.toolservers.pool import McpPool
from synapse.workspace.search import search_health
from synapse.workspace.workshop import Workshop, open_workshop


@dataclass
class StopRequest:
    request: Callable[[], None]
    by_person: bool = False  # who pressed Ctrl-C, and so wants the runs stopped too

    def interrupt(self) -> None:
        self.by_person = True
        self.request()


@asynccontextmanager
async def log_file(context: Context) -> AsyncIterator[None]:
    state_dir = context.get(Options).state_dir
    with ExitStack() as stack:
        with refusing(Refusal.STATE_DIR, OSError, ValueError):
            make_private_folder(state_dir.path)
            context.expose(Secrets, stack.enter_context(open_log(state_dir.log)))
        yield


@asynccontextmanager
async def lease(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    async with hold_lease(options.state_dir.lock, prefix=HOST_PREFIX * options.hosted) as lease:
        context.expose(Lease, lease)
        yield


@asynccontextmanager
async def global_settings(context: Context) -> AsyncIterator[None]:
    def health() -> Health:
        try:
            load_global_settings()
        except SettingsError as error:
            return Health("settings", "unavailable", str(error), "Correct it. No restart is needed.")
        return Health("settings", "ready", str(global_settings_path()))

    with refusing(Refusal.SETTINGS, SettingsError):
        context.expose(Settings, load_global_settings())
    context.report_health(lambda: [health()])
    yield


@asynccontextmanager
async def catalog(context: Context) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        failure = Refusal.POSTGRES if (url := database_url()) else Refusal.DATABASE
        with refusing(failure, StoreError), refusing(Refusal.NEWER_DATABASE, NewerSchema):
            path = resolved_catalog_path(context.get(Options).state_dir)
            database = await stack.enter_async_context(_clustering().open_postgres(url) if url else open_database(path))
        context.expose(Store, store := await stack.enter_async_context(open_store(database)))
        context.report_health(lambda: [store.health()])
        yield


@asynccontextmanager
async def node(context: Context) -> AsyncIterator[None]:
    named = context.setting("cluster").pepper_file
    path = config_dir() / Path(named).expanduser() if named else context.get(Options).state_dir.pepper
    with refusing(Refusal.PEPPER, OSError, ValueError):
        context.expose(PepperFile, PepperFile(path))
    async with _clustering().join(context) if database_url() else nullcontext(Placement()) as placement:
        context.expose(Placement, placement)
        yield


def cluster(context: Context) -> AbstractAsyncContextManager[object]:
    return _clustering().take_part(context) if context.get(Placement).is_shared else nullcontext()


def _clustering() -> ModuleType:
    with refusing(Refusal.NEEDS_EXTRA, ImportError):
        return importlib.import_module("synapse.runtime.daemon.clustering")


def _current_settings() -> Settings:
    """For health, where the settings module reports a broken file."""
    with suppress(SettingsError):
        return load_global_settings()
    return Settings()


@asynccontextmanager
async def http(context: Context) -> AsyncIterator[None]:
    async with open_http() as http:
        context.expose(Http, http)
        yield


@asynccontextmanager
async def models(context: Context) -> AsyncIterator[None]:
    context.expose(ModelClient, client := ModelClient(context.get(Http)))
    context.report_health(lambda: provider_health(_current_settings(), client.troubles))
    yield


@asynccontextmanager
async def mcp(context: Context) -> AsyncIterator[None]:
    async with open_background() as nursery:
        context.expose(McpPool, pool := McpPool(nursery, context.get(Workshop).keeper))
        context.report_health(lambda: pool.health(list(_current_settings().mcp)))
        yield


@asynccontextmanager
async def workshop(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    async with open_workshop(
        options.state_dir.path, (options.token_path, context.get(PepperFile).path, config_dir())
    ) as workshop:
        context.expose(Workshop, workshop)
        context.report_health(lambda: [search_health(), workshop.sandbox.health()])
        yield


@asynccontextmanager
async def webhooks(context: Context) -> AsyncIterator[None]:
    context.expose(Webhooks, Webhooks(context.get(Http), Announcements(context.get(Store))))
    yield


@asynccontextmanager
async def dispatcher(context: Context) -> AsyncIterator[None]:
    def health() -> Iterator[Health]:
        failures = running.failures(CONSUMER.name)
        for name in _current_settings().webhooks:
            yield Health(f"webhook {name}", "degraded" if name in failures else "ready", failures.get(name, "set up"))

    context.expose(Announcements, announced := Announcements(context.get(Store)))
    async with open_dispatcher(announced, context.collect(Consumer), context.get, context.get(Placement)) as running:
        context.expose(Dispatcher, running)
        context.report_health(health)
        yield


@asynccontextmanager
async def schedules(context: Context) -> AsyncIterator[None]:
    context.expose(Timetable, timetable := Timetable(ScheduleTable(context.get(Store)), context.get(Placement)))
    context.report_health(timetable.health)
    yield


@asynccontextmanager
async def router(context: Context) -> AsyncIterator[None]:
    options, placement = context.get(Options), context.get(Placement)
    trio.to_thread.current_default_thread_limiter().total_tokens = options.profile.threads
    tools = ToolSet([tool for toolset in context.collect(ToolSet) for tool in toolset.tools])
    models = context.get(ModelClient)
    equipment = Equipment(context.get(Workshop), context.get(Http), context.get(McpPool))
    async with open_router(
        context.get(Store),
        placement,
        equipment,
        lambda: partial(AgentTurnRuntime, models, tools),
        options.profile.active_runs,
        will_resume=lambda: not (options.hosted or (context.get(StopRequest).by_person and not placement.is_shared)),
    ) as router:
        context.report_gauges(router.gauges)
        context.expose(RuntimeManagerRouter, router)
        if not (options.hosted or placement.is_shared):
            await router.pick_up_work()
        yield


@asynccontextmanager
async def service(context: Context) -> AsyncIterator[None]:
    with refusing(Refusal.TOKEN, OSError, ValueError):
        token = load_token(context.get(Options).token_path)
    context.get(Secrets).add(token)
    store, placement = context.get(Store), context.get(Placement)
    context.expose(Keyring, keyring := Keyring(store, context.get(PepperFile), is_shared=placement.is_shared))
    await keyring.load()
    if keyring.trouble:
        raise StartRefused(Refusal.WRONG_PEPPER, keyring.trouble)
    advice = "Give this node the cluster's pepper file. No restart is needed."
    context.report_health(lambda: [Health("pepper", "unavailable", keyring.trouble, advice)] if keyring.trouble else [])
    context.expose(Audit, audit := Audit(store))
    context.report_gauges(lambda: audit.totals)
    gate = AccessControlledAgentRuntimeService(LocalAgentRuntimeService(context), context, token)
    context.expose(AccessControlledAgentRuntimeService, gate)
    port: AgentRuntimeService = gate
    context.expose(AgentRuntimeService, port)
    yield
    audit.close_floods()


def scheduler(context: Context) -> AbstractAsyncContextManager[None]:
    return run_jobs(
        [job for job in context.collect(Job) if job.in_hosts or not context.get(Options).hosted], context.get
    )


@asynccontextmanager
async def server(context: Context) -> AsyncIterator[None]:
    options, settings = context.get(Options), context.setting("server")
    tls = tls_context(options, settings)
    limits = Limits(options.profile.connections, options.profile.requests, options.profile.streams)
    server = RuntimeWebSocketServer(
        context.get(AgentRuntimeService), (*settings.hosts, options.host), limits, context.collect(Site)
    )
    async with listen(options) as listener, server.serving([listener], tls):
        address = Address(options.host, listener.socket.getsockname()[1], secure=tls is not None)
        with discoverable(options.state_dir, address, context.get(Lease).instance_id) as discovery:
            context.expose(Discovery, discovery)
            context.report_health(lambda: [Health("server", "ready", address.url)])
            yield


@asynccontextmanager
async def stop_signals(context: Context) -> AsyncIterator[None]:
    wanted, stop = [] if context.get(Options).hosted else signals.stop_signals(), context.get(StopRequest)
    with signals.handling(wanted[:1], stop.interrupt), signals.handling(wanted[1:], stop.request):
        yield
