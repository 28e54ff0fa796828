"""The parts of a daemon's diagnosis: how each capability is doing, what each module declares, and who owns what."""

from typing import Literal

from msgspec import Struct

State = Literal["ready", "degraded", "unavailable"]  # from the best to the worst


class Health(Struct):
    """How one capability is doing. `advice` tells the user what to do if it is not ready."""

    capability: str
    state: State
    detail: str
    advice: str | None = None


class ModuleReport(Struct):
    """What one module of the daemon declares."""

    name: str
    depends_on: list[str]  # the modules that start before it
    requires: list[str]  # the capabilities that it uses
    exposes: list[str]  # the capabilities that it gives to other modules
    settings: list[str]  # the top-level keys of the settings that it owns


class ResourceReport(Struct):
    """One long-lived resource: who owns it, how it is closed, and how its life has gone so far."""

    name: str
    creator: str
    owner: str
    stored_facts: str
    scope: str
    state: str
    started_at: str | None
    stopped_at: str | None
    stop_timeout_s: float
    cleanup: str | None  # how closing it ended, or null while it is open
    recovery: str  # what becomes of its unfinished work after a crash
    disposer: str = ""  # the name of the function that closes it


class HostCommand(Struct):
    """The command, such as `synapse chat`, that runs a daemon inside its own process."""

    name: str
    pid: int


class Node(Struct):
    """A daemon of a cluster."""

    name: str
    version: str
    started_at_ms: int
    runs: int
    max_runs: int  # 0 for a command that hosts a daemon, which takes no work from the others
    projects: int  # how many projects' folders it can reach
