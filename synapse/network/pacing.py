"""The sockets under the HTTP client, which read model streams on a shared tick.

A chunk that arrives alone costs a read, a commit and a frame. Left in the socket for a moment, several
share that cost. So a stream that has just been read waits for the next tick, which is hardly there when
the daemon is idle and grows with the number of open streams.
"""

import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import trio

READ_BYTES = 64 * 1024
IDLE_TICK_S = 0.002
TICK_FOR_FEW_S = 0.0035  # 50 streams wait 25 ms, which nobody sees, and do not fill a core
TICK_PER_STREAM_S = 0.00025  # a little more than one stream's read, commit and frame cost
MAX_TICK_S = 0.25
GROUPS = 5
UNPACED_READS = 6  # enough for the headers, the first words, and all of a short reply


class Pacer:
    def __init__(self) -> None:
        self._streams = 0
        self._ticks: dict[float, trio.Event] = {}

    @property
    def period(self) -> float:
        streams = self._streams // 4 * 4  # so that it seldom changes, which would split the groups
        return max(IDLE_TICK_S, math.sqrt(streams) * TICK_FOR_FEW_S, min(streams * TICK_PER_STREAM_S, MAX_TICK_S))

    @contextmanager
    def streaming(self) -> Iterator[None]:
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def next_tick(self) -> None:
        """About a period from now. Streams wake in a few groups, so none waits for the work of all the others."""
        period = self.period
        step = max(period / GROUPS, IDLE_TICK_S)
        due = round((trio.current_time() + period) / step) * step
        if (tick := self._ticks.get(due)) is not None:
            await tick.wait()
            return
        # The first to wait keeps time for the rest, so there is no timer while nothing streams.
        tick = self._ticks[due] = trio.Event()
        try:
            await trio.sleep_until(due)
        finally:
            del self._ticks[due]
            tick.set()


class PacedSocket(trio.abc.Stream):
    """It sits under TLS. It waits once for each read, where Trio's own socket would wait again after the tick."""

    def __init__(self, connected: trio.SocketStream, pacer: Pacer) -> None:
        self._socket, self._pacer = socket.socket(fileno=connected.socket.detach()), pacer
        self._socket.setblocking(False)
        self._has_failed = False
        self._reads = 0  # since the request was sent

    def is_quiet(self) -> bool:
        """An idle connection that has something to read has been closed."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self._has_failed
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
            except OSError:  # TLS would take an error for the end of both directions, and an answer may be waiting
                self._has_failed = True
                return

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
