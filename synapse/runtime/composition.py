"""Modules: the parts that a daemon is composed of.

A `Module` declares all that it needs and gives. A *capability* is an object that one module exposes and others
require, and its type is its key. `compose` checks that a list of modules fits together, and gives each module's
`boot` a `Context`, which hands out what that module declared and refuses everything else.

A module can also *register* declarations, such as handlers, tools and jobs, for another module to *collect* and run.
Registering starts nothing.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar, cast, get_args

import trio

from synapse import __version__
from synapse.contract.health import Health, HostCommand, ModuleReport, ResourceReport, State
from synapse.contract.values import iso
from synapse.contract.wire.daemon import Diagnosis
from synapse.runtime.lifecycle import Holder
from synapse.settings import Settings

T = TypeVar("T")
HealthProbe = Callable[[], Iterable[Health]]
GaugeReader = Callable[[], dict[str, int]]


class CompositionError(Exception):
    """A bug: a module reached beyond what it declared, or the list of modules does not fit together."""


@dataclass(frozen=True)
class Resource:
    """Describes something long-lived that a module owns.

    `disposer` is the function that closes the resource: usually the context manager that also opens it. Diagnostics
    show its name and never call it, because only leaving the module's `boot` cleans up.
    """

    name: str
    stored_facts: str = "none"
    recovery: str = "nothing to recover"
    disposer: Callable[..., object] = field(kw_only=True)


@dataclass(frozen=True)
class Module:
    """One part of the daemon, with all that it needs and gives."""

    name: str
    boot: Callable[["Context"], AbstractAsyncContextManager[object]]  # entering starts the module, leaving stops it
    depends_on: tuple[str, ...] = ()  # modules that start before it; this gives it none of their capabilities
    requires: tuple[type, ...] = ()  # capabilities that it uses
    exposes: tuple[type, ...] = ()  # capabilities that it gives
    settings: tuple[str, ...] = ()  # top-level keys of the settings that it owns
    registers: tuple[object, ...] = ()  # declarations for another module to collect
    collects: tuple[type, ...] = ()  # kinds of declaration that it runs for the others
    resources: tuple[Resource, ...] = ()
    stop_weight: float = 1  # its share of the shutdown deadline


class Diagnostics:
    """Gathers the daemon's diagnosis. The runtime itself exposes this capability, so no module has to."""

    def __init__(self, hosted_by: HostCommand | None = None) -> None:
        self._hosted_by = hosted_by
        self.probes: list[HealthProbe] = []
        self.gauge_readers: list[GaugeReader] = []
        self.modules: list[tuple[Module, Holder]] = []

    def diagnose(self) -> Diagnosis:
        capabilities = [health for probe in self.probes for health in probe()]
        gauges = {"tasks": trio.lowlevel.current_statistics().tasks_living}
        for read in self.gauge_readers:
            gauges.update(read())
        resources = []
        for module, holder in self.modules:
            resources += [_report_resource(resource, holder) for resource in module.resources]
        return Diagnosis(
            version=__version__,
            state=_worst_state(capabilities),
            capabilities=capabilities,
            resources=resources,
            gauges=gauges,
            modules=[_report_module(module) for module, _ in self.modules],
            hosted_by=self._hosted_by,
        )


def _worst_state(capabilities: list[Health]) -> State:
    states = [health.state for health in capabilities]
    return max(states, key=get_args(State).index, default="ready")


def _report_module(module: Module) -> ModuleReport:
    return ModuleReport(
        name=module.name,
        depends_on=list(module.depends_on),
        requires=[capability.__name__ for capability in module.requires],
        exposes=[capability.__name__ for capability in module.exposes],
        settings=list(module.settings),
    )


def _report_resource(resource: Resource, holder: Holder) -> ResourceReport:
    return ResourceReport(
        name=resource.name,
        creator=f"boot of {holder.name}",
        owner=holder.name,
        stored_facts=resource.stored_facts,
        scope=f"daemon/{holder.name}",
        state="failed" if holder.error else holder.state,
        started_at=iso(holder.started_us) if holder.started_us else None,
        stopped_at=iso(holder.stopped_us) if holder.stopped_us else None,
        stop_timeout_s=round(holder.stop_timeout_s, 2),
        cleanup=holder.cleanup,
        recovery=resource.recovery,
        disposer=resource.disposer.__qualname__,
    )


