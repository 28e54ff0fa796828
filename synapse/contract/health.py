"""How each capability is doing, and who owns each resource."""

from typing import Literal

from msgspec import Struct

State = Literal["ready", "degraded", "unavailable"]


class Health(Struct):
    capability: str
    state: State
    detail: str
    advice: str | None = None


class ResourceReport(Struct):
    name: str
    creator: str
    owner: str
    stored_facts: str
    scope: str
    state: str
    started_at: str | None
    stopped_at: str | None
    stop_timeout_s: float
    cleanup: str | None
    recovery: str


class Node(Struct):
    """A daemon of a cluster."""

    name: str
    version: str
    started_at_ms: int
    runs: int
    max_runs: int  # 0 for a command that hosts a daemon, which takes no work from the others
    projects: int  # that it reaches
