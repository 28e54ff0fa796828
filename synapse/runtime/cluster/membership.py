"""A node's lease. When it cannot be renewed in time, the node lets go of all that it had and joins as a new one."""

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import trio

from synapse.contract.errors import Outage, ServiceError, StoreError
from synapse.contract.values import new_id
from synapse.runtime.placement import Elsewhere
from synapse.store.cluster.following import Followers
from synapse.store.cluster.nodes import Leases
from synapse.store.database import MEMBERS
from synapse.store.postgres.database import RETRY_S, Postgres
from synapse.store.store import Store

log = logging.getLogger(__name__)

LEASE_S = 10.0
BEATS = 10  # in a lease; the node gives it up one beat before the database would
PATIENCE_S = 4  # for an answer about the lease; a little more than a connection's timeout
BEATS_PER_REVIEW = 5  # of every topic, since a notification can be lost
CALLS = "calls"


async def _nothing() -> None:
    pass


@contextmanager
def contained() -> Iterator[None]:
    """Trouble with one project or session would otherwise stop every node in turn."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Outage | Elsewhere):
            log.error("the cluster's upkeep failed: %s", error, exc_info=not isinstance(error, ServiceError))


class Membership:
    def __init__(self, database: Postgres, store: Store, name: str, max_runs: int) -> None:
        self._database, self._store, self._name, self._max_runs = database, store, name, max_runs
        self._leases, self._beat_s = Leases(database, LEASE_S, PATIENCE_S), LEASE_S / BEATS
        self._wakers: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._term = trio.CancelScope()
        self.followers = Followers(database)
        self.good_until = 0.0  # by `time.monotonic`, which other processes share
        self.count_runs: Callable[[], int] = lambda: 0
        self.on_renewal: Callable[[float], None] = lambda good_until: None
        self.let_go: Callable[[], Awaitable[None]] = _nothing
        self.on(MEMBERS, self.followers.look_at)

    @property
    def node_id(self) -> str:
        return self._database.node_id

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        self._wakers[topic].append(wake)

    def wake(self, topics: Iterable[str] | None = None) -> None:
        for topic in list(self._wakers) if topics is None else topics:
            for wake in self._wakers.get(topic, ()):
                wake()

    async def each_time(self, topics: Iterable[str], work: Callable[[], Awaitable[object]]) -> None:
        """Now, and whenever one of the topics comes up. What fails is left to the next time."""
        due = trio.Event()
        for topic in topics:
            self.on(topic, lambda: due.set())
        while True:
            with contained():
                await work()
            await due.wait()
            due = trio.Event()

    async def is_name_taken(self) -> bool:
        """By a node that still beats, rather than by this one before it crashed."""
        if before := await self._leases.expiry(self._name):
            await trio.sleep(self._beat_s * 1.5)
            return await self._leases.expiry(self._name) > before
        return False

    async def join(self, replacing: str) -> None:
        node_id, asked_at = new_id(), time.monotonic()
        await self._leases.join(node_id, self._name, self._max_runs, replacing)
        self._term = trio.CancelScope()
        self._database.on_fence = self._term.cancel
        self._database.begin_term(node_id)
        self._extend(asked_at)
        log.info("joined the cluster as %s (%s)", self._name, node_id)

    async def leave(self) -> None:
        with suppress(StoreError):  # then its lease runs out
            await self._leases.leave(self.node_id)

    async def listen(self) -> None:
        def hear(topics: list[str]) -> None:
            names = {CALLS if each == self.node_id else each for each in topics}
            self.followers.look_at(int(each) for each in names if each.isdigit())
            self.wake(names)

        await self._database.listen(hear)

    async def stay(self) -> None:
        while True:
            with self._term:
                await self._beat()
            self._database.fence(StoreError("this node could not renew its lease in time"))
            log.error("fenced: %s", self._database.outage)
            self.on_renewal(0)
            await self.let_go()
            while True:
                await self._store.settled()  # what is left of the old term fails
                with suppress(StoreError):
                    await self.join(replacing=self.node_id)
                    break
                await trio.sleep(self._beat_s / 2)
            self.wake()

    async def _beat(self) -> None:
        for number in itertools.count(1):
            await trio.sleep(RETRY_S if self._database.outage else self._beat_s)
            asked_at = time.monotonic()
            with suppress(StoreError):
                if not await self._leases.renew(self.node_id, self.count_runs()):
                    self._database.fence(StoreError("the cluster no longer counts this node as one of its own"))
                    return
                self._extend(asked_at)
                self._database.note_answer()
                self.wake([MEMBERS] if number % BEATS_PER_REVIEW else None)

    def _extend(self, asked_at: float) -> None:
        self.good_until = asked_at + self._beat_s * (BEATS - 1)
        self._term.deadline = trio.current_time() + self.good_until - time.monotonic()
        self.on_renewal(self.good_until)
