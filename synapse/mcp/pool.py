"""MCP servers: started on first use, shared by a project's sessions, and stopped when idle."""

import importlib.util
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import trio

from synapse.contract.errors import ToolError
from synapse.contract.health import Health
from synapse.contract.runs import McpServer
from synapse.contract.values import one_line
from synapse.workspace.commands.supervisor import Supervisor

START_TIMEOUT_S = 120  # npx and uvx may first have to download it
IDLE_S = 300
MAX_RUNNING = 64
INSTALL = "MCP needs an extra: pip install 'synapse-runtime[mcp]'"


@dataclass(frozen=True)
class RemoteTool:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class Answer:
    text: str
    images: list[bytes]
    failed: bool


class McpConnection(Protocol):
    lost: trio.Event

    async def tools(self) -> list[RemoteTool]: ...

    async def call(self, tool: str, arguments: dict[str, Any]) -> Answer: ...


@dataclass
class _Server:
    name: str
    connection: McpConnection | None = None
    settled: trio.Event = field(default_factory=trio.Event)  # it has started, or failed to
    life: trio.CancelScope = field(default_factory=trio.CancelScope)
    users: int = 0
    error: str = "it stopped"


class McpPool:
    def __init__(self, nursery: trio.Nursery, supervisor: Supervisor) -> None:
        self._nursery, self._supervisor = nursery, supervisor
        self._servers: dict[tuple[str, str, bytes], _Server] = {}  # by project, name and settings
        self._failures: dict[str, str] = {}  # by name

    @asynccontextmanager
    async def using(self, project_id: str, name: str, settings: McpServer) -> AsyncIterator[McpConnection]:
        key = project_id, name, msgspec.json.encode(settings)
        server = self._servers.get(key)
        if not server or server.life.cancel_called or (server.connection and server.connection.lost.is_set()):
            if not server and len(self._servers) >= MAX_RUNNING:
                raise ToolError(f"{MAX_RUNNING} MCP servers are running already. Try again in a few minutes.")
            server = self._servers[key] = _Server(name)
            self._nursery.start_soon(self._keep, key, server, settings)
        server.users += 1
        try:
            await server.settled.wait()
            if server.connection is None:
                raise ToolError(f"The MCP server {name} could not be started: {server.error}")
            server.life.deadline = math.inf
            yield server.connection
        finally:
            server.users -= 1
            if server.connection and not server.users:
                server.life.deadline = trio.current_time() + IDLE_S

    def health(self, configured: list[str]) -> Iterator[Health]:
        running = {server.name for server in self._servers.values() if server.connection}
        for name in sorted({*configured, *running, *self._failures}):
            if name in self._failures:
                yield Health(f"mcp {name}", "unavailable", self._failures[name], "It is started again at its next use.")
            elif name in running or importlib.util.find_spec("mcp"):
                yield Health(f"mcp {name}", "ready", "running" if name in running else "it starts at its first use")
            else:
                yield Health(f"mcp {name}", "unavailable", INSTALL)

    async def _keep(self, key: tuple[str, str, bytes], server: _Server, settings: McpServer) -> None:
        try:
            with server.life:
                server.life.deadline = trio.current_time() + START_TIMEOUT_S
                # In a thread, since importing the SDK takes most of a second.
                sdk = await trio.to_thread.run_sync(importlib.import_module, "synapse.mcp.connection")
                async with sdk.connect(self._supervisor, settings) as connection:
                    server.connection, server.life.deadline = connection, trio.current_time() + IDLE_S
                    self._failures.pop(server.name, None)
                    server.settled.set()
                    await connection.lost.wait()
                    raise ToolError("its connection was lost")
            if not server.connection:
                raise ToolError(f"it did not answer within {START_TIMEOUT_S} s")
        except Exception as error:  # whatever a server does, only its own health suffers
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            cause = INSTALL if isinstance(error, ImportError) else one_line(str(error), 600) or type(error).__name__
            if cause == "Connection closed":
                cause = "it exited at once; run its command by hand to see why"
            server.error = self._failures[server.name] = cause
        finally:
            if server.connection:
                server.connection.lost.set()
            server.settled.set()
            if self._servers.get(key) is server:
                del self._servers[key]
