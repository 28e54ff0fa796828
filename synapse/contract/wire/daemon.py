"""The daemon's account of itself."""

from msgspec import Struct

from synapse.contract.health import Health, Node, ResourceReport, State
from synapse.contract.wire.request import Permission, Request


class Diagnosis(Struct):
    version: str
    state: State  # ready only while every capability is
    capabilities: list[Health]
    resources: list[ResourceReport]
    gauges: dict[str, int]  # how much there is now of what could grow
    nodes: list[Node] = []  # in a cluster


class Diagnose(Request[Diagnosis]):
    """Report each capability's health, and each resource with its owner."""

    method = "daemon.diagnose"
    route = "GET /health"
    needs = Permission.DAEMON_READ
