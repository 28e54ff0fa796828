"""The one scheduler. Modules declare their jobs, and it owns their start, stop and clean-up."""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import trio

from synapse.contract.errors import ServiceError
from synapse.runtime.composition import Registered
from synapse.tasks import open_background

log = logging.getLogger(__name__)

RETRY_S = 10


async def _never(capability: object) -> None:
    await trio.sleep_forever()


@dataclass(frozen=True)
class SchedulerJob:
    name: str
    uses: tuple[type, ...]  # the capabilities that `run` is given; `wait` gets the first
    run: Callable[..., Awaitable[object]]
    every_s: float = math.inf
    first_after_s: float = 5  # a command that hosts the daemon rarely lasts a minute
    wait: Callable[[Any], Awaitable[object]] = _never  # returns if it is due sooner
    in_hosts: bool = True


@asynccontextmanager
async def run_jobs(jobs: Sequence[Registered[SchedulerJob]]) -> AsyncIterator[None]:
    async def repeat(job: SchedulerJob, capabilities: list[object]) -> None:
        await trio.sleep(job.first_after_s)
        while True:
            try:
                await job.run(*capabilities)
                with trio.move_on_after(job.every_s):
                    await job.wait(capabilities[0])
            except Exception as error:  # one job's trouble never stops the daemon
                log.error("the job %s failed: %s", job.name, error, exc_info=not isinstance(error, ServiceError))
                await trio.sleep(RETRY_S)

    async with open_background() as nursery:
        for each in jobs:
            job = each.declaration
            nursery.start_soon(repeat, job, list(map(each.get, job.uses)), name=job.name)
        yield