class Context:
    """One module's view of the daemon. Asking for anything that the module did not declare is a `CompositionError`."""

    def __init__(self, module: Module, modules: Sequence[Module], capabilities: dict[type, Any]) -> None:
        self._module = module
        self._modules = modules
        self._capabilities = capabilities
        self._usable = frozenset(module.requires + module.exposes)

    def get(self, capability: Callable[..., T]) -> T:
        """Give the capability of that class. The annotation is wider because mypy's `type[T]` excludes protocols."""
        key = cast(type, capability)
        self.check_declared(key)
        return cast(T, self._capabilities[key])

    def check_declared(self, capability: type) -> None:
        """Raise unless this module may `get` the capability."""
        if capability not in self._usable:
            raise self._undeclared("require", capability)

    def expose(self, capability: Callable[..., T], value: T) -> None:
        key = cast(type, capability)
        if key not in self._module.exposes:
            raise self._undeclared("expose", key)
        self._capabilities[key] = value

    def collect(self, kind: type[T]) -> "list[Registered[T]]":
        """Give every declaration of that kind that any module registers."""
        if kind not in self._module.collects:
            raise self._undeclared("collect", kind)
        collected: list[Registered[T]] = []
        for module in self._modules:
            owner = Context(module, self._modules, self._capabilities)
            collected += [Registered(each, owner) for each in module.registers if isinstance(each, kind)]
        return collected

    def setting(self, key: str) -> Any:
        """Give the value that one of this module's settings had when the daemon started."""
        if key not in self._module.settings:
            raise self._undeclared("own", key)
        return getattr(self._capabilities[Settings], key)

    def report_health(self, probe: HealthProbe) -> None:
        """Have `probe` called for each diagnosis."""
        self._capabilities[Diagnostics].probes.append(probe)

    def report_gauges(self, read: GaugeReader) -> None:
        """Have `read` called for each diagnosis."""
        self._capabilities[Diagnostics].gauge_readers.append(read)

    def _undeclared(self, verb: str, wanted: object) -> CompositionError:
        return CompositionError(f"{self._module.name} does not {verb} {wanted}")


class Registered(Generic[T]):
    """A declaration, such as a job or a handler, as the module that collects it receives it.

    It gets its capabilities from the module that registered it, so it cannot use what only the collector has.
    """

    def __init__(self, declaration: T, owner: Context) -> None:
        self.declaration = declaration
        self.get = owner.get
        self.check_declared = owner.check_declared


def compose(
    modules: Sequence[Module], capabilities: dict[type, Any], hosted_by: HostCommand | None = None
) -> list[Holder]:
    """Check the list, and give each module a holder for the lifecycle to start.

    `capabilities` holds those that exist before any module. Each module adds its own as it starts.
    """
    diagnostics = Diagnostics(hosted_by)
    capabilities[Diagnostics] = diagnostics
    _check_needs(modules, given=set(capabilities))
    _check_owners(modules, given=set(capabilities))

    @asynccontextmanager
    async def boot(module: Module) -> AsyncIterator[None]:
        async with module.boot(Context(module, modules, capabilities)):
            missing = [each.__name__ for each in module.exposes if each not in capabilities]
            if missing:
                raise CompositionError(f"{module.name} did not expose {missing}")
            yield

    holders = [Holder(module.name, partial(boot, module), module.stop_weight) for module in modules]
    diagnostics.modules = list(zip(modules, holders, strict=True))
    return holders


def _check_needs(modules: Sequence[Module], given: set[type]) -> None:
    """Each capability that a module requires must come from a module that it depends on, directly or not."""
    available_after: dict[str, set[type]] = {}  # for each module, what is sure to exist once it has started
    for module in modules:
        unknown = set(module.depends_on) - available_after.keys()
        if unknown:
            raise CompositionError(f"{module.name} depends on {unknown}, which must come before it")
        available = given.union(*(available_after[name] for name in module.depends_on))
        needed = set(module.requires)
        if module.settings:
            needed.add(Settings)
        unmet = needed - available
        if unmet:
            raise CompositionError(f"{module.name} requires {unmet}, which nothing that it depends on exposes")
        available_after[module.name] = available | set(module.exposes)


def _check_owners(modules: Sequence[Module], given: set[type]) -> None:
    """A module's name, a capability and a setting each belong to one module only."""
    owned: set[object] = set(given)
    for module in modules:
        claims = {("module", module.name), *module.exposes, *module.settings}
        taken = claims & owned
        if taken:
            raise CompositionError(f"{module.name} claims {taken}, which already has an owner")
        owned |= claims
