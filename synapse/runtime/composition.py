"""Modules: what each one declares, and the context that gives it that and no more."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast, get_args

import trio

from synapse import __version__
from synapse.contract.health import Health, ResourceReport, State
from synapse.contract.values import iso
from synapse.contract.wire.daemon import Diagnosis
from synapse.runtime.lifecycle import Holder
from synapse.settings import Settings

T = TypeVar("T")
Probe = Callable[[], Iterable[Health]]


class CompositionError(Exception):
    """A bug: a module reached beyond its spec, or the list of modules does not fit together."""


@dataclass(frozen=True)
class Resource:
    """A description for diagnostics. It never drives clean-up: leaving `boot` does."""

    name: str
    stored_facts: str = "none"
    recovery: str = "nothing to recover"


@dataclass(frozen=True)
class Module:
    name: str
    boot: Callable[["Context"], AbstractAsyncContextManager[object]]
    depends_on: tuple[str, ...] = ()  # start order only
    requires: tuple[type, ...] = ()
    exposes: tuple[type, ...] = ()
    settings: tuple[str, ...] = ()
    registers: tuple[object, ...] = ()  # declarations for another module to collect: operations, tools
    collects: tuple[type, ...] = ()
    resources: tuple[Resource, ...] = ()
    stop_weight: float = 1  # its share of the shutdown deadline


class Diagnostics:
    """The capability that the runtime itself exposes."""

    def __init__(self) -> None:
        self.probes: list[Probe] = []
        self.gauges: list[Callable[[], dict[str, int]]] = []
        self.holders: list[tuple[Module, Holder]] = []

    def diagnose(self) -> Diagnosis:
        capabilities = [health for probe in self.probes for health in probe()]
        states: list[State] = ["ready", *(health.state for health in capabilities)]
        reports = [_report(resource, holder) for module, holder in self.holders for resource in module.resources]
        gauges = {"tasks": trio.lowlevel.current_statistics().tasks_living}
        gauges |= {name: value for read in self.gauges for name, value in read().items()}
        return Diagnosis(__version__, max(states, key=get_args(State).index), capabilities, reports, gauges)


def _report(resource: Resource, holder: Holder) -> ResourceReport:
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
    )


class Context:
    def __init__(self, module: Module, modules: Sequence[Module], capabilities: dict[type, Any]) -> None:
        self._module, self._modules, self._capabilities = module, modules, capabilities

    def get(self, capability: Callable[..., T]) -> T:
        """Takes a class. The annotation is wider because mypy's `type[T]` excludes protocols."""
        declared = self._module.requires + self._module.exposes
        return cast(T, self._capabilities[self._declared(capability, declared, "require")])

    def expose(self, capability: Callable[..., T], value: T) -> None:
        self._capabilities[self._declared(capability, self._module.exposes, "expose")] = value

    def collect(self, kind: type[T]) -> "list[Registered[T]]":
        """Every declaration of that kind that any module registers."""
        self._declared(kind, self._module.collects, "collect")
        return [
            Registered(item, Context(module, self._modules, self._capabilities))
            for module in self._modules
            for item in module.registers
            if isinstance(item, kind)
        ]

    def check_declared(self, capability: type) -> None:
        """Raise unless this module may `get` the capability."""
        self._declared(capability, self._module.requires + self._module.exposes, "require")

    def setting(self, key: str) -> Any:
        return getattr(self._capabilities[Settings], self._declared(key, self._module.settings, "own"))

    def report_health(self, probe: Probe) -> None:
        self._capabilities[Diagnostics].probes.append(probe)

    def report_gauges(self, read: Callable[[], dict[str, int]]) -> None:
        self._capabilities[Diagnostics].gauges.append(read)

    def _declared(self, wanted: object, declared: tuple[T, ...], verb: str) -> T:
        for item in declared:
            if item == wanted:
                return item
        raise CompositionError(f"{self._module.name} does not {verb} {wanted}")


class Registered(Generic[T]):
    """A declaration, such as a job or a handler, as the module that collects it receives it.

    It gets its capabilities from the module that registered it, so it cannot use what only the collector has.
    """

    def __init__(self, declaration: T, owner: Context) -> None:
        self.declaration = declaration
        self.get = owner.get
        self.check_declared = owner.check_declared


def compose(modules: Sequence[Module], capabilities: dict[type, Any]) -> list[Holder]:
    """Check the list and give each module a holder. As they start, they add to `capabilities`."""
    diagnostics = capabilities[Diagnostics] = Diagnostics()
    _check(modules, set(capabilities))

    @asynccontextmanager
    async def boot(module: Module) -> AsyncIterator[None]:
        async with module.boot(Context(module, modules, capabilities)):
            if missing := [each.__name__ for each in module.exposes if each not in capabilities]:
                raise CompositionError(f"{module.name} did not expose {missing}")
            yield

    diagnostics.holders = [(each, Holder(each.name, partial(boot, each), each.stop_weight)) for each in modules]
    return [holder for _, holder in diagnostics.holders]


def _check(modules: Sequence[Module], given: set[type]) -> None:
    earlier: dict[str, set[type]] = {}  # for each module, the capabilities sure to exist once it has started
    claimed: set[object] = set(given)
    for module in modules:
        if unknown := set(module.depends_on) - earlier.keys():
            raise CompositionError(f"{module.name} depends on {unknown}, which must come before it")
        available = given.union(*(earlier[name] for name in module.depends_on))
        if unmet := {*module.requires, *([Settings] if module.settings else [])} - available:
            raise CompositionError(f"{module.name} requires {unmet}, which nothing that it depends on exposes")
        claims = {("module", module.name), *module.exposes, *module.settings}
        if twice := claims & claimed:
            raise CompositionError(f"{module.name} claims {twice}, which already has an owner")
        claimed |= claims
        earlier[module.name] = available | set(module.exposes)
