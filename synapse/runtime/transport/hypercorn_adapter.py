"""Hypercorn under our own accept loop, with a cure for each way in which it would hurt a long-lived daemon.

Hypercorn's `serve` is not used. It stops for any one connection's exception, listens with a backlog of 100,
waits seconds at shutdown, and needs lifespan messages answered.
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
from synapse.runtime.transport.asgi import App
from synapse.tasks import Signal, open_background

log = logging.getLogger(__name__)

HIGH_WATER_BYTES = 64 * 1024
STALL_TIMEOUT_S = 120  # for a client to take the next part of what it is sent
HANDSHAKE_TIMEOUT_S = 10
LINGER_S = 2  # for a client to read our last words and hang up; closing sooner could reset them away
SHUTDOWN_GRACE_S = 0.3
TRUST = "synapse.trust"  # in the scope: call it once the caller is known, or the connection may give way to others
SEND_TEXTS = "synapse.send_texts"  # in a WebSocket's scope

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


async def _discard(message: object) -> None:
    pass


class _AcceptedSocket(TCPServer):
    """Hypercorn shields its writes, so a client that stops reading would hang it for good.

    Here a write only appends to a buffer, which one cancellable task sends. That also makes a send safe to
    cancel, and lets frames that are ready together share a system call.
    """

    def __init__(
        self, app: App, config: Config, context: WorkerContext, stream: Any, strangers: "dict[_AcceptedSocket, None]"
    ) -> None:
        super().__init__(self._call_app, config, context, LifespanState(), stream)  # type: ignore[arg-type]
        self._asgi, self._strangers = app, strangers
        self._life = trio.CancelScope()
        self._unsent = bytearray()
        self._closing = self._is_writing = False
        self._plain = None if isinstance(stream, trio.SSLStream) else socket.socket(fileno=stream.socket.fileno())
        if self._plain:
            self._plain.setblocking(False)
        self._filled, self._emptied = Signal(), Signal()

    def drop(self) -> None:
        self._strangers.pop(self, None)
        self._life.cancel()

    async def serve(self) -> None:
        self._strangers[self] = None
        try:
            with self._life:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self.run()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            log.warning("dropped a connection: %s", type(error).__name__)  # its text may quote a header
        finally:
            self._strangers.pop(self, None)
            if self._plain:
                self._plain.detach()  # the stream owns it

    async def _call_app(self, scope: Any, receive: Any, send: Any, *unused: object) -> None:
        def stop_receiving() -> None:
            """Hypercorn would wait for ever on a receive queue that the app left full."""
            if stream:
                stream.app_put = _discard
            with suppress(trio.WouldBlock):
                while True:
                    receive.__self__.receive_nowait()

        async def send_response(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.body" and not message["more_body"]:
                stop_receiving()
            await send(message)

        stream, scope[TRUST] = getattr(self.protocol.protocol, "stream", None), partial(self._strangers.pop, self, None)
        if isinstance(stream, WSStream):
            stream.handshake.extensions = None  # deflate is accepted whenever offered, at 90 kB a connection
            scope[SEND_TEXTS] = partial(self._send_texts, stream)
            await self._asgi(scope, receive, send)
            stop_receiving()
            await self._close()
        else:
            await self._asgi(scope, receive, send_response)

    def _websocket(self) -> WSStream | None:
        stream = getattr(self.protocol.protocol, "stream", None)
        return stream if isinstance(stream, WSStream) else None

    async def protocol_send(self, event: Event) -> None:
        if not isinstance(event, RawData):
            await super().protocol_send(event)
        elif not self._closing:
            await self._buffer(event.data)

    async def _send_texts(self, stream: WSStream, texts: Iterable[bytes]) -> None:
        """Through Hypercorn and the writing task, a frame would cost several times the system call."""
        if self._closing or stream.closed or stream.connection.state is not ConnectionState.OPEN:
            return
        data = b"".join([_frame_head(len(text)) + text for text in texts])
        if self._plain and not (self._unsent or self._is_writing):
            with suppress(OSError):  # the writing task meets it again
                data = data[self._plain.send(data) :]
        if data:
            await self._buffer(data)

    async def _buffer(self, data: bytes) -> None:
        self._unsent += data
        self._filled.notify()
        while len(self._unsent) > HIGH_WATER_BYTES:
            await self._emptied.wait()

    async def _write(self) -> None:
        with suppress(*_GONE, trio.TooSlowError):
            while self._unsent or not self._closing:
                if not self._unsent:
                    await self._filled.wait()
                    continue
                data = self._unsent[:HIGH_WATER_BYTES]
                del self._unsent[:HIGH_WATER_BYTES]
                self._emptied.notify()
                self._is_writing = True
                with trio.fail_after(STALL_TIMEOUT_S):
                    await self.stream.send_all(data)
                self._is_writing = False
            await getattr(self.stream, "transport_stream", self.stream).send_eof()
            self._life.relative_deadline = LINGER_S
            return
        self._life.cancel()

    async def _read_data(self) -> None:
        with suppress(*_GONE):
            while data := await self.stream.receive_some(MAX_RECV):
                if self._closing:
                    continue
                await self.protocol.handle(RawData(bytes(data)))
                websocket = self._websocket()
                if websocket and websocket.buffer.length > MAX_FRAME_BYTES:
                    await self.protocol_send(Closed())  # it has sent 1009, and would go on buffering
        await self.idle_task.stop()
        await self.protocol_send(Closed())

    async def _close(self) -> None:
        self._closing = True
        self._filled.notify()


def _frame_head(size: int) -> bytes:
    """Of a whole text frame from a server (RFC 6455, 5.2)."""
    if size < 126:
        return struct.pack("!BB", 0x81, size)
    return struct.pack("!BBH", 0x81, 126, size) if size < 2**16 else struct.pack("!BBQ", 0x81, 127, size)


def _make_config() -> Config:
    config = Config()
    config.errorlog = logging.getLogger("synapse.hypercorn")
    config.include_server_header = False
    config.ssl_handshake_timeout = HANDSHAKE_TIMEOUT_S
    config.websocket_max_message_size = MAX_FRAME_BYTES
    # read_timeout and websocket_ping_interval stay off: one closes idle WebSockets, the other checks no pong.
    return config


@asynccontextmanager
async def serve(
    app: App,
    listeners: list[trio.SocketListener],
    tls: ssl.SSLContext | None,
    max_connections: int,
    say_goodbye: Callable[[], None],
) -> AsyncIterator[None]:
    config, context, ended = _make_config(), WorkerContext(None), Signal()
    connections = 0
    strangers: dict[_AcceptedSocket, None] = {}  # oldest first

    async def handle(accepted: trio.SocketStream) -> None:
        nonlocal connections
        if connections >= max_connections and strangers:
            next(iter(strangers)).drop()
        elif connections >= max_connections:
            log.warning("refused a connection: %d are open", connections)
            return
        stream = trio.SSLStream(accepted, tls, server_side=True, https_compatible=True) if tls else accepted
        connections += 1
        try:
            await _AcceptedSocket(app, config, context, stream, strangers).serve()
        finally:
            connections -= 1
            ended.notify()

    async with open_background() as handlers:
        async with open_background() as accepting:
            await accepting.start(partial(trio.serve_listeners, handle, listeners, handler_nursery=handlers))
            yield
        say_goodbye()
        await context.terminated.set()
        with trio.move_on_after(SHUTDOWN_GRACE_S):
            while connections:
                await ended.wait()
