"""Finding the daemon, and opening one connection to it."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trio
import trio_websocket

from synapse import __version__
from synapse.client.rpc import Refused, RpcConnection
from synapse.contract.errors import SynapseError
from synapse.contract.wire.connection import WIRE_VERSION, ClientInfo, Negotiate
from synapse.statedir import StateDir
from synapse.tasks import open_background

AnyPath = str | os.PathLike[str]

CONNECT_TIMEOUT_S = 10
CLOSE_TIMEOUT_S = 1
MAX_MESSAGE_BYTES = 9 * 1024 * 1024

_UNREACHABLE = (OSError, trio.TooSlowError, trio.BrokenResourceError, trio_websocket.ConnectionClosed)


class NoDaemon(SynapseError):
    """Nothing is listening."""


@dataclass(frozen=True)
class DialOptions:
    """The arguments of `connect` that say which daemon to reach, and how."""

    state_dir: AnyPath | None
    token_file: AnyPath | None
    url: str | None
    token: str | None
    tls: ssl.SSLContext | None


@asynccontextmanager
async def dial(options: DialOptions) -> AsyncIterator[RpcConnection]:
    """Connect and agree on the wire's version.

    The address and the token are looked up each time, since a daemon that has restarted may have new ones.
    """
    state_dir = StateDir.locate(options.state_dir)
    url, tls = _find_address(options, state_dir)
    token = options.token or _read_token(Path(options.token_file or state_dir.token))
    async with open_background() as nursery:
        socket, stream = await _open_websocket(nursery, url, token, tls)
        try:
            connection = RpcConnection(socket, nursery)
            nursery.start_soon(connection.read_frames)
            await _negotiate(connection, url)
            yield connection
            if not connection.lost:
                with trio.move_on_after(CLOSE_TIMEOUT_S):
                    await socket.aclose()
        finally:
            await trio.aclose_forcefully(stream)


def _find_address(options: DialOptions, state_dir: StateDir) -> tuple[str, ssl.SSLContext | None]:
    if options.url is not None:
        if not (options.token or options.token_file):
            raise TypeError("`url` needs `token` or `token_file`")
        return options.url, options.tls
    url = state_dir.running_url()
    if not url:
        raise NoDaemon(f"no daemon is running in {state_dir.path}; start one with `synapse-runtime`")
    if url.startswith("wss:") and not options.tls:
        return url, _trusting_only(state_dir.certificate)
    return url, options.tls


def _trusting_only(certificate: Path) -> ssl.SSLContext:
    """Pin the local daemon's certificate. It is made out to the daemon's public name, so names would not match."""
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _read_token(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8").removesuffix("\n")
    except (OSError, UnicodeError):
        raise Refused(f"cannot read the token in {path}; if the daemon has a --token-file, give the same") from None


async def _open_websocket(
    nursery: trio.Nursery, url: str, token: str, tls: ssl.SSLContext | None
) -> tuple[trio_websocket.WebSocketConnection, trio.abc.Stream]:
    """Return the WebSocket and the stream under it, which the caller must close."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_secure = url.startswith("wss:")
    default_port = 443 if is_secure else 80
    stream: trio.abc.Stream | None = None
    try:
        with trio.fail_after(CONNECT_TIMEOUT_S):
            stream = await trio.open_tcp_stream(host, parts.port or default_port)
            if is_secure:
                context = tls or ssl.create_default_context()
                stream = trio.SSLStream(stream, context, server_hostname=host, https_compatible=True)
                await stream.do_handshake()
            socket = await trio_websocket.wrap_client_stream(
                nursery,
                stream,
                parts.netloc,
                parts.path or "/",
                extra_headers=[(b"Authorization", f"Bearer {token}".encode())],
                message_queue_size=64,
                max_message_size=MAX_MESSAGE_BYTES,
                receive_buffer_size=64 * 1024,
            )
            return socket, stream
    except BaseException as error:
        if stream:
            await trio.aclose_forcefully(stream)
        if isinstance(error, _UNREACHABLE):
            cause = str(error) or "no answer"
            raise NoDaemon(f"cannot reach the daemon at {url}: {cause}") from None
        raise


async def _negotiate(connection: RpcConnection, url: str) -> None:
    with trio.move_on_after(CONNECT_TIMEOUT_S) as timeout:
        await connection.call(Negotiate([WIRE_VERSION], ClientInfo("synapse.client", __version__)))
    if timeout.cancelled_caught:
        raise NoDaemon(f"the daemon at {url} does not answer")
