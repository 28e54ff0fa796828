"""Starts resources in order and stops them in reverse, whatever fails, hangs or is cancelled.

Nested `async with` blocks would give the same order, but cancelling a scope around them would cancel every nested
nursery at once. So each resource is entered by a *holder*, a task of its own that is shielded for its whole life. One
*owner* task starts the holders one by one, and later releases them one by one. Callers of `start` and `shutdown` only
set and await events, which is why cancelling a caller cannot disturb the order.

All resources share one deadline for stopping. Each has a part of it by its weight, plus the time that those before it
did not need. A resource that is slow to stop is first cancelled. If it ignores that too, it is *abandoned*: the owner
goes on to the next one without it.
"""

import logging
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Literal

import trio

from synapse.contract.errors import SynapseError
from synapse.contract.values import now_us
from synapse.tasks import open_background

log = logging.getLogger(__name__)

START_TIMEOUT_S = 120  # for each resource; a migration may take a while
SHUTDOWN_DEADLINE_S = 10.0
CANCEL_AT = 0.8  # the fraction of a resource's time to stop after which it is cancelled

Phase = Literal["new", "starting", "running", "stopping", "stopped"]
Cleanup = Literal["clean", "failed", "cancelled", "abandoned"]
OnError = Callable[[BaseException], None]


class LifecycleError(SynapseError):
    """A resource took too long to start or stop, or a stopped daemon was asked to start."""


class Holder:
    """Holds one resource open in a task of its own, and keeps the record of its life."""

    def __init__(self, name: str, resource: Callable[[], AbstractAsyncContextManager[object]], weight: float = 1):
        self.name = name
        self.weight = weight
        self.state: Phase = "new"
        self.started_us: int | None = None
        self.stopped_us: int | None = None
        self.stop_timeout_s = 0.0
        self.error: BaseException | None = None  # its first
        self.cleanup: Cleanup | None = None
        self._open_resource = resource
        self._scope = trio.CancelScope(shield=True)
        self._opened_or_failed = trio.Event()
        self._released = trio.Event()
        self._closed = trio.Event()

    async def start(self, nursery: trio.Nursery, on_error: OnError) -> None:
        """Return once the resource is open or has failed. `on_error` hears of each failure, now or later."""
        self.state = "starting"
        nursery.start_soon(self._hold, on_error, name=f"holder of {self.name}")
        with trio.move_on_after(START_TIMEOUT_S):
            await self._opened_or_failed.wait()
        if not self._opened_or_failed.is_set():
            self._fail(LifecycleError(f"{self.name} did not start within {START_TIMEOUT_S} s"), on_error)
            self._scope.cancel()

    async def stop(self, timeout_s: float, on_error: OnError) -> None:
        """Return once the resource is closed, or else after `timeout_s`."""
        self._released.set()
        self._scope.relative_deadline = timeout_s * CANCEL_AT
        with trio.move_on_after(timeout_s):
            await self._closed.wait()
        self.cleanup = self._how_it_closed()
        if self.cleanup in ("cancelled", "abandoned"):
            self._fail(LifecycleError(f"{self.name} did not stop within {timeout_s:.1f} s"), on_error)
        log.info("%s stopped: %s", self.name, self.cleanup)

    def _how_it_closed(self) -> Cleanup:
        if not self._closed.is_set():
            return "abandoned"
        if self._scope.cancelled_caught:
            return "cancelled"
        if self.error:
            return "failed"
        return "clean"

    async def _hold(self, on_error: OnError) -> None:
        try:
            with self._scope:
                async with self._open_resource():
                    self.state = "running"
                    self.started_us = now_us()
                    log.info("%s started, with %.1f s to stop", self.name, self.stop_timeout_s)
                    self._opened_or_failed.set()
                    await self._released.wait()
                    self.state = "stopping"
        except BaseException as raised:
            for error in _ungrouped(raised):
                self._fail(error, on_error)
        finally:
            self.state = "stopped"
            self.stopped_us = now_us()
            self._opened_or_failed.set()
            self._closed.set()

    def _fail(self, error: BaseException, on_error: OnError) -> None:
        log.error("%s failed", self.name, exc_info=error)
        if self.error is None:
            self.error = error
        on_error(error)


