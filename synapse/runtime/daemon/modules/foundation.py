"""The modules that start first: the log, the lease, the settings, the store, and the clients for outgoing requests.

Each module is a `_boot_` function, which starts and stops it, followed by the `Module` that declares it.
"""

import importlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path
from types import ModuleType

from synapse.contract.errors import SettingsError, StoreError
from synapse.contract.health import Health
from synapse.models.client import ModelClient
from synapse.models.providers import provider_health
from synapse.network.http import Http, open_http
from synapse.runtime.composition import Context, Module, Resource
from synapse.runtime.daemon.lease import Lease, hold_lease
from synapse.runtime.daemon.logfile import Secrets, open_log
from synapse.runtime.daemon.options import Options, Refusal, refusing
from synapse.runtime.daemon.private_files import PepperFile, make_private_folder
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob
from synapse.settings import Settings, database_url, global_settings_path, load_global_settings
from synapse.statedir import config_dir, resolved_catalog_path
from synapse.store.store import NewerSchema, Store, open_database, open_store


@asynccontextmanager
async def _boot_log(context: Context) -> AsyncIterator[None]:
    state_dir = context.get(Options).state_dir
    with ExitStack() as stack:
        with refusing(Refusal.STATE_DIR, OSError, ValueError):
            make_private_folder(state_dir.path)
            secrets = stack.enter_context(open_log(state_dir.log))
        context.expose(Secrets, secrets)
        yield


LOG = Module(
    "log",
    _boot_log,
    requires=(Options,),
    exposes=(Secrets,),
    resources=(Resource("log file", "daemon.log", disposer=open_log),),
    stop_weight=0.25,
)


@asynccontextmanager
async def _boot_lease(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    async with hold_lease(options.state_dir.lock, hosted=options.hosted) as lease:
        context.expose(Lease, lease)
        yield


LEASE = Module(
    "lease",
    _boot_lease,
    depends_on=("log",),
    requires=(Options,),
    exposes=(Lease,),
    resources=(Resource("lock", "daemon.lock", "the system releases it when the process dies", disposer=hold_lease),),
    stop_weight=0.25,
)


@asynccontextmanager
async def _boot_settings(context: Context) -> AsyncIterator[None]:
    with refusing(Refusal.SETTINGS, SettingsError):
        context.expose(Settings, load_global_settings())
    context.report_health(lambda: [_settings_health()])
    yield


def _settings_health() -> Health:
    try:
        load_global_settings()
    except SettingsError as error:
        return Health("settings", "unavailable", str(error), "Correct it. No restart is needed.")
    return Health("settings", "ready", str(global_settings_path()))


SETTINGS = Module("settings", _boot_settings, depends_on=("log",), exposes=(Settings,), stop_weight=0.25)


@asynccontextmanager
async def _boot_catalog(context: Context) -> AsyncIterator[None]:
    url = database_url()
    if url:
        opening = import_clustering().open_postgres(url)
        refusal = Refusal.POSTGRES
    else:
        opening = open_database(resolved_catalog_path(context.get(Options).state_dir))
        refusal = Refusal.DATABASE
    async with AsyncExitStack() as stack:
        with refusing(refusal, StoreError), refusing(Refusal.NEWER_DATABASE, NewerSchema):
            database = await stack.enter_async_context(opening)
        store = await stack.enter_async_context(open_store(database))
        context.expose(Store, store)
        context.report_health(lambda: [store.health()])
        yield


CATALOG = Module(
    "catalog",
    _boot_catalog,
    depends_on=("lease",),
    requires=(Options,),
    exposes=(Store,),
    registers=(SchedulerJob("store recovery", (Store,), Store.probe, every_s=10),),
    resources=(
        Resource(
            "database connections",
            "catalog.sqlite, or PostgreSQL",
            "its write-ahead log is replayed",
            disposer=_boot_catalog,
        ),
        Resource(
            "writer task", recovery="what it had not committed was never shown or acknowledged", disposer=open_store
        ),
    ),
    stop_weight=4,
)


@asynccontextmanager
async def _boot_node(context: Context) -> AsyncIterator[None]:
    """Join the cluster, if there is one. The pepper file belongs here because a cluster's settings can name it."""
    with refusing(Refusal.PEPPER, OSError, ValueError):
        context.expose(PepperFile, PepperFile(_pepper_path(context)))
    if database_url():
        async with import_clustering().join(context) as node:
            context.expose(Placement, node)
            yield
    else:
        context.expose(Placement, Placement())
        yield


def _pepper_path(context: Context) -> Path:
    shared_file = context.setting("cluster").pepper_file
    if shared_file:
        return config_dir() / Path(shared_file).expanduser()
    return context.get(Options).state_dir.pepper


NODE = Module(
    "node",
    _boot_node,
    depends_on=("catalog", "settings"),
    requires=(Options, Store),
    exposes=(Placement, PepperFile),
    settings=("cluster",),
    resources=(
        Resource(
            "place in a cluster, if any", "nodes and claims", "the others take over after 10 s", disposer=_boot_node
        ),
    ),
    stop_weight=2,
)


@asynccontextmanager
async def _boot_http(context: Context) -> AsyncIterator[None]:
    async with open_http() as http:
        context.expose(Http, http)
        yield


HTTP = Module(
    "http", _boot_http, exposes=(Http,), resources=(Resource("connection pools", disposer=open_http),), stop_weight=0.5
)


@asynccontextmanager
async def _boot_models(context: Context) -> AsyncIterator[None]:
    client = ModelClient(context.get(Http))
    context.expose(ModelClient, client)
    context.report_health(lambda: provider_health(current_settings(), client.troubles))
    yield


MODELS = Module(
    "models",
    _boot_models,
    depends_on=("settings", "http"),
    requires=(Http,),
    exposes=(ModelClient,),
    settings=("model", "models", "effort"),
    stop_weight=0.25,
)


def import_clustering() -> ModuleType:
    """Import the cluster's code, which needs the `postgres` extra. A daemon on its own never loads it."""
    with refusing(Refusal.NEEDS_EXTRA, ImportError):
        return importlib.import_module("synapse.runtime.daemon.clustering")


def current_settings() -> Settings:
    """Give the settings as they are now, for a health probe.

    A broken file gives the defaults, because the `settings` module already reports it.
    """
    try:
        return load_global_settings()
    except SettingsError:
        return Settings()
