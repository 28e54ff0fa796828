"""The first stop for every request: it checks where the request comes from and who is calling, then passes it on."""

import ipaddress
import logging
import ssl
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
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
from synapse.runtime.transport.asgi import HttpExchange, Receive, Scope, Send, header_values
from synapse.runtime.transport.connection import WireConnection, close_websocket
from synapse.runtime.transport.pages import Site
from synapse.runtime.transport.routes import PREFIX

log = logging.getLogger(__name__)

MAX_PROJECT_SCOPE_BYTES = 256
SUBPROTOCOL = "synapse"  # a browser offers it beside its ticket, so that we have one to accept
OPENAPI_PATH = f"{PREFIX}/openapi.json"
WIRE_SCHEMA_PATH = f"{PREFIX}/wire.json"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Limits:
    """How much the server takes on at once."""

    connections: int
    requests: int  # of the HTTP API
    streams: int  # of server-sent events


class RuntimeWebSocketServer:
    """Serves the wire, the HTTP API and static sites. `hosts` are the names that clients may use besides loopback."""

    def __init__(
        self, service: AgentRuntimeService, hosts: Collection[str], limits: Limits, sites: Sequence[Site]
    ) -> None:
        self._service = service
        self._hosts = {host.lower() for host in hosts}
        self._max_connections = limits.connections
        self._sites = sites
        self._api = HttpApi(service, limits.requests, limits.streams)
        self._connections: set[WireConnection] = set()
        self._is_stopping = False

    @asynccontextmanager
    async def serving(self, listeners: list[trio.SocketListener], tls: ssl.SSLContext | None) -> AsyncIterator[None]:
        """Accept connections for the block. When it ends, they have all been closed."""
        async with hypercorn_adapter.serve(self._app, listeners, tls, self._max_connections, self._begin_stopping):
            yield

    def _begin_stopping(self) -> None:
        self._is_stopping = True
        for connection in self._connections:
            connection.close(CloseCode.SHUTDOWN)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = HttpExchange(scope, receive, send)
        via: Via = "websocket" if scope["type"] == "websocket" else "http"
        if not self._has_own_host_and_origin(scope):
            log.warning("refused %s: a foreign Host or Origin", scope["client"])
            await self._refuse_stranger(exchange, via, "forbidden")
        elif via == "http":
            await self._serve_http(scope, exchange)
        elif scope["http_version"] == "1.1":
            await self._serve_websocket(scope, receive, send)
        else:  # The adapter sends frames only over HTTP/1.1.
            await self._refuse_stranger(exchange, via, "not_found")

    async def _refuse_stranger(self, exchange: HttpExchange, via: Via, code: str) -> None:
        await self._service.audit_stranger(via, code)
        await refuse(exchange, code)

    # HTTP

    async def _serve_http(self, scope: Scope, exchange: HttpExchange) -> None:
        if exchange.verb in ("GET", "HEAD") and await self._answer_if_public(exchange):
            return
        try:
            caller = await self._authenticate(scope, "http")
        except StoreError as error:
            await refuse(exchange, error.code)
            return
        if caller is None:
            await refuse(exchange, "unauthenticated")
        else:
            await self._api.serve(caller, exchange)

    async def _answer_if_public(self, exchange: HttpExchange) -> bool:
        """Answer a request that reveals nothing, and tell whether it was one.

        Such a request needs no credential, and is neither audited nor counted against a limit.
        """
        site = next((each for each in self._sites if each.has(exchange.path)), None)
        if exchange.path == "/healthz":
            await _answer_probe(exchange, ok=True)
        elif exchange.path == "/readyz":
            await _answer_probe(exchange, ok=self._service.is_ready() and not self._is_stopping)
        elif exchange.path in (OPENAPI_PATH, WIRE_SCHEMA_PATH):
            await _send_schema(exchange)
        elif site:
            await site.send_file(exchange)
        else:
            return False
        return True

    # WebSockets

    async def _serve_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()  # It is always "websocket.connect".
        # Accept before authenticating, because a refused handshake would give HTTP 403 and no close code.
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in scope["subprotocols"] else None
        await send({"type": "websocket.accept", "subprotocol": subprotocol})
        try:
            await self._serve_wire(scope, receive, send)
        except StoreError:  # The caller could not be looked up, or audited.
            await close_websocket(send, CloseCode.INTERNAL_ERROR)

    async def _serve_wire(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = await self._authenticate(scope, "websocket")
        if caller is None:
            await close_websocket(send, CloseCode.REFUSED)
            return
        if self._is_stopping:
            await close_websocket(send, CloseCode.SHUTDOWN)
            return
        log.info("%s connected from %s", caller.subject, scope["client"])
        connection = WireConnection(self._service, caller, receive, send, hypercorn_adapter.text_sender(scope))
        self._connections.add(connection)
        try:
            async with self._service.connected(caller, end=lambda: connection.close(CloseCode.REFUSED)):
                await connection.serve()
        finally:
            self._connections.remove(connection)

    # Where from, and who

    def _has_own_host_and_origin(self, scope: Scope) -> bool:
        """Tell whether the request is addressed to this daemon, and comes from no foreign web page.

        A page on another site can reach loopback too. If it does so directly, its Origin gives it away. If it points
        its own name at loopback, its Host does.
        """
        try:
            [host] = _lowercase_headers(scope, b"host")
            host_name = urlsplit(f"//{host}").hostname or ""
            origins = _lowercase_headers(scope, b"origin")
        except ValueError:
            return False
        if "@" in host:
            return False
        listening_address = scope["server"][0]
        if not (is_loopback(host_name) or host_name in self._hosts or host_name == listening_address):
            return False
        own_origins = {f"http://{host}", f"https://{host}"}
        own_origins.update(f"https://{name}" for name in self._hosts)  # A proxy may have rewritten the Host.
        return own_origins.issuperset(origins)

    async def _authenticate(self, scope: Scope, via: Via) -> Principal | None:
        try:
            project_scope = _project_scope(scope)
            secret = _bearer_secret(scope)
        except ValueError:
            # An empty secret proves nothing, so the service refuses and audits this like any other failure.
            project_scope = None
            secret = b""
        caller = await self._service.authenticate(secret, via, project_scope)
        if caller is None:
            log.warning("refused %s: a bad token or project scope", scope["client"])
        else:
            hypercorn_adapter.mark_authenticated(scope)
        return caller


async def _answer_probe(exchange: HttpExchange, *, ok: bool) -> None:
    if ok:
        await exchange.respond(200, b'{"ok":true}')
    else:
        await exchange.respond(503, b'{"ok":false}')


async def _send_schema(exchange: HttpExchange) -> None:
    from synapse.runtime.transport import schemas  # Few daemons are ever asked for one.

    make = schemas.openapi if exchange.path == OPENAPI_PATH else schemas.wire_schema
    await exchange.respond(200, await trio.to_thread.run_sync(make))


def _lowercase_headers(scope: Scope, name: bytes) -> list[str]:
    return [value.decode("ascii").lower() for value in header_values(scope, name)]


def _bearer_secret(scope: Scope) -> bytes:
    """Give the one secret that the request presents, or raise `ValueError`."""
    authorizations = header_values(scope, b"authorization")
    if not authorizations:
        # A browser cannot set that header on a WebSocket, so the console offers its ticket as a subprotocol.
        [ticket] = [each for each in scope.get("subprotocols", ()) if each.startswith(TICKET_PREFIX)]
        return str(ticket).encode()
    [authorization] = authorizations
    if not authorization.startswith(b"Bearer "):
        raise ValueError("not a bearer token")
    return authorization.removeprefix(b"Bearer ")


def _project_scope(scope: Scope) -> str | None:
    """Give the project to which the caller asks to be confined, if any. A malformed header raises `ValueError`."""
    values = header_values(scope, b"x-synapse-project-scope")
    if not values:
        return None
    [value] = values
    if not 0 < len(value) <= MAX_PROJECT_SCOPE_BYTES:
        raise ValueError("not a project id")
    project_id = value.decode()
    if not project_id.isprintable() or project_id != project_id.strip():
        raise ValueError("not a project id")
    return project_id
