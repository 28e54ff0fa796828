"""The sockets under the HTTP client, which read model streams on a shared tick.

A chunk that arrives alone costs a read, a commit and a frame. If chunks are left in the socket for a moment, several
share that cost. So a stream that has just been read waits for the next tick. The wait is hardly there when the daemon
is idle, and grows with the number of open streams.
"""

import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import trio

READ_BYTES = 64 * 1024
UNPACED_READS = 6  # These are enough for the headers, the first words, and all of a short reply.

MIN_PERIOD_S = 0.002
PERIOD_FOR_FEW_S = 0.0035  # Times the root of their number: 50 streams wait an unseen 25 ms, and do not fill a core.
PERIOD_PER_STREAM_S = 0.00025  # This is a little more than one stream's read, commit and frame cost.
MAX_PERIOD_FOR_MANY_S = 0.25
TICKS_PER_PERIOD = 5


class Pacer:
    """Counts the open streams, and wakes each of them about once a period."""

    def __init__(self) -> None:
        self._streams = 0
        self._ticks_by_time: dict[float, trio.Event] = {}

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Count one more stream until the block ends."""
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def next_tick(self) -> None:
        """Wait for about a period. A period has several ticks, so that no stream waits for the work of all others."""
        period = self._period()
        spacing = max(period / TICKS_PER_PERIOD, MIN_PERIOD_S)
        due = round((trio.current_time() + period) / spacing) * spacing
        tick = self._ticks_by_time.get(due)
        if tick is not None:
            await tick.wait()
            return
        # The first to wait keeps time for the rest, so there is no timer while nothing streams.
        tick = trio.Event()
        self._ticks_by_time[due] = tick
        try:
            await trio.sleep_until(due)
        finally:
            del self._ticks_by_time[due]
            tick.set()

    def _period(self) -> float:
        # The count is rounded down, because each change of period parts the streams that share a tick.
        streams = self._streams // 4 * 4
        for_few = math.sqrt(streams) * PERIOD_FOR_FEW_S
        for_many = min(streams * PERIOD_PER_STREAM_S, MAX_PERIOD_FOR_MANY_S)
        return max(MIN_PERIOD_S, for_few, for_many)


class PacedSocket(trio.abc.Stream):
    """A TCP stream, below any TLS, that reads on the pacer's ticks.

    It takes the bare socket over so that it waits once for each read. Trio's own socket would wait again after a tick.
    """

    def __init__(self, connected: trio.SocketStream, pacer: Pacer) -> None:
        self._socket = socket.socket(fileno=connected.socket.detach())
        self._socket.setblocking(False)
        self._pacer = pacer
        self._send_failed = False
        self._unpaced_reads_left = UNPACED_READS

    def is_still_open(self) -> bool:
        """Whether this idle socket can be used again. If it has something to read, the server has closed it."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return not self._send_failed
        except OSError:
            return False
        return False

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """Read up to `READ_BYTES`. No caller asks for less, so `max_bytes` is ignored."""
        if self._unpaced_reads_left:
            await trio.lowlevel.wait_readable(self._socket)
            self._unpaced_reads_left -= 1
        else:
            await self._pacer.next_tick()
        while True:
            try:
                data = self._socket.recv(READ_BYTES)
                break
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._socket)
        if len(data) == READ_BYTES:  # More is probably waiting already, so the next read need not wait for a tick.
            self._unpaced_reads_left = max(self._unpaced_reads_left, 1)
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._unpaced_reads_left = UNPACED_READS  # A new response is about to begin.
        unsent = memoryview(data)
        await trio.lowlevel.checkpoint_if_cancelled()
        while unsent:
            try:
                sent = self._socket.send(unsent)
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError:
                # This is not raised: TLS would take it for the end of both directions, and an answer may be waiting.
                self._send_failed = True
                return
            else:
                unsent = unsent[sent:]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
