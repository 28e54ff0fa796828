"""Runs Hypercorn under our own accept loop. All that leans on Hypercorn's internals is in this file.

Hypercorn's `serve` is not used, as it does not suit a long-lived daemon. It stops for any one connection's exception,
listens with a backlog of 100, waits seconds at shutdown, and needs lifespan messages answered. We use the class below
it, `TCPServer`, which despite its name serves one connection, and `_TcpConnection` overrides what would hurt us there.
This is why `pyproject.toml` pins Hypercorn's version.

The app gets two additions to ASGI: `mark_authenticated` and `text_sender`.
"""

import logging
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.tcp_server import MAX_RECV, TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import LifespanState
from wsproto.connection import ConnectionState

from synapse.contract.wire.connection import MAX_FRAME_BYTES
from synapse.runtime.transport.asgi import App, Message, Receive, Scope, Send, SendTexts
from synapse.tasks import Signal, open_background

log = logging.getLogger(__name__)

HIGH_WATER_BYTES = 64 * 1024  # a sender waits while more than this is unsent
STALL_TIMEOUT_S = 120  # for a client to take the next part of what it is sent
HANDSHAKE_TIMEOUT_S = 10
LINGER_S = 2  # for a client to read the last bytes and hang up; closing sooner could reset the connection and lose them
SHUTDOWN_GRACE_S = 0.3

_MARK_AUTHENTICATED = "synapse.mark_authenticated"  # keys of our additions in an ASGI scope
_SEND_TEXTS = "synapse.send_texts"

_PEER_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
_WHOLE_TEXT_FRAME = 0x81


def mark_authenticated(scope: Scope) -> None:
    """Note that this connection's caller is known. Until then, a full server may drop it to make room for another."""
    scope[_MARK_AUTHENTICATED]()


def text_sender(scope: Scope) -> SendTexts:
    """Give the fast way to send text frames on this WebSocket."""
    send_texts: SendTexts = scope[_SEND_TEXTS]
    return send_texts


@asynccontextmanager
async def serve(
    app: App,
    listeners: list[trio.SocketListener],
    tls: ssl.SSLContext | None,
    max_connections: int,
    on_stopping: Callable[[], None],
) -> AsyncIterator[None]:
    """Serve the app for the block.

    When it ends, we stop accepting and call `on_stopping`, which should close the app's WebSockets. Connections then
    have a moment to end by themselves before they are cancelled.
    """
    connections = _OpenConnections(app, tls, max_connections)
    async with open_background() as handlers:
        async with open_background() as accepting:
            accept = partial(trio.serve_listeners, connections.serve_one, listeners, handler_nursery=handlers)
            await accepting.start(accept)
            yield
        on_stopping()
        with trio.move_on_after(SHUTDOWN_GRACE_S):
            await connections.drain()


class _OpenConnections:
    """All connections of the listener. At the limit, the oldest one that has not authenticated makes room."""

    def __init__(self, app: App, tls: ssl.SSLContext | None, limit: int) -> None:
        self._app = app
        self._tls = tls
        self._limit = limit
        self._config = _make_config()
        self._worker = WorkerContext(None)
        self._count = 0
        self._unauthenticated: dict[_TcpConnection, None] = {}  # an ordered set, oldest first
        self._one_ended = Signal()

    async def serve_one(self, accepted: trio.SocketStream) -> None:
        if self._count >= self._limit and not self._drop_oldest_unauthenticated():
            log.warning("refused a connection: %d are open", self._count)
            return
        stream: trio.abc.Stream = accepted
        if self._tls:
            stream = trio.SSLStream(accepted, self._tls, server_side=True, https_compatible=True)
        connection = _TcpConnection(self._app, self._config, self._worker, stream, self._keep)
        self._count += 1
        self._unauthenticated[connection] = None
        try:
            await connection.serve()
        finally:
            self._unauthenticated.pop(connection, None)
            self._count -= 1
            self._one_ended.notify()

    async def drain(self) -> None:
        """Close the idle connections, and wait for the others to end."""
        await self._worker.terminated.set()
        while self._count:
            await self._one_ended.wait()

    def _keep(self, connection: "_TcpConnection") -> None:
        self._unauthenticated.pop(connection, None)

    def _drop_oldest_unauthenticated(self) -> bool:
        oldest = next(iter(self._unauthenticated), None)
        if oldest is None:
            return False
        del self._unauthenticated[oldest]
        oldest.drop()
        return True


