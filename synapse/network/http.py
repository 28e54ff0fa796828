"""The daemon's HTTP client: a pool of connections that follows the environment's proxies and certificates."""

import base64
import os
import ssl
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import trio

from synapse import __version__
from synapse.contract.errors import NetworkError
from synapse.network.exchange import HttpConnection, Response
from synapse.network.pacing import PacedSocket, Pacer

CONNECT_TIMEOUT_S = 15
MAX_IDLE_PER_SERVER = 32
MAX_IDLE_S = 30

_DEFAULT_PORTS = {"http": 80, "https": 443}

_Origin = tuple[str, str]  # A URL's scheme, and its host with any port.


class _IdleConnection(NamedTuple):
    connection: HttpConnection
    since: float


class Http:
    """Makes HTTP requests, and keeps their connections for reuse. Get one from `open_http`."""

    def __init__(self) -> None:
        self._pacer = Pacer()
        self._idle: defaultdict[_Origin, list[_IdleConnection]] = defaultdict(list)  # The oldest comes first.
        self._has_proxies = any(name.lower().endswith("_proxy") for name in os.environ)
        self._tls_context: ssl.SSLContext | None = None
        self._loading_tls_context = trio.Lock()

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[Response]:
        """Send a request and lend its response, or raise `NetworkError`.

        Only connecting has a timeout, and no redirect is followed.
        """
        server = urlsplit(url)
        origin = (server.scheme, server.netloc)
        proxy = _proxy_for(server) if self._has_proxies else None
        all_headers = {"Host": server.netloc, "User-Agent": f"synapse/{__version__}", **headers}
        target = server.path or "/"
        if server.query:
            target += f"?{server.query}"
        if proxy and server.scheme == "http":  # The proxy forwards this itself. HTTPS goes through a tunnel instead.
            target = f"http://{server.netloc}{target}"
            all_headers |= _proxy_authorization(proxy)

        with self._pacer.streaming():
            connection = self._take_idle(origin) or await self._connect(server, proxy)
            response = None
            try:
                response = await connection.request(method, target, all_headers, body)
                with closing(response):
                    yield response
            finally:
                if response and response.keeps_alive and connection.request_was_sent:
                    self._keep_idle(origin, connection)
                else:
                    connection.close()

    def close(self) -> None:
        """Close the idle connections. Each of the others belongs to its request."""
        for idle in self._idle.values():
            for each in idle:
                each.connection.close()
        self._idle.clear()

    def _keep_idle(self, origin: _Origin, connection: HttpConnection) -> None:
        idle = self._idle[origin]
        if len(idle) < MAX_IDLE_PER_SERVER:
            idle.append(_IdleConnection(connection, trio.current_time()))
        else:
            connection.close()

    def _take_idle(self, origin: _Origin) -> HttpConnection | None:
        self._close_expired()
        idle = self._idle.get(origin)
        while idle:
            connection = idle.pop().connection
            if connection.is_still_open():
                return connection
            connection.close()
        return None

    def _close_expired(self) -> None:
        oldest_allowed = trio.current_time() - MAX_IDLE_S
        for origin, idle in list(self._idle.items()):
            while idle and idle[0].since < oldest_allowed:
                idle.pop(0).connection.close()
            if not idle:
                del self._idle[origin]

    async def _connect(self, server: SplitResult, proxy: SplitResult | None) -> HttpConnection:
        first_hop = proxy or server
        try:
            with ExitStack() as on_failure:
                with trio.fail_after(CONNECT_TIMEOUT_S):
                    port = first_hop.port or _DEFAULT_PORTS[first_hop.scheme]
                    stream = await trio.open_tcp_stream(first_hop.hostname or "", port)
                    connection = HttpConnection(PacedSocket(stream, self._pacer))
                    on_failure.callback(connection.close)
                    if first_hop.scheme == "https":
                        await self._start_tls(connection, first_hop)
                    if proxy and server.scheme == "https":
                        await _open_tunnel(connection, server, proxy)
                        await self._start_tls(connection, server)
                on_failure.pop_all()
        except trio.TooSlowError:
            raise NetworkError(f"no connection within {CONNECT_TIMEOUT_S} s") from None
        except trio.BrokenResourceError as error:
            raise NetworkError(str(error.__cause__ or "the TLS handshake failed")) from None
        except (OSError, ValueError) as error:
            raise NetworkError(str(error)) from None
        return connection

    async def _start_tls(self, connection: HttpConnection, peer: SplitResult) -> None:
        async with self._loading_tls_context:  # Reading the certificates is slow, so it happens once, in a thread.
            if self._tls_context is None:
                self._tls_context = await trio.to_thread.run_sync(_new_tls_context)
        await connection.start_tls(self._tls_context, peer.hostname or "")


@asynccontextmanager
async def open_http() -> AsyncIterator[Http]:
    with closing(Http()) as http:
        yield http


def is_usable_url(url: str) -> bool:
    """Whether this is a whole HTTP or HTTPS address in plain ASCII, with no user name."""
    if not url.isascii() or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    return parts.scheme in _DEFAULT_PORTS and bool(parts.hostname) and port != 0 and not parts.username


def _new_tls_context() -> ssl.SSLContext:
    certificate_file = os.environ.get("SSL_CERT_FILE") or None
    user_named_certificates = certificate_file or os.environ.get("SSL_CERT_DIR")
    if sys.platform != "linux" and not user_named_certificates:
        import truststore  # Only on Linux does OpenSSL know the system's certificates.

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=certificate_file)
    except OSError as error:
        raise NetworkError(f"the certificates in SSL_CERT_FILE cannot be read: {error}") from None


def _proxy_for(server: SplitResult) -> SplitResult | None:
    """The proxy that the environment names for this server, if any."""
    from urllib.request import getproxies, proxy_bypass  # It is slow to import.

    proxies = getproxies()
    address = proxies.get(server.scheme) or proxies.get("all")
    if not address or server.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(server.netloc):
        return None
    if "://" not in address:
        address = f"http://{address}"
    try:
        proxy = urlsplit(address)
    except ValueError:
        raise NetworkError("the environment's proxy is no valid address") from None
    if proxy.scheme not in _DEFAULT_PORTS:
        raise NetworkError(f"the environment names a {proxy.scheme} proxy, and only HTTP proxies are supported")
    return proxy


def _proxy_authorization(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


async def _open_tunnel(connection: HttpConnection, server: SplitResult, proxy: SplitResult) -> None:
    address = server.netloc if server.port else f"{server.netloc}:443"
    response = await connection.request("CONNECT", address, {"Host": address, **_proxy_authorization(proxy)})
    response.close()
    if not 200 <= response.status < 300:
        raise NetworkError(f"the proxy answered {response.status}")
