"""Reaching a daemon: the running one, or else one that this process hosts.

Whoever holds the state directory's lease is the daemon. A command that finds the lease free hosts a daemon itself,
and then connects to it over a socket like any other client. The same can happen later, if the daemon that the
command was attached to goes away.
"""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from synapse.cli.render.terminal import tell
from synapse.client import Client, ConnectionLost, NoDaemon, SynapseError, connect
from synapse.contract.errors import SettingsError
from synapse.contract.wire.access import SECRET_PREFIX
from synapse.statedir import HOST_PREFIX, StateDir
from synapse.tasks import open_background

ANSWER_PATIENCE_S = 15  # A daemon holds the lease, but does not answer, while it starts or stops.
RESTART_PATIENCE_S = 60
RETRY_S = 0.05


@dataclass(frozen=True)
class DaemonLocation:
    """Where a command's options say that the daemon is, and which token to show it."""

    state_dir: StateDir
    token_file: Path | None
    url: str | None = None

    @property
    def is_guest(self) -> bool:
        """Whether the command uses somebody else's daemon, by its URL or with a scoped credential.

        A guest never hosts, because the daemon would take its credential for the token that allows everything.
        """
        if self.url:
            return True
        if not self.token_file:
            return False
        try:
            return self.token_file.read_bytes().startswith(SECRET_PREFIX.encode())
        except OSError:
            return False


@dataclass(frozen=True)
class AttachedDaemon:
    """A client of the daemon, and whether that daemon runs in this process."""

    client: Client
    hosted: bool


class _Standby:
    """The daemon that this command hosts when no other is running.

    It runs in a task of its own, since any task of the command can be the one that finds the other daemon gone.
    """

    def __init__(self, nursery: trio.Nursery, location: DaemonLocation) -> None:
        self.is_hosting = False
        self._nursery = nursery
        self._location = location
        self._command_done = trio.Event()
        self._expects_restart = False
        self._has_announced_wait = False

    async def host_if_free(self) -> None:
        holder = _lease_holder(self._location.state_dir)
        if holder is None and not self.is_hosting:
            self.is_hosting = await self._nursery.start(self._host)
        elif holder:
            self._expects_restart = not holder.startswith(HOST_PREFIX)

    async def on_outage(self, outage_s: float) -> None:
        """Take a hosting command's place at once. Wait for `synapse-runtime`, which could not start again if we did."""
        if not self._expects_restart or outage_s > RESTART_PATIENCE_S:
            await self.host_if_free()
        elif outage_s > 1 and not self._has_announced_wait:
            self._has_announced_wait = True
            tell(f"The daemon has stopped. If none is back in {RESTART_PATIENCE_S} s, this command takes over.")

    def finish(self) -> None:
        """Let the daemon stop, once the runs of other clients have ended."""
        self._command_done.set()

    async def _host(self, task_status: trio.TaskStatus[bool]) -> None:
        from synapse.cli.host import host  # Only a command that hosts pays for importing the daemon.

        async with host(self._location.state_dir, self._location.token_file) as is_hosting:
            task_status.started(is_hosting)
            if is_hosting:
                await self._command_done.wait()


@asynccontextmanager
async def attach(location: DaemonLocation, *, may_host: bool = True) -> AsyncIterator[AttachedDaemon]:
    """Connect to the daemon. Without `may_host`, that must be a `synapse-runtime`, which outlives this command."""
    if location.is_guest:
        async with connect(location.state_dir.path, token_file=location.token_file, url=location.url) as client:
            yield AttachedDaemon(client, hosted=False)
        return

    failure = None
    async with open_background(grace_s=math.inf) as nursery:
        standby = _Standby(nursery, location)
        try:
            async with AsyncExitStack() as stack:
                client = await _connect(stack, location, standby if may_host else None)
                yield AttachedDaemon(client, standby.is_hosting)
        except Exception as error:
            failure = error  # Raising it inside the nursery would cancel the runs of other clients.
        standby.finish()
    if failure:
        raise failure


async def _connect(stack: AsyncExitStack, location: DaemonLocation, standby: _Standby | None) -> Client:
    deadline = trio.current_time() + ANSWER_PATIENCE_S
    on_outage = standby.on_outage if standby else None
    while True:
        if standby:
            await standby.host_if_free()
        else:
            _require_lasting_daemon(location.state_dir)
        try:
            connecting = connect(location.state_dir.path, token_file=location.token_file, on_outage=on_outage)
            return await stack.enter_async_context(connecting)
        except (NoDaemon, ConnectionLost) as error:
            if trio.current_time() > deadline:
                raise SynapseError(f"a daemon holds {location.state_dir.lock} but does not answer: {error}") from None
            await trio.sleep(RETRY_S)


def _require_lasting_daemon(state_dir: StateDir) -> None:
    holder = _lease_holder(state_dir)
    if holder is None or holder.startswith(HOST_PREFIX):
        raise SettingsError("this needs a daemon that stays; start one with `synapse-runtime`")


def _lease_holder(state_dir: StateDir) -> str | None:
    try:
        return state_dir.lease_holder()
    except OSError as error:
        raise SettingsError(f"the state directory cannot be used: {error}") from None
