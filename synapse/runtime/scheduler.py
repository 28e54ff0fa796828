"""The one scheduler. Modules declare their periodic work as jobs, and it owns their start, stop and clean-up.

Each job has a task of its own, so a slow job delays no other, and no job overlaps itself.
"""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import trio

from synapse.contract.errors import Outage, ServiceError
from synapse.runtime.composition import Registered
from synapse.runtime.placement import Elsewhere, Placement
from synapse.tasks import open_background

log = logging.getLogger(__name__)

RETRY_S = 10  # the pause after a job has failed


async def _never(capability: object) -> None:
    await trio.sleep_forever()


@dataclass(frozen=True)
class SchedulerJob:
    """Work that the scheduler repeats. The earliest of `every_s`, `wait` and `topics` starts the next round."""

    name: str
    uses: tuple[type, ...]  # `run` is given these capabilities, and `wait` the first of them
    run: Callable[..., Awaitable[object]]
    every_s: float = math.inf  # counted from the end of a round
    first_after_s: float = 5  # short, because a command that hosts the daemon rarely lasts a minute
    wait: Callable[[Any], Awaitable[object]] = _never  # returns when the job is due
    topics: tuple[str, ...] = ()  # in a cluster, the job is due whenever one of these may have changed
    in_hosts: bool = True  # whether it also runs in a daemon that a command hosts
    only_in_cluster: bool = False


class _JobRunner:
    """Repeats one job until it is cancelled."""

    def __init__(self, registered: Registered[SchedulerJob]) -> None:
        self._job = registered.declaration
        self._capabilities = [registered.get(each) for each in self._job.uses]
        self._pause = trio.CancelScope()

    def wake(self) -> None:
        """Make the job due. If it is running now, it runs once more afterwards."""
        self._pause.cancel()

    async def repeat(self) -> None:
        await trio.sleep(self._job.first_after_s)
        while True:
            try:
                self._pause = trio.CancelScope()  # made before the round, so that no `wake` during it is lost
                await self._job.run(*self._capabilities)
                with self._pause, trio.move_on_after(self._job.every_s):
                    await self._job.wait(self._capabilities[0])
            except Exception as error:  # one job's trouble never stops the daemon
                self._log_failure(error)
                self._pause = trio.CancelScope()
                with self._pause:
                    await trio.sleep(RETRY_S)

    def _log_failure(self, error: Exception) -> None:
        if isinstance(error, Outage | Elsewhere):
            return  # both are routine in a cluster, and the store's health reports an outage
        is_bug = not isinstance(error, ServiceError)
        log.error("the job %s failed: %s", self._job.name, error, exc_info=is_bug)


@asynccontextmanager
async def run_jobs(
    jobs: Sequence[Registered[SchedulerJob]], placement: Placement, *, is_hosted: bool
) -> AsyncIterator[None]:
    """Run the jobs that apply to this kind of daemon, until the block ends."""
    async with open_background() as nursery:
        for registered in jobs:
            job = registered.declaration
            if is_hosted and not job.in_hosts:
                continue
            if job.only_in_cluster and not placement.is_shared:
                continue
            runner = _JobRunner(registered)
            for topic in job.topics:
                placement.on(topic, runner.wake)
            nursery.start_soon(runner.repeat, name=job.name)
        yield