class _TcpConnection(TCPServer):
    """One accepted connection, which carries HTTP requests or a WebSocket.

    Hypercorn shields its writes, so a client that stops reading would hang it for good. Here a write only appends to a
    buffer, which one cancellable task sends. That also makes a send safe to cancel, and lets frames that are ready
    together share a system call.
    """

    def __init__(
        self,
        app: App,
        config: Config,
        worker: WorkerContext,
        stream: Any,
        on_authenticated: Callable[["_TcpConnection"], None],
    ) -> None:
        super().__init__(self._call_app, config, worker, LifespanState(), stream)  # type: ignore[arg-type]
        self._asgi_app = app
        self._on_authenticated = on_authenticated
        self._scope = trio.CancelScope()
        self._unsent = bytearray()
        self._unsent_grew = Signal()
        self._unsent_shrank = Signal()
        self._is_writing = False
        self._is_closing = False
        # Without TLS, `_send_texts` writes straight to the descriptor. A Trio socket has no send that never waits.
        self._direct_socket: socket.socket | None = None
        if isinstance(stream, trio.SocketStream):
            self._direct_socket = socket.socket(fileno=stream.socket.fileno())
            self._direct_socket.setblocking(False)

    async def serve(self) -> None:
        """Serve the connection to its end. Whatever goes wrong in it harms no other."""
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write_until_closed)
                    await self.run()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            log.warning("dropped a connection: %s", type(error).__name__)  # The error's text may quote a header.
        finally:
            if self._direct_socket:
                self._direct_socket.detach()  # The stream owns the descriptor, and closes it.

    def drop(self) -> None:
        self._scope.cancel()

    # Calling the app

    async def _call_app(self, scope: Scope, receive: Receive, send: Send, *wsgi_helpers: object) -> None:
        scope[_MARK_AUTHENTICATED] = partial(self._on_authenticated, self)
        request = self._current_request()

        async def send_response(message: Message) -> None:
            if message["type"] == "http.response.body" and not message["more_body"]:
                _stop_receiving(request, receive)
            await send(message)

        if isinstance(request, WSStream):
            # Hypercorn accepts compression whenever a client offers it, at a cost of 90 kB for each connection.
            request.handshake.extensions = None
            scope[_SEND_TEXTS] = partial(self._send_texts, request)
            await self._asgi_app(scope, receive, send)
            _stop_receiving(request, receive)
            await self._close()
        else:
            await self._asgi_app(scope, receive, send_response)

    def _current_request(self) -> Any:
        """Give Hypercorn's object for the request or WebSocket in progress. HTTP/2 has no single one, so gives None."""
        return getattr(self.protocol.protocol, "stream", None)

    # Hypercorn's methods that we replace

    async def protocol_send(self, event: Event) -> None:
        if not isinstance(event, RawData):
            await super().protocol_send(event)
        elif not self._is_closing:
            await self._buffer(event.data)

    async def _read_data(self) -> None:
        with suppress(*_PEER_GONE):
            while data := await self.stream.receive_some(MAX_RECV):
                if self._is_closing:
                    continue  # Read on and discard, since closing with unread data would reset the connection.
                await self.protocol.handle(RawData(bytes(data)))
                request = self._current_request()
                if isinstance(request, WSStream) and request.buffer.length > MAX_FRAME_BYTES:
                    await self.protocol_send(Closed())  # Hypercorn has sent 1009, but would go on buffering.
        await self.idle_task.stop()
        await self.protocol_send(Closed())

    async def _close(self) -> None:
        """Take nothing more to send. The writing task ends the connection once the buffer is empty."""
        self._is_closing = True
        self._unsent_grew.notify()

    # Writing

    async def _send_texts(self, websocket: WSStream, texts: Iterable[bytes]) -> None:
        """Frame the texts ourselves, and send them at once if nothing is ahead of them.

        Going through Hypercorn and the writing task would cost several times as much as the system call.
        """
        if self._is_closing or websocket.closed or websocket.connection.state is not ConnectionState.OPEN:
            return
        data = b"".join([_frame_header(len(text)) + text for text in texts])
        if self._direct_socket and not (self._unsent or self._is_writing):
            with suppress(OSError):  # The writing task will meet the same error, or wait for room.
                sent = self._direct_socket.send(data)
                data = data[sent:]
        if data:
            await self._buffer(data)

    async def _buffer(self, data: bytes) -> None:
        self._unsent += data
        self._unsent_grew.notify()
        while len(self._unsent) > HIGH_WATER_BYTES:
            await self._unsent_shrank.wait()

    async def _write_until_closed(self) -> None:
        try:
            while self._unsent or not self._is_closing:
                if self._unsent:
                    await self._write_some()
                else:
                    await self._unsent_grew.wait()
            tcp_stream: Any = getattr(self.stream, "transport_stream", self.stream)  # TLS itself cannot half-close.
            await tcp_stream.send_eof()
        except (*_PEER_GONE, trio.TooSlowError):
            self._scope.cancel()
        else:
            self._scope.relative_deadline = LINGER_S

    async def _write_some(self) -> None:
        data = self._unsent[:HIGH_WATER_BYTES]
        del self._unsent[:HIGH_WATER_BYTES]
        self._unsent_shrank.notify()
        self._is_writing = True
        with trio.fail_after(STALL_TIMEOUT_S):
            await self.stream.send_all(data)
        self._is_writing = False


def _stop_receiving(request: Any, receive: Any) -> None:
    """Discard what the app has not read of a request, and all that is still to come.

    Hypercorn feeds the app through a bounded channel, and would wait for ever on one that the app left full. The app's
    `receive` is a method of that channel, and is the only way to reach it.
    """
    if request:
        request.app_put = _discard
    channel: trio.MemoryReceiveChannel[Message] = receive.__self__
    with suppress(trio.WouldBlock):
        while True:
            channel.receive_nowait()


async def _discard(message: Message) -> None:
    pass


def _frame_header(size: int) -> bytes:
    """Give the header of a whole text frame from a server (RFC 6455, section 5.2)."""
    if size < 126:
        return struct.pack("!BB", _WHOLE_TEXT_FRAME, size)
    if size < 2**16:
        return struct.pack("!BBH", _WHOLE_TEXT_FRAME, 126, size)
    return struct.pack("!BBQ", _WHOLE_TEXT_FRAME, 127, size)


def _make_config() -> Config:
    config = Config()
    config.errorlog = logging.getLogger("synapse.hypercorn")
    config.include_server_header = False
    config.ssl_handshake_timeout = HANDSHAKE_TIMEOUT_S
    config.websocket_max_message_size = MAX_FRAME_BYTES
    # Two options stay off: `read_timeout` closes idle WebSockets, and `websocket_ping_interval` checks for no pong.
    return config
