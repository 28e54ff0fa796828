"""The one writer. It commits whatever is waiting as one group, and only then tells anyone.

Queueing a write never yields. So all that a task queues between two awaits commits together or not at all. While one
group commits, the next one fills, so load makes commits larger rather than more frequent.
"""

import logging
from dataclasses import dataclass, field
from typing import Protocol

import trio

from synapse.contract.errors import StoreError
from synapse.store.database import Database, Statement, Topic
from synapse.tasks import Signal

log = logging.getLogger(__name__)


class WriteSource(Protocol):
    """Writes that keep growing until the writer is ready for them. A session's log is one."""

    def take_writes(self) -> list[Statement]:
        """Hand over all that has gathered. The commit is about to begin."""

    def settle(self, error: StoreError | None) -> None:
        """Learn how the group's commit ended. A group that fails without being tried calls only this."""


@dataclass
class _Group:
    """The writes of one commit, in the order in which they were queued."""

    writes: list[Statement | WriteSource] = field(default_factory=list)
    sources: list[WriteSource] = field(default_factory=list)  # those of `writes` that are not plain statements
    topics: set[Topic] = field(default_factory=set)
    is_durable: bool = False
    reclaims_space: bool = False
    done: trio.Event = field(default_factory=trio.Event)
    error: StoreError | None = None

    def take_statements(self) -> list[Statement]:
        statements: list[Statement] = []
        for write in self.writes:
            if isinstance(write, tuple):
                statements.append(write)
            else:
                statements += write.take_writes()
        return statements

    def finish(self, error: StoreError | None) -> None:
        self.error = error
        for source in self.sources:
            source.settle(error)
        self.done.set()


class StoreWriter:
    """The queue of writes, and the task that commits them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next = _Group()
        self._committing: _Group | None = None
        self._queued = Signal()
        self.last_error: StoreError | None = None  # of a failed commit, until a later one shows that all is well

    def queue(self, write: Statement | WriteSource) -> None:
        """Add to the next group. A plain statement makes it durable; a source calls `require_fsync` if it needs to."""
        self._next.writes.append(write)
        if isinstance(write, tuple):
            self._next.is_durable = True
        else:
            self._next.sources.append(write)
        self._queued.notify()

    def wake(self, topic: Topic) -> None:
        """Tell every node that the topic has changed, with the commit of what is queued now."""
        self._next.topics.add(topic)

    def require_fsync(self) -> None:
        """Make what is queued now survive a power cut."""
        self._next.is_durable = True

    def reclaim_space(self) -> None:
        """After what is queued now, give freed pages back, and leave no copy of them in the write-ahead log."""
        self._next.reclaims_space = True

    async def settled(self) -> StoreError | None:
        """Wait until all that is queued now has been tried. Give the error of the last group, if that failed."""
        group = self._next if self._next.writes else self._committing
        if group is None:
            return None
        await group.done.wait()
        return group.error

    async def run(self) -> None:
        """Commit one group after another, until this is cancelled."""
        while True:
            while not self._next.writes:
                await self._queued.wait()
            group = self._take_next()
            self._committing = group
            error = await self._commit(group)
            self._committing = None
            group.finish(error)
            if error:  # what was queued meanwhile rests on facts that were never stored, so it fails too
                self._take_next().finish(error)

    def _take_next(self) -> _Group:
        group = self._next
        self._next = _Group()
        return group

    async def _commit(self, group: _Group) -> StoreError | None:
        statements = group.take_statements()
        try:
            await self._database.commit(statements, group.topics, durable=group.is_durable)
            # Only a session's events or the store's probe, which reclaims space, show that a failure is over.
            # A small write, such as an audit record, may fit on a disk where events did not.
            if group.sources or group.reclaims_space:
                self.last_error = None
            if group.reclaims_space:
                await self._database.reclaim_space()
        except StoreError as error:
            log.error("a commit failed: %s", error)
            self.last_error = error
            return error
        return None
