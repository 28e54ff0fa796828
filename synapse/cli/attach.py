"""Reaching a daemon: the running one, or else one that this process hosts."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from synapse.cli.render.terminal import tell
from synapse.client import Client, ConnectionLost, NoDaemon, SynapseError, connect
from synapse.contract.errors import SettingsError
from synapse.contract.wire.access import SECRET_PREFIX
from synapse.statedir import HOST_PREFIX, StateDir
from synapse.tasks import open_background

PATIENCE_S = 15  # for a daemon that holds the lock while it starts or stops
RESTART_PATIENCE_S = 60
RETRY_S = 0.05


@dataclass(frozen=True)
class DaemonLocation:
    state_dir: StateDir
    token_file: Path | None
    url: str | None = None

    @property
    def is_guest(self) -> bool:
        """A daemon that it hosted would take its scoped credential for the token that allows everything."""
        with suppress(OSError):
            return bool(
                self.url or (self.token_file and self.token_file.read_bytes().startswith(SECRET_PREFIX.encode()))
            )
        return False


@dataclass(frozen=True)
class Attachment:
    client: Client
    hosted: bool


class _Host:
    """The daemon that this command may come to host. It has a task of its own, as the need can arise in any."""

    def __init__(self, nursery: trio.Nursery, location: DaemonLocation) -> None:
        self._nursery, self._place = nursery, location
        self._leave = trio.Event()
        self._expects_restart = self._has_told = False
        self.is_hosting = False

    async def start_if_free(self) -> None:
        async def run(task_status: trio.TaskStatus[bool]) -> None:
            from synapse.cli.host import host  # an attached command never pays for importing the daemon

            async with host(self._place.state_dir, self._place.token_file) as hosting:
                task_status.started(hosting)
                if hosting:
                    await self._leave.wait()

        if (holder := _holder(self._place.state_dir)) is None and not self.is_hosting:
            self.is_hosting = await self._nursery.start(run)
        elif holder:
            self._expects_restart = not holder.startswith(HOST_PREFIX)

    async def on_outage(self, seconds: float) -> None:
        """Taking a real daemon's place at once would keep it from starting again."""
        if not self._expects_restart or seconds > RESTART_PATIENCE_S:
            await self.start_if_free()
        elif seconds > 1 and not self._has_told:
            self._has_told = True
            tell(f"The daemon has stopped. If none is back in {RESTART_PATIENCE_S} s, this command takes over.")

    def leave(self) -> None:
        self._leave.set()


@asynccontextmanager
async def attach(location: DaemonLocation, *, may_host: bool = True) -> AsyncIterator[Attachment]:
    if location.is_guest:
        async with connect(location.state_dir.path, token_file=location.token_file, url=location.url) as client:
            yield Attachment(client, hosted=False)
        return
    failure = None
    async with open_background(patience_s=math.inf) as nursery:
        host = _Host(nursery, location)
        try:
            async with AsyncExitStack() as stack:
                yield Attachment(await _connect(stack, location, host if may_host else None), host.is_hosting)
        except Exception as error:  # other clients' runs may still finish
            failure = error
        host.leave()
    if failure:
        raise failure


async def _connect(stack: AsyncExitStack, location: DaemonLocation, host: _Host | None) -> Client:
    deadline = trio.current_time() + PATIENCE_S
    while True:
        if host:
            await host.start_if_free()
        elif (holder := _holder(location.state_dir)) is None or holder.startswith(HOST_PREFIX):
            raise SettingsError("this needs a daemon that stays; start one with `synapse-runtime`")
        try:
            on_outage = host.on_outage if host else None
            connecting = connect(location.state_dir.path, token_file=location.token_file, on_outage=on_outage)
            return await stack.enter_async_context(connecting)
        except (NoDaemon, ConnectionLost) as error:
            if trio.current_time() > deadline:
                raise SynapseError(f"a daemon holds {location.state_dir.lock} but does not answer: {error}") from None
            await trio.sleep(RETRY_S)


def _holder(state_dir: StateDir) -> str | None:
    try:
        return state_dir.lease_holder()
    except OSError as error:
        raise SettingsError(f"the state directory cannot be used: {error}") from None
