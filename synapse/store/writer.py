"""The one writer. It commits whatever is waiting as a group, and only then tells anyone.

Queueing a write never yields. So all that a task queues between two awaits commits together or not at all.
"""

import logging
from dataclasses import dataclass, field
from typing import Protocol

import trio

from synapse.contract.errors import StoreError
from synapse.store.database import Database, Statement, Topic
from synapse.tasks import Signal

log = logging.getLogger(__name__)


class Source(Protocol):
    """Writes that keep growing until the writer is ready for them."""

    def take_writes(self) -> list[Statement]: ...

    def settle(self, error: StoreError | None) -> None: ...


@dataclass
class _Group:
    writes: list[Statement | Source] = field(default_factory=list)
    topics: set[Topic] = field(default_factory=set)
    durable: bool = False
    reclaims: bool = False
    done: trio.Event = field(default_factory=trio.Event)
    error: StoreError | None = None

    def finish(self, error: StoreError | None) -> None:
        self.error = error
        for write in self.writes:
            if not isinstance(write, tuple):
                write.settle(error)
        self.done.set()


class StoreWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next = _Group()
        self._committing: _Group | None = None
        self._work = Signal()
        self.last_error: StoreError | None = None

    def queue(self, write: Statement | Source) -> None:
        self._next.writes.append(write)
        self._next.durable |= isinstance(write, tuple)
        self._work.notify()

    def wake(self, topic: Topic) -> None:
        """Tell every node, with the commit of what is queued now."""
        self._next.topics.add(topic)

    def require_fsync(self) -> None:
        self._next.durable = True

    def reclaim_space(self) -> None:
        """After what is queued now, give freed pages back and leave no copy of them in the write-ahead log."""
        self._next.reclaims = True

    async def settled(self) -> StoreError | None:
        """Wait until all that is queued now has been tried, and tell how the last of it went."""
        group = self._next if self._next.writes else self._committing
        if group is None:
            return None
        await group.done.wait()
        return group.error

    async def run(self) -> None:
        while True:
            while not self._next.writes:
                await self._work.wait()
            group = self._committing = self._take_next()
            statements: list[Statement] = []
            for write in group.writes:
                statements += [write] if isinstance(write, tuple) else write.take_writes()
            failure = None
            try:
                await self._database.commit(statements, group.topics, durable=group.durable)
                # An audit record may fit where a session's events did not, so it proves nothing.
                if group.reclaims or not all(isinstance(write, tuple) for write in group.writes):
                    self.last_error = None
                if group.reclaims:
                    await self._database.reclaim_space()
            except StoreError as error:
                log.error("a commit failed: %s", error)
                self.last_error = failure = error
            self._committing = None
            group.finish(failure)
            if failure:
                self._take_next().finish(failure)  # it was decided on facts that were never stored

    def _take_next(self) -> _Group:
        group, self._next = self._next, _Group()
        return group
