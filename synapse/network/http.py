"""Connection pools that follow the environment's proxies and certificates."""

import base64
import os
import ssl
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from urllib.parse import SplitResult, unquote, urlsplit

import trio

from synapse import __version__
from synapse.contract.errors import NetworkError
from synapse.network.exchange import HttpConnection, Response
from synapse.network.pacing import PacedSocket, Pacer

CONNECT_TIMEOUT_S = 15
IDLE_CONNECTIONS = 32  # to each server
IDLE_CONNECTION_S = 30

_PORTS = {"http": 80, "https": 443}


class Http:
    def __init__(self) -> None:
        self._pacer = Pacer()
        self._idle: defaultdict[tuple[str, str], list[HttpConnection]] = defaultdict(list)  # the latest last
        self._has_proxies = any(name.lower().endswith("_proxy") for name in os.environ)

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[Response]:
        """It has no timeout and follows no redirect."""
        server, proxy = urlsplit(url), _proxy_for(url) if self._has_proxies else None
        sent = {"Host": server.netloc, "User-Agent": f"synapse/{__version__}", **headers}
        target = (server.path or "/") + f"?{server.query}" * bool(server.query)
        if proxy and server.scheme == "http":
            target, sent = f"http://{server.netloc}{target}", sent | _proxy_password(proxy)
        with self._pacer.streaming():
            connection = self._reuse(server[:2]) or await self._connect(server, proxy)
            response = None
            try:
                yield (response := await connection.request(method, target, sent, body))
            finally:
                if response:
                    response.close()
                if (
                    response
                    and response.keeps_alive
                    and connection.is_sound
                    and len(idle := self._idle[server[:2]]) < IDLE_CONNECTIONS
                ):
                    connection.idle_since = trio.current_time()
                    idle.append(connection)
                else:
                    connection.socket.close()

    def close_idle(self, for_s: float = -1) -> None:
        for server, idle in list(self._idle.items()):
            while idle and trio.current_time() - idle[0].idle_since > for_s:
                idle.pop(0).socket.close()
            if not idle:
                del self._idle[server]

    def _reuse(self, server: tuple[str, str]) -> HttpConnection | None:
        self.close_idle(IDLE_CONNECTION_S)
        while idle := self._idle.get(server):
            if (connection := idle.pop()).socket.is_quiet():
                return connection
            connection.socket.close()
        return None

    async def _connect(self, server: SplitResult, proxy: SplitResult | None) -> HttpConnection:
        first, connection = proxy or server, None
        try:
            with trio.fail_after(CONNECT_TIMEOUT_S):
                connected = await trio.open_tcp_stream(first.hostname or "", first.port or _PORTS[first.scheme])
                connection = HttpConnection(PacedSocket(connected, self._pacer))
                await self._secure(connection, first)
                if proxy and server.scheme == "https":
                    await _tunnel(connection, server, proxy)
                    await self._secure(connection, server)
            return connection
        except BaseException as error:
            if connection:
                connection.socket.close()
            if isinstance(error, trio.TooSlowError):
                raise NetworkError(f"no connection within {CONNECT_TIMEOUT_S} s") from None
            if isinstance(error, trio.BrokenResourceError):
                raise NetworkError(str(error.__cause__ or "the TLS handshake failed")) from None
            if isinstance(error, OSError | ValueError):
                raise NetworkError(str(error)) from None
            raise

    async def _secure(self, connection: HttpConnection, server: SplitResult) -> None:
        if server.scheme == "https":
            try:
                context = await trio.to_thread.run_sync(lambda: self._tls)
            except OSError as error:
                raise NetworkError(f"the certificates in SSL_CERT_FILE cannot be read: {error}") from None
            await connection.secure(context, server.hostname or "")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        named = os.environ.get("SSL_CERT_FILE") or None
        if sys.platform != "linux" and not (named or os.environ.get("SSL_CERT_DIR")):
            import truststore  # there, OpenSSL does not know the system's certificates

            return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return ssl.create_default_context(cafile=named)


async def _tunnel(connection: HttpConnection, server: SplitResult, proxy: SplitResult) -> None:
    address = server.netloc if server.port else f"{server.netloc}:443"
    response = await connection.request("CONNECT", address, {"Host": address, **_proxy_password(proxy)})
    response.close()
    if response.status // 100 != 2:
        raise NetworkError(f"the proxy answered {response.status}")


def _proxy_for(url: str) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass  # slow to import

    parts, proxies = urlsplit(url), getproxies()
    named = proxies.get(parts.scheme) or proxies.get("all")
    if not named or parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    try:
        proxy = urlsplit(named if "://" in named else f"http://{named}")
    except ValueError:
        raise NetworkError("the environment's proxy is no valid address") from None
    if proxy.scheme not in _PORTS:
        raise NetworkError(f"the environment names a {proxy.scheme} proxy, and only HTTP proxies are supported")
    return proxy


def _proxy_password(proxy: SplitResult) -> dict[str, str]:
    secret = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    return {"Proxy-Authorization": f"Basic {secret}"} if proxy.username else {}


def is_usable_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        return False
    return bool(usable) and url.isascii() and url.isprintable() and " " not in url


@asynccontextmanager
async def open_http() -> AsyncIterator[Http]:
    try:
        yield (http := Http())
    finally:
        http.close_idle()
