"""The composition root: it makes a daemon from the list of modules, for `synapse-runtime` or for a hosting command."""

import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synapse.contract.health import HostCommand
from synapse.runtime.composition import Module, compose
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Options, StopRequest
from synapse.runtime.lifecycle import Lifecycle, open_lifecycle
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.statedir import Discovery

# While the log file is not open, records go nowhere. With no handler at all, Python would print them to stderr.
logging.getLogger("synapse").addHandler(logging.NullHandler())
logging.getLogger("trio").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Daemon:
    """One daemon, as the code that runs it sees it. `capabilities` fills as its modules start."""

    lifecycle: Lifecycle
    capabilities: dict[type, Any]

    @property
    def router(self) -> RuntimeManagerRouter:
        router: RuntimeManagerRouter = self.capabilities[RuntimeManagerRouter]
        return router

    @property
    def stop_request(self) -> StopRequest:
        stop_request: StopRequest = self.capabilities[StopRequest]
        return stop_request


@asynccontextmanager
async def open_daemon(
    options: Options,
    announce: Callable[[Discovery], None] = lambda discovery: None,
    modules: Sequence[Module] = MODULES,
) -> AsyncIterator[Daemon]:
    """Give a daemon that has not started yet, and that will have stopped when the block ends.

    `announce` is called once every module has started.
    """
    capabilities: dict[type, Any] = {Options: options, StopRequest: StopRequest(lambda: lifecycle.request_stop())}
    holders = compose(modules, capabilities, hosted_by=_this_command() if options.hosted else None)
    async with open_lifecycle(holders, lambda: announce(capabilities[Discovery])) as lifecycle:
        yield Daemon(lifecycle, capabilities)


def _this_command() -> HostCommand:
    """Name this process by its program and subcommand. Its other arguments may hold a prompt, and are left out."""
    name = Path(sys.argv[0]).name
    if len(sys.argv) > 1 and re.fullmatch("[a-z]+", sys.argv[1]):
        name += f" {sys.argv[1]}"
    return HostCommand(name, os.getpid())
