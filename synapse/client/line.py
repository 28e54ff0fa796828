"""A connection that is made anew when it is lost, for as long as someone needs it."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio
from msgspec.structs import replace

from synapse.client.dialing import NoDaemon, Target, open_link
from synapse.client.link import ConnectionLost, Link
from synapse.contract.errors import ServiceError
from synapse.contract.values import new_id
from synapse.contract.wire.request import Command, R, Request

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.02, 0.5
MAX_REPEATS = 50  # of one request, which might itself be what breaks the connection
PAUSES_S = {
    None: 0,  # the connection was lost
    "closed": 0.1,  # the daemon is stopping, and has not hung up yet
    "store_unreachable": 0.6,  # a cluster's database is failing over
}

OnOutage = Callable[[float], Awaitable[None]]  # called before each attempt to reconnect, with the seconds so far


class Line:
    def __init__(self, nursery: trio.Nursery, target: Target, patience_s: float, on_outage: OnOutage | None) -> None:
        self._nursery, self._target, self.patience_s, self._on_outage = nursery, target, patience_s, on_outage
        self._link: Link | None = None
        self._dialing = trio.Lock()
        self._released = trio.Event()

    async def open(self) -> None:
        async def hold(released: trio.Event, task_status: trio.TaskStatus[Link]) -> None:
            async with open_link(self._target) as link:
                task_status.started(link)
                await released.wait()

        self._released.set()
        self._released = trio.Event()
        self._link = await self._nursery.start(hold, self._released)

    def close(self) -> None:
        self.patience_s = 0
        self._released.set()

    async def call(self, request: Request[R], on_result: Callable[[Link, R], None] | None = None) -> R:
        if isinstance(request, Command) and not request.command_id and self.patience_s:
            request = replace(request, command_id=new_id())
        for repeats_left in reversed(range(MAX_REPEATS)):
            link = await self._live_link()
            try:
                return await link.call(request, on_result and partial(on_result, link))
            except (ConnectionLost, ServiceError) as error:
                code = error.code if isinstance(error, ServiceError) else None
                passes = code == "closed" or (code in PAUSES_S and request.repeatable)
                if not (passes and self.patience_s and repeats_left):
                    raise
            await trio.sleep(PAUSES_S[code])
        raise AssertionError("unreachable")

    async def _live_link(self) -> Link:
        assert self._link is not None
        if isinstance(self._link.lost, ConnectionLost) and self.patience_s:
            began, pause = trio.current_time(), FIRST_PAUSE_S
            async with self._dialing:
                while self._link.lost:
                    if (outage_s := trio.current_time() - began) > self.patience_s:
                        raise ConnectionLost(f"the daemon has been gone for {self.patience_s:g} s")
                    try:
                        if self._on_outage:
                            await self._on_outage(outage_s)
                        await self.open()
                    except (NoDaemon, ConnectionLost):
                        await trio.sleep(pause)
                        pause = min(pause * 2, LONGEST_PAUSE_S)
        return self._link
