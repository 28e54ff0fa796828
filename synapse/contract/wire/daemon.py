"""The operation that asks a daemon how it is doing."""

from msgspec import Struct

from synapse.contract.health import Health, HostCommand, ModuleReport, Node, ResourceReport, State
from synapse.contract.wire.request import Permission, Request


class Diagnosis(Struct):
    """A daemon's report on its own health, modules and resources."""

    version: str
    state: State  # the worst state of any capability
    capabilities: list[Health]
    resources: list[ResourceReport]
    gauges: dict[str, int]  # the present size of each thing that could grow
    nodes: list[Node] = []  # empty outside a cluster
    modules: list[ModuleReport] = []
    hosted_by: HostCommand | None = None  # null for a daemon that has a process of its own


class Diagnose(Request[Diagnosis]):
    """Report each capability's health, and each resource with its owner."""

    method = "daemon.diagnose"
    route = "GET /health"
    needs = Permission.DAEMON_READ
