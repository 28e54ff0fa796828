"""The pool of running MCP servers.

A server starts at its first use, is shared by the sessions of one project, and stops when it has been idle for a
while. Each server has one task, which owns its connection from start to end. Whatever a server does, only its own
health suffers.
"""

import importlib.util
import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import trio

from synapse.contract.errors import ToolError
from synapse.contract.health import Health
from synapse.contract.runs import McpServer
from synapse.contract.values import one_line

START_TIMEOUT_S = 120  # npx and uvx may first have to download the server.
IDLE_S = 300
MAX_RUNNING = 64
SDK_MISSING = "MCP needs an extra: pip install 'synapse-runtime[mcp]'"


@dataclass(frozen=True)
class RemoteTool:
    """A tool that an MCP server offers."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class RemoteResult:
    """What a call of a server's tool returned."""

    text: str
    images: list[bytes]
    failed: bool


class McpConnection(Protocol):
    """An open connection to one MCP server. Its methods raise `ToolError` when the server fails."""

    lost: trio.Event

    async def tools(self) -> list[RemoteTool]: ...

    async def call(self, tool: str, arguments: dict[str, Any]) -> RemoteResult: ...


class ServerProcess(Protocol):
    """The pipes to a server that runs on this machine."""

    @property
    def stdin(self) -> trio.abc.SendStream | None: ...

    @property
    def stdout(self) -> trio.abc.ReceiveStream | None: ...


class StartProcess(Protocol):
    """Starts a process that ends with the block, and that cannot outlive the daemon even if the daemon is killed.

    The process gets a pipe for its input and one for its output. What it writes to stderr is dropped.
    """

    def __call__(
        self, arguments: Sequence[str], cwd: Path, env: Mapping[str, str], /
    ) -> AbstractAsyncContextManager[ServerProcess]: ...


class _ServerKey(NamedTuple):
    """What the users of one server have in common. A change of settings thus starts another server."""

    project_id: str
    name: str
    encoded_settings: bytes


@dataclass
class _PooledServer:
    """A server that is starting or running."""

    connection: McpConnection | None = None
    start_ended: trio.Event = field(default_factory=trio.Event)  # It has started, or has failed to.
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)  # The deadline bounds its start, then idleness.
    users: int = 0
    error: str = "it stopped"

    @property
    def stopping(self) -> bool:
        if self.scope.cancel_called:
            return True
        return self.connection is not None and self.connection.lost.is_set()


class McpPool:
    """Lends connections to the user's MCP servers, whose tasks run in the given nursery."""

    def __init__(self, nursery: trio.Nursery, start_process: StartProcess) -> None:
        self._nursery = nursery
        self._start_process = start_process
        self._servers: dict[_ServerKey, _PooledServer] = {}
        self._failures_by_name: dict[str, str] = {}

    @asynccontextmanager
    async def using(self, project_id: str, name: str, settings: McpServer) -> AsyncIterator[McpConnection]:
        """Lend a connection, starting the server if need be. The server keeps running at least until the block ends."""
        server = self._find_or_start(_ServerKey(project_id, name, msgspec.json.encode(settings)), settings)
        server.users += 1
        try:
            await server.start_ended.wait()
            if server.connection is None:
                raise ToolError(f"The MCP server {name} could not be started: {server.error}")
            server.scope.deadline = math.inf
            yield server.connection
        finally:
            server.users -= 1
            if server.connection and server.users == 0:
                server.scope.deadline = trio.current_time() + IDLE_S

    def health(self, configured: list[str]) -> Iterator[Health]:
        """Report on each server that is configured, is running or has failed."""
        running = {key.name for key, server in self._servers.items() if server.connection}
        for name in sorted({*configured, *running, *self._failures_by_name}):
            capability = f"mcp {name}"
            if name in self._failures_by_name:
                cause = self._failures_by_name[name]
                yield Health(capability, "unavailable", cause, "It is started again at its next use.")
            elif name in running:
                yield Health(capability, "ready", "running")
            elif importlib.util.find_spec("mcp"):
                yield Health(capability, "ready", "it starts at its first use")
            else:
                yield Health(capability, "unavailable", SDK_MISSING)

    def _find_or_start(self, key: _ServerKey, settings: McpServer) -> _PooledServer:
        server = self._servers.get(key)
        if server and not server.stopping:
            return server
        if server is None and len(self._servers) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} MCP servers are running already. Try again in a few minutes.")
        server = _PooledServer()
        self._servers[key] = server
        self._nursery.start_soon(self._own, key, server, settings)
        return server

    async def _own(self, key: _ServerKey, server: _PooledServer, settings: McpServer) -> None:
        """Run a server, record why it failed if it did, and take it out of the pool."""
        try:
            with server.scope:
                await self._stay_connected(key.name, server, settings)
            if server.connection is None:
                raise ToolError(f"it did not answer within {START_TIMEOUT_S} s")
        except Exception as error:  # No server may bring the daemon down.
            server.error = _describe_failure(error)
            self._failures_by_name[key.name] = server.error
        finally:
            if server.connection:
                server.connection.lost.set()
            server.start_ended.set()
            if self._servers.get(key) is server:  # Its replacement may have started already.
                del self._servers[key]

    async def _stay_connected(self, name: str, server: _PooledServer, settings: McpServer) -> None:
        server.scope.deadline = trio.current_time() + START_TIMEOUT_S
        # The import runs in a thread, because loading the SDK takes most of a second.
        sdk_adapter = await trio.to_thread.run_sync(importlib.import_module, "synapse.mcp.connection")
        async with sdk_adapter.connect(self._start_process, settings) as connection:
            server.connection = connection
            server.scope.deadline = trio.current_time() + IDLE_S
            self._failures_by_name.pop(name, None)
            server.start_ended.set()
            await connection.lost.wait()
            raise ToolError("its connection was lost")


def _describe_failure(error: Exception) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ImportError):
        return SDK_MISSING
    cause = one_line(str(error), 600)
    if cause == "Connection closed":
        return "it exited at once; run its command by hand to see why"
    return cause or type(error).__name__