def _ungrouped(error: BaseException) -> list[BaseException]:
    """Give each error inside a group, however deeply it is nested, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [inner for member in error.exceptions for inner in _ungrouped(member)]
    return [error]


class Lifecycle:
    """The life of a list of resources: new, starting, running, stopping, stopped. It never starts a second time.

    Any resource's failure stops them all. `errors` holds every failure, and every caller is given the first.
    """

    def __init__(self, nursery: trio.Nursery, holders: Sequence[Holder], announce: Callable[[], None]) -> None:
        self.holders = holders
        self.state: Phase = "new"
        self.errors: list[BaseException] = []
        self._nursery = nursery
        self._announce = announce
        self._start_error: BaseException | None = None
        self._start_ended = trio.Event()
        self._stop_requested = trio.Event()
        self._stopped = trio.Event()
        total_weight = math.fsum(holder.weight for holder in holders)
        for holder in holders:
            holder.stop_timeout_s = SHUTDOWN_DEADLINE_S * holder.weight / total_weight

    @property
    def has_abandoned(self) -> bool:
        """Whether the shutdown left behind a resource that would not stop."""
        return any(holder.cleanup == "abandoned" for holder in self.holders)

    async def start(self) -> None:
        """Start every resource, or join the start that is under way. A failed start closes all before it raises."""
        if self.state == "new":
            self.state = "starting"
            self._nursery.start_soon(self._own, name="owner of the daemon's resources")
        elif self._start_ended.is_set() and self.state != "running":
            raise self._start_error or LifecycleError("a stopped daemon never starts again")
        await self._start_ended.wait()
        if self._start_error:
            raise self._start_error

    def request_stop(self) -> None:
        """Ask for the shutdown. A start that is under way finishes first."""
        self._stop_requested.set()
        if self.state == "new":
            self._mark_stopped()

    async def wait_stopped(self) -> None:
        await self._stopped.wait()
        if self.errors:
            raise self.errors[0]

    async def shutdown(self) -> None:
        self.request_stop()
        await self.wait_stopped()

    async def _own(self) -> None:
        with trio.CancelScope(shield=True):
            await self._start_all()
            if self.errors:
                self._start_error = self.errors[0]
            else:
                self.state = "running"
                self._start_ended.set()
                await self._stop_requested.wait()
            self.state = "stopping"
            await self._stop_all()
            self._mark_stopped()

    async def _start_all(self) -> None:
        for holder in self.holders:
            await holder.start(self._nursery, self._on_error)
            if self.errors:
                return
        try:
            self._announce()
        except Exception as error:
            log.error("the start could not be announced", exc_info=error)
            self._on_error(error)

    async def _stop_all(self) -> None:
        deadline = trio.current_time()
        for holder in reversed(self.holders):
            if holder.state != "new":
                deadline += holder.stop_timeout_s
                time_left = max(deadline - trio.current_time(), 0)
                await holder.stop(time_left, self._on_error)

    def _on_error(self, error: BaseException) -> None:
        self.errors.append(error)
        self._stop_requested.set()

    def _mark_stopped(self) -> None:
        self.state = "stopped"
        self._start_ended.set()
        self._stopped.set()


@asynccontextmanager
async def open_lifecycle(
    holders: Sequence[Holder], announce: Callable[[], None] = lambda: None
) -> AsyncIterator[Lifecycle]:
    """Give a lifecycle that has not started. However the block is left, all that was started stops before it ends.

    `announce` is the last step of a start. If it raises, the whole start is rolled back.
    """
    async with open_background() as nursery:
        lifecycle = Lifecycle(nursery, holders, announce)
        try:
            yield lifecycle
        finally:
            lifecycle.request_stop()
