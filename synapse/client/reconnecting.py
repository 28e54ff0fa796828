"""Making calls across the loss of a connection.

Nothing reconnects in the background. The first call that finds the connection lost opens a new one, and other calls
wait for it. A call that was cut off is sent again. That is safe because each command carries a `command_id`, for
which the daemon gives the first result again.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import trio
from msgspec.structs import replace

from synapse.client.dialing import DialOptions, NoDaemon, dial
from synapse.client.rpc import ConnectionLost, RpcConnection
from synapse.contract.errors import ServiceError
from synapse.contract.values import new_id
from synapse.contract.wire.request import AnyRequest, Command, R, Request

# The pause between attempts to reconnect doubles from the first to the longest.
FIRST_PAUSE_S = 0.02
LONGEST_PAUSE_S = 0.5
# A request is sent only so often, since it might itself be what breaks the connection.
MAX_ATTEMPTS = 50

# It is called before each attempt to reconnect, with the seconds that the outage has lasted.
OnOutage = Callable[[float], Awaitable[None]]


class Reconnector:
    """The owner of a client's current connection. With a `reconnect_s` of 0, it neither reconnects nor repeats."""

    def __init__(
        self, nursery: trio.Nursery, options: DialOptions, reconnect_s: float, on_outage: OnOutage | None
    ) -> None:
        self._nursery = nursery
        self._options = options
        self._reconnect_s = reconnect_s
        self._on_outage = on_outage
        self._connection: RpcConnection | None = None
        self._hang_up = trio.Event()  # Setting it closes the current connection.
        self._reconnecting = trio.Lock()

    async def connect(self) -> None:
        """Open a connection in place of the current one."""
        self._hang_up.set()
        self._hang_up = trio.Event()
        self._connection = await self._nursery.start(self._hold_connection, self._hang_up)

    def close(self) -> None:
        self._reconnect_s = 0
        self._hang_up.set()

    async def call(self, request: Request[R], on_result: Callable[[RpcConnection, R], None] | None = None) -> R:
        """Call until there is a result or a lasting refusal. `on_result` is also told which connection answered."""
        if isinstance(request, Command) and not request.command_id and self._reconnect_s:
            request = replace(request, command_id=new_id())
        attempts = 0
        while True:
            attempts += 1
            connection = await self._live_connection()
            try:
                return await connection.call(request, partial(on_result, connection) if on_result else None)
            except (ConnectionLost, ServiceError) as error:
                pause_s = _pause_before_repeating(request, error)
                if pause_s is None or not self._reconnect_s or attempts == MAX_ATTEMPTS:
                    raise
            await trio.sleep(pause_s)

    async def _hold_connection(self, hang_up: trio.Event, task_status: trio.TaskStatus[RpcConnection]) -> None:
        async with dial(self._options) as connection:
            task_status.started(connection)
            await hang_up.wait()

    async def _live_connection(self) -> RpcConnection:
        """Return the current connection, after replacing it if it is lost. A refused token is not tried again."""
        assert self._connection is not None
        if isinstance(self._connection.lost, ConnectionLost) and self._reconnect_s:
            began = trio.current_time()
            async with self._reconnecting:
                if self._connection.lost:  # Otherwise another call has reconnected meanwhile.
                    await self._reconnect(began)
        return self._connection

    async def _reconnect(self, began: float) -> None:
        assert self._connection is not None
        pause_s = FIRST_PAUSE_S
        while self._connection.lost:
            outage_s = trio.current_time() - began
            if outage_s > self._reconnect_s:
                raise ConnectionLost(f"the daemon has been gone for {self._reconnect_s:g} s")
            try:
                if self._on_outage:
                    await self._on_outage(outage_s)
                await self.connect()
            except (NoDaemon, ConnectionLost):
                await trio.sleep(pause_s)
                pause_s = min(pause_s * 2, LONGEST_PAUSE_S)


def _pause_before_repeating(request: AnyRequest, error: ConnectionLost | ServiceError) -> float | None:
    """Return the seconds to wait before sending the request again, or None if the error is final."""
    if isinstance(error, ServiceError) and error.code == "closed":
        return 0.1  # The daemon is stopping and has not hung up yet. It did nothing, so any request may be repeated.
    if not request.repeatable:
        return None
    if isinstance(error, ConnectionLost):
        return 0
    if error.code == "store_unreachable":
        return 0.6  # A cluster's database is failing over.
    return None
