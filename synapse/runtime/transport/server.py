"""The listener's front door: it checks who is calling, and from where."""

import ipaddress
import logging
import ssl
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import trio

from synapse.contract.errors import StoreError
from synapse.contract.ports import AgentRuntimeService, Principal
from synapse.contract.wire.access import Via
from synapse.contract.wire.connection import CloseCode
from synapse.contract.wire.console import TICKET_PREFIX
from synapse.runtime.transport import hypercorn_adapter
from synapse.runtime.transport.api import HttpApi, refuse
from synapse.runtime.transport.asgi import Exchange, Receive, Scope, Send, header_values
from synapse.runtime.transport.connection import WebSocketConnection, close_websocket
from synapse.runtime.transport.pages import Site
from synapse.runtime.transport.routes import PREFIX

log = logging.getLogger(__name__)

MAX_SCOPE_BYTES = 256


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Limits:
    connections: int
    requests: int  # of the HTTP API, at once
    streams: int


class RuntimeWebSocketServer:
    def __init__(
        self, service: AgentRuntimeService, hosts: Collection[str], limits: Limits, sites: Sequence[Site]
    ) -> None:
        self._service, self._hosts, self._limits = service, {host.lower() for host in hosts}, limits
        self._api = HttpApi(service, limits.requests, limits.streams)
        self._connections: set[WebSocketConnection] = set()
        self._sites, self._stopping = sites, False

    @asynccontextmanager
    async def serving(self, listeners: list[trio.SocketListener], tls: ssl.SSLContext | None) -> AsyncIterator[None]:
        async with hypercorn_adapter.serve(self._app, listeners, tls, self._limits.connections, self._say_goodbye):
            yield

    def _say_goodbye(self) -> None:
        self._stopping = True
        for connection in self._connections:
            connection.close(CloseCode.SHUTDOWN)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        if not self._is_ours(scope):
            log.warning("refused %s: a foreign Host or Origin", scope["client"])
            await refuse(exchange, "forbidden")
        elif scope["type"] == "websocket":
            await (
                self._websocket(scope, receive, send)
                if scope["http_version"] == "1.1"
                else refuse(exchange, "not_found")
            )
        elif exchange.verb in ("GET", "HEAD") and await self._answer_openly(exchange):
            pass
        else:
            try:
                caller = await self._caller(scope, "http")
            except StoreError as error:
                await refuse(exchange, error.code)
            else:
                await (self._api.serve(caller, exchange) if caller else refuse(exchange, "unauthenticated"))

    async def _answer_openly(self, exchange: Exchange) -> bool:
        """What reveals nothing needs no credential, and is neither audited nor counted."""
        if exchange.path in ("/healthz", "/readyz"):
            is_well = exchange.path == "/healthz" or (self._service.is_ready() and not self._stopping)
            await exchange.respond(200 if is_well else 503, b'{"ok":true}' if is_well else b'{"ok":false}')
        elif exchange.path in (f"{PREFIX}/openapi.json", f"{PREFIX}/wire.json"):
            from synapse.runtime.transport import schemas  # rarely needed

            make = schemas.openapi if exchange.path.endswith("openapi.json") else schemas.wire_schema
            await exchange.respond(200, await trio.to_thread.run_sync(make))
        else:
            return any([await site.answer(exchange) for site in self._sites])
        return True

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        # Closing first would give HTTP 403, not a close code.
        await send(
            {"type": "websocket.accept", "subprotocol": "synapse" if "synapse" in scope["subprotocols"] else None}
        )
        with suppress(StoreError):  # the caller could not be looked up, or audited
            await self._converse(scope, receive, send)
            return
        await close_websocket(send, CloseCode.INTERNAL_ERROR)

    async def _converse(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = await self._caller(scope, "websocket")
        if caller is None or self._stopping:
            await close_websocket(send, CloseCode.SHUTDOWN if caller else CloseCode.REFUSED)
            return
        log.info("%s connected from %s", caller.subject, scope["client"])
        connection = WebSocketConnection(self._service, caller, receive, send, scope[hypercorn_adapter.SEND_TEXTS])
        self._connections.add(connection)
        try:
            async with self._service.connected(caller, lambda: connection.close(CloseCode.REFUSED)):
                await connection.serve()
        finally:
            self._connections.remove(connection)

    def _is_ours(self, scope: Scope) -> bool:
        """A page on another site can reach loopback too, directly or by pointing its own name at it."""
        try:
            [host] = (value.decode("ascii").lower() for value in header_values(scope, b"host"))
            name = urlsplit(f"//{host}").hostname or ""
            origins = {value.decode("ascii").lower() for value in header_values(scope, b"origin")}
        except ValueError:
            return False
        own_origins = {f"http://{host}", f"https://{host}", *(f"https://{each}" for each in self._hosts)}
        known = is_loopback(name) or name in self._hosts or name == scope["server"][0]
        return known and "@" not in host and origins <= own_origins

    async def _caller(self, scope: Scope, via: Via) -> Principal | None:
        secret, project_id = b"", None
        with suppress(ValueError):
            project_id = _project_scope(header_values(scope, b"x-synapse-project-scope"))
            tickets = [
                f"Bearer {each}".encode() for each in scope.get("subprotocols", ()) if each.startswith(TICKET_PREFIX)
            ]
            [value] = header_values(scope, b"authorization") or tickets  # a browser cannot set the header
            secret = value.removeprefix(b"Bearer ") if value.startswith(b"Bearer ") else b""
        if caller := await self._service.authenticate(secret, via, project_id):
            scope[hypercorn_adapter.TRUST]()
        else:
            log.warning("refused %s: a bad token or project scope", scope["client"])
        return caller


def _project_scope(values: list[bytes]) -> str | None:
    if not values:
        return None
    [value] = values
    project_id = value.decode()
    if not 0 < len(value) <= MAX_SCOPE_BYTES or not project_id.isprintable() or project_id != project_id.strip():
        raise ValueError("not a project id")
    return project_id
