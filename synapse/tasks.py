"""Two small Trio helpers that every layer needs: background tasks, and a wake-up call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_background(grace_s: float = 0) -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks are cancelled when the block ends, or `grace_s` seconds after that.

    A single error is raised as itself rather than in a group, so that callers can catch it with a plain `except`.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            if grace_s:
                nursery.cancel_scope.relative_deadline = grace_s
            else:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error  # Inside the `except`, this would replace the error's own context by the group.


class Signal:
    """Wakes the tasks that are waiting now. It keeps no state, so wait in a loop around your own condition."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._waiting.unpark_all()

    async def wait(self) -> None:
        await self._waiting.park()
