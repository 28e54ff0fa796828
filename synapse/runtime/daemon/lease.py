"""The lease: a lock on `daemon.lock` that lets only one daemon use a state directory."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from synapse.contract.values import new_id
from synapse.runtime.daemon.options import Refusal, StartRefused, refusing
from synapse.statedir import HOST_PREFIX, read_instance_id, try_lock, write_instance_id

ATTEMPTS = 5  # more than one, because a client that checks for a daemon holds the lock for an instant
RETRY_S = 0.02


@dataclass(frozen=True)
class Lease:
    """The capability of being the one daemon of a state directory."""

    instance_id: str


@asynccontextmanager
async def hold_lease(
    path: Path, lock: Callable[[int], bool] = try_lock, *, hosted: bool = False
) -> AsyncIterator[Lease]:
    """Hold the lock for the block, or raise `StartRefused`. `hosted` says that this daemon runs inside a command."""
    with refusing(Refusal.STATE_DIR, OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
    try:
        if not await _acquire(descriptor, lock):
            raise StartRefused(_why_refused(descriptor, hosted=hosted), f"{path} is held")
        instance_id = HOST_PREFIX + new_id() if hosted else new_id()
        write_instance_id(descriptor, instance_id)
        yield Lease(instance_id)
    finally:
        os.close(descriptor)  # The file stays: removing it would let two daemons lock two different files.


async def _acquire(descriptor: int, lock: Callable[[int], bool]) -> bool:
    for _ in range(ATTEMPTS):
        if lock(descriptor):
            return True
        await trio.sleep(RETRY_S)
    return False


def _why_refused(descriptor: int, *, hosted: bool) -> Refusal:
    """Tell a person who holds the lease. A command that wanted to host need not know: it attaches to either kind."""
    if not hosted and read_instance_id(descriptor).startswith(HOST_PREFIX):
        return Refusal.COMMAND_IS_HOSTING
    return Refusal.ALREADY_RUNNING
