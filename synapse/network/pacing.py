"""The sockets under the HTTP client, which read model streams on a shared tick.

A chunk that arrives alone costs a read, a commit and a frame. Left in the socket for a moment, several
share that cost. So a stream that has just been read waits for the next tick, which is hardly there when
the daemon is idle and grows with the number of open streams.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import trio

READ_BYTES = 64 * 1024
IDLE_TICK_S = 0.002
TICK_PER_STREAM_S = 0.00015
MAX_TICK_S = 0.06
UNPACED_READS = 6  # enough for the headers, the first words, and all of a short reply


class Pacer:
    def __init__(self) -> None:
        self._streams = 0
        self._tick: trio.Event | None = None

    @property
    def period(self) -> float:
        return min(max(self._streams * TICK_PER_STREAM_S, IDLE_TICK_S), MAX_TICK_S)

    @contextmanager
    def streaming(self) -> Iterator[None]:
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def next_tick(self) -> None:
        if self._tick is not None:
            await self._tick.wait()
            return
        # The first to wait keeps time for the rest, so there is no timer while nothing streams.
        tick = self._tick = trio.Event()
        try:
            await trio.sleep(self.period)
        finally:
            self._tick = None
            tick.set()


class PacedSocket(trio.abc.Stream):
    """It sits under TLS. It waits once for each read, where Trio's own socket would wait again after the tick."""

    def __init__(self, connected: trio.SocketStream, pacer: Pacer) -> None:
        self._socket, self._pacer = socket.socket(fileno=connected.socket.detach()), pacer
        self._socket.setblocking(False)
        self._reads = 0  # since the request was sent

    def is_quiet(self) -> bool:
        """An idle connection that has something to read has been closed."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._reads >= UNPACED_READS:
            await self._pacer.next_tick()
        else:
            await trio.lowlevel.wait_readable(self._socket)
        while True:
            try:
                data = self._socket.recv(READ_BYTES)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._socket)
            else:
                self._reads = min(self._reads + 1, UNPACED_READS - (len(data) == READ_BYTES))
                return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._reads, unsent = 0, memoryview(data)
        await trio.lowlevel.checkpoint_if_cancelled()
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
