"""The modules that face the outside: access control, the web console, the listener and the stop signals."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import trio

from synapse.console import handlers as console
from synapse.console.site import SITE
from synapse.contract.health import Health
from synapse.contract.ports import AgentRuntimeService
from synapse.runtime.composition import Context, Module, Resource
from synapse.runtime.daemon import signals
from synapse.runtime.daemon.lease import Lease
from synapse.runtime.daemon.listening import Address, discoverable, listen, prepare_tls
from synapse.runtime.daemon.logfile import Secrets
from synapse.runtime.daemon.options import Options, Refusal, StartRefused, StopRequest, refusing
from synapse.runtime.daemon.private_files import PepperFile, load_token
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob
from synapse.runtime.service.gate import AccessControlledAgentRuntimeService
from synapse.runtime.service.handlers import access as access_handlers
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.runtime.transport.pages import Site
from synapse.runtime.transport.server import Limits, RuntimeWebSocketServer
from synapse.statedir import Discovery
from synapse.store.store import Store
from synapse.store.tables.audit import Audit


@asynccontextmanager
async def _boot_access(context: Context) -> AsyncIterator[None]:
    with refusing(Refusal.TOKEN, OSError, ValueError):
        token = load_token(context.get(Options).token_path)
    context.get(Secrets).add(token)

    store = context.get(Store)
    placement = context.get(Placement)
    keyring = Keyring(store, context.get(PepperFile), is_shared=placement.is_shared)
    await keyring.load()
    trouble = keyring.check_pepper()
    if trouble:
        raise StartRefused(Refusal.WRONG_PEPPER if placement.is_shared else Refusal.PEPPER, trouble)
    context.expose(Keyring, keyring)
    context.report_health(lambda: _pepper_health(keyring, placement))

    audit = Audit(store)
    context.expose(Audit, audit)
    context.report_gauges(lambda: audit.totals)

    service = context.get(LocalAgentRuntimeService)
    gate = AccessControlledAgentRuntimeService(
        service, store=store, placement=placement, keyring=keyring, audit=audit, token=token
    )
    context.expose(AccessControlledAgentRuntimeService, gate)
    gate_for_transports: AgentRuntimeService = gate
    context.expose(AgentRuntimeService, gate_for_transports)
    yield
    audit.close_floods()


def _pepper_health(keyring: Keyring, placement: Placement) -> list[Health]:
    trouble = keyring.check_pepper()
    if trouble is None:
        return []
    if placement.is_shared:
        remedy = "Give this node the cluster's pepper file. No restart is needed."
    else:
        remedy = "Put the file back, which needs no restart. If it is lost, restart and make new credentials."
    return [Health("pepper", "unavailable", trouble, f"No credential is accepted. {remedy}")]


ACCESS = Module(
    "access",
    _boot_access,
    depends_on=("service",),
    requires=(Options, Secrets, Store, Placement, PepperFile, LocalAgentRuntimeService),
    exposes=(AgentRuntimeService, AccessControlledAgentRuntimeService, Audit, Keyring),
    registers=(SchedulerJob("audit retention", (Audit,), Audit.sweep, every_s=60), access_handlers.operations),
    stop_weight=0.25,
)

CONSOLE = Module(
    "console",
    lambda context: nullcontext(),  # It only registers declarations, and starts nothing.
    depends_on=("access",),
    requires=(Keyring, Store),
    registers=(SITE, console.operations),
    stop_weight=0.25,
)


@asynccontextmanager
async def _boot_server(context: Context) -> AsyncIterator[None]:
    options = context.get(Options)
    settings = context.setting("server")
    profile = options.profile
    tls = prepare_tls(options, settings)
    server = RuntimeWebSocketServer(
        context.get(AgentRuntimeService),
        hosts=(*settings.hosts, options.host),
        limits=Limits(profile.connections, profile.requests, profile.streams),
        sites=[each.declaration for each in context.collect(Site)],
    )
    async with listen(options) as listener, server.serving([listener], tls):
        port = listener.socket.getsockname()[1]
        address = Address(options.host, port, secure=tls is not None)
        with discoverable(options.state_dir, address, context.get(Lease).instance_id) as discovery:
            context.expose(Discovery, discovery)
            context.report_health(lambda: [Health("server", "ready", address.url)])
            yield


SERVER = Module(
    "server",
    _boot_server,
    depends_on=("scheduler",),
    requires=(Options, Lease, AgentRuntimeService),
    exposes=(Discovery,),
    settings=("server",),
    collects=(Site,),
    resources=(
        Resource("listener", "daemon.json", "a stale file is ignored, then replaced", disposer=listen),
        Resource(
            "connections, with their subscriptions",
            recovery="clients watch again from their cursor",
            disposer=RuntimeWebSocketServer.serving,
        ),
    ),
    stop_weight=6,
)


@asynccontextmanager
async def _boot_signals(context: Context) -> AsyncIterator[None]:
    stop_request = context.get(StopRequest)
    trio_token = trio.lowlevel.current_trio_token()

    def on_signal(number: int) -> None:
        # A handler can interrupt any line of code, so it leaves the work to Trio's loop.
        trio_token.run_sync_soon(stop_request.on_signal, number, idempotent=True)

    numbers = [] if context.get(Options).hosted else signals.stop_signals()
    with signals.handling(numbers, on_signal):
        yield


SIGNALS = Module(
    "signals",
    _boot_signals,
    depends_on=("server",),
    requires=(Options, StopRequest),
    resources=(Resource("signal handlers", disposer=signals.handling),),
    stop_weight=0.25,
)
