"""The composition root, for the daemon's own process and for a command that hosts one."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from synapse.runtime.composition import Module, compose
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Options, StopRequest
from synapse.runtime.lifecycle import Lifecycle, open_lifecycle
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.statedir import Discovery

# Before and after the log file is open, records go nowhere rather than to stderr.
for _name in ("synapse", "trio"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Daemon:
    lifecycle: Lifecycle
    capabilities: dict[type, Any]

    @property
    def router(self) -> RuntimeManagerRouter:
        router: RuntimeManagerRouter = self.capabilities[RuntimeManagerRouter]
        return router


@asynccontextmanager
async def open_daemon(
    options: Options,
    announce: Callable[[Discovery], None] = lambda discovery: None,
    modules: Sequence[Module] = MODULES,
) -> AsyncIterator[Daemon]:
    """A daemon that has not started yet, and will have stopped when the block ends."""
    capabilities: dict[type, Any] = {
        Options: options,
        StopRequest: StopRequest(lambda: lifecycle.request_stop()),
    }
    async with open_lifecycle(compose(modules, capabilities), lambda: announce(capabilities[Discovery])) as lifecycle:
        yield Daemon(lifecycle, capabilities)
