"""Starting resources in order and stopping them in reverse, whatever fails, hangs or is cancelled.

Cancelling an outer scope would cancel every nested nursery at once. So each resource is entered by a holder
task of its own, shielded for its whole life, and one owner task releases the holders one by one.
`start` and `shutdown` only set and await events, which is why no caller can disturb the order.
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
CANCEL_AT = 0.8  # of a resource's share: then it is cancelled, and at the end of its share abandoned

State = Literal["new", "starting", "running", "stopping", "stopped"]


class LifecycleError(SynapseError):
    pass


class Holder:
    """Owns one resource, and keeps the record of its life."""

    def __init__(self, name: str, resource: Callable[[], AbstractAsyncContextManager[object]], weight: float = 1):
        self.name, self.weight, self._resource = name, weight, resource
        self.state: State = "new"
        self.started_us: int | None = None
        self.stopped_us: int | None = None
        self.stop_timeout_s = 0.0
        self.error: BaseException | None = None
        self.cleanup: Literal["clean", "failed", "cancelled", "abandoned"] | None = None
        self._scope = trio.CancelScope(shield=True)
        self._settled, self._release, self._closed = trio.Event(), trio.Event(), trio.Event()

    async def start(self, nursery: trio.Nursery, on_error: Callable[[BaseException], None]) -> None:
        self.state = "starting"
        nursery.start_soon(self._hold, on_error, name=f"holder of {self.name}")
        with trio.move_on_after(START_TIMEOUT_S):
            await self._settled.wait()
        if not self._settled.is_set():
            self._fail(LifecycleError(f"{self.name} did not start within {START_TIMEOUT_S} s"), on_error)
            self._scope.cancel()

    async def stop(self, share: float, on_error: Callable[[BaseException], None]) -> None:
        self._release.set()
        self._scope.relative_deadline = share * CANCEL_AT
        with trio.move_on_after(share):
            await self._closed.wait()
        if self._scope.cancelled_caught or not self._closed.is_set():
            self._fail(LifecycleError(f"{self.name} did not stop within {share:.1f} s"), on_error)
            self.cleanup = "cancelled" if self._closed.is_set() else "abandoned"
        else:
            self.cleanup = "failed" if self.error else "clean"
        log.info("%s stopped: %s", self.name, self.cleanup)

    async def _hold(self, on_error: Callable[[BaseException], None]) -> None:
        try:
            with self._scope:
                async with self._resource():
                    self.state, self.started_us = "running", now_us()
                    log.info("%s started, with %.1f s to stop", self.name, self.stop_timeout_s)
                    self._settled.set()
                    await self._release.wait()
                    self.state = "stopping"
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self._fail(error, on_error)
        finally:
            self.state, self.stopped_us = "stopped", now_us()
            self._settled.set()
            self._closed.set()

    def _fail(self, error: BaseException, on_error: Callable[[BaseException], None]) -> None:
        log.error("%s failed", self.name, exc_info=error)
        self.error = self.error or error
        on_error(error)


class Lifecycle:
    """One-shot: new, starting, running, stopping, stopped."""

    def __init__(self, nursery: trio.Nursery, holders: Sequence[Holder], announce: Callable[[], None]) -> None:
        self._nursery, self._announce = nursery, announce
        self.holders = holders
        self.state: State = "new"
        self.errors: list[BaseException] = []
        self._start_error: BaseException | None = None
        self._started, self._stop, self._stopped = trio.Event(), trio.Event(), trio.Event()
        for holder in holders:
            holder.stop_timeout_s = SHUTDOWN_DEADLINE_S * holder.weight / math.fsum(each.weight for each in holders)

    async def start(self) -> None:
        if self.state == "new":
            self.state = "starting"
            self._nursery.start_soon(self._own, name="owner of the daemon's resources")
        elif self._started.is_set() and self.state != "running":
            raise self._start_error or LifecycleError("a stopped daemon never starts again")
        await self._started.wait()
        if self._start_error:
            raise self._start_error

    def request_stop(self) -> None:
        self._stop.set()
        if self.state == "new":
            self._converged()

    async def wait_stopped(self) -> None:
        await self._stopped.wait()
        if self.errors:
            raise self.errors[0]

    async def shutdown(self) -> None:
        self.request_stop()
        await self.wait_stopped()

    async def _own(self) -> None:
        with trio.CancelScope(shield=True):
            await self._boot()
            if self.errors:
                self._start_error = self.errors[0]
            else:
                self.state = "running"
                self._started.set()
                await self._stop.wait()
            self.state = "stopping"
            deadline = trio.current_time()
            for holder in reversed(self.holders):
                if holder.state != "new":
                    deadline += holder.stop_timeout_s  # with what the ones before it did not need
                    await holder.stop(max(deadline - trio.current_time(), 0), self._record)
            self._converged()

    async def _boot(self) -> None:
        for holder in self.holders:
            await holder.start(self._nursery, self._record)
            if self.errors:
                return
        try:
            self._announce()
        except Exception as error:
            log.error("the start could not be announced", exc_info=error)
            self._record(error)

    def _record(self, error: BaseException) -> None:
        self.errors.append(error)
        self._stop.set()

    def _converged(self) -> None:
        self.state = "stopped"
        self._started.set()
        self._stopped.set()


@asynccontextmanager
async def open_lifecycle(
    holders: Sequence[Holder], announce: Callable[[], None] = lambda: None
) -> AsyncIterator[Lifecycle]:
    """However the block is left, all that was started has stopped before it ends."""
    async with open_background() as nursery:
        lifecycle = Lifecycle(nursery, holders, announce)
        try:
            yield lifecycle
        finally:
            lifecycle.request_stop()
