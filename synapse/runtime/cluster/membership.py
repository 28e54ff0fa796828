"""A node's lease on its place in the cluster, and the notifications that it hears from the other nodes.

A node is a member while it has a row in the table `nodes`, and its heartbeat keeps that row from expiring. The time
from one joining to the loss of that row is a *term*, and each term has a new node id. When a node cannot renew its
lease in time, it is *fenced*: it commits nothing more, lets go of all that it had, and joins again as a new node.

The heartbeat is not one of the scheduler's jobs, because the lease must hold from before the first session is loaded
until after the last one has stopped. It only renews the lease, so it never waits for other work. All polling is done
by the jobs of the `cluster` module.
"""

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
BEATS_PER_LEASE = 10
LEASE_TIMEOUT_S = 4  # for the database's answer about the lease; a little more than a connection's timeout
CALLS = "calls"  # the topic of this node's calls; between nodes, that topic is the node's id


async def _do_nothing() -> None:
    pass


@contextmanager
def contained() -> Iterator[None]:
    """Log an error of the block and go on. Trouble with one project or session must not stop every node in turn."""
    try:
        yield
    except (Outage, Elsewhere):
        pass  # both are routine, and the store's health reports an outage
    except Exception as error:
        is_bug = not isinstance(error, ServiceError)
        log.error("the cluster's upkeep failed: %s", error, exc_info=is_bug)


class Membership:
    """Keeps this node in the cluster, and tells the rest of the daemon which topics may have changed."""

    def __init__(self, database: Postgres, store: Store, name: str, max_runs: int) -> None:
        self._database = database
        self._store = store
        self._name = name
        self._max_runs = max_runs
        self._leases = Leases(database, LEASE_S, LEASE_TIMEOUT_S)
        self._beat_s = LEASE_S / BEATS_PER_LEASE
        self._term = trio.CancelScope()  # its deadline is the end of the lease, as this node reckons it
        self._good_until = 0.0  # the same moment by `time.monotonic`, which other processes share
        self._listeners: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)

        # `attach` replaces these, once the daemon has sessions and commands.
        self._count_runs: Callable[[], int] = lambda: 0
        self._allow_commands_until: Callable[[float], None] = lambda good_until: None
        self._let_go: Callable[[], Awaitable[None]] = _do_nothing

        self.followers = Followers(database)
        self.on(MEMBERS, self.followers.look_at)

    @property
    def node_id(self) -> str:
        """The id of the present term."""
        return self._database.node_id

    def attach(
        self,
        count_runs: Callable[[], int],
        allow_commands_until: Callable[[float], None],
        let_go: Callable[[], Awaitable[None]],
    ) -> None:
        """Tie the daemon's work to the lease.

        Each heartbeat publishes `count_runs()`, and calls `allow_commands_until` with the lease's new end. After a
        fence, the node joins again only when `let_go` has returned.
        """
        self._count_runs = count_runs
        self._allow_commands_until = allow_commands_until
        self._let_go = let_go
        allow_commands_until(self._good_until)

    # Topics

    def on(self, topic: str, wake: Callable[[], None]) -> None:
        """Call `wake` whenever the topic may have changed."""
        self._listeners[topic].append(wake)

    def wake(self, topics: Iterable[str] | None = None) -> None:
        """Call the listeners of these topics, or of all."""
        if topics is None:
            topics = list(self._listeners)
        for topic in topics:
            for wake in self._listeners.get(topic, ()):
                wake()

    async def listen(self) -> None:
        """Pass on the database's notifications, until it is cancelled."""

        def pass_on(topics: list[str]) -> None:
            names = {CALLS if topic == self.node_id else topic for topic in topics}
            session_ids = [int(name) for name in names if name.isdigit()]
            self.followers.look_at(session_ids)
            self.wake(names)

        await self._database.listen(pass_on)

    # The lease

    async def is_name_taken(self) -> bool:
        """Tell whether a live node has this name. A lease that nobody renews is our own, from before a crash."""
        expiry = await self._leases.expiry(self._name)
        if not expiry:
            return False
        await trio.sleep(self._beat_s * 1.5)
        return await self._leases.expiry(self._name) > expiry

    async def join(self, replacing: str) -> None:
        """Begin a term. `replacing` is the id or the name of this node's earlier row."""
        node_id = new_id()
        asked_at = time.monotonic()
        await self._leases.join(node_id, self._name, self._max_runs, replacing)
        self._term = trio.CancelScope()
        self._database.begin_term(node_id, on_fence=self._term.cancel)
        self._extend_term(asked_at)
        log.info("joined the cluster as %s (%s)", self._name, node_id)

    async def leave(self) -> None:
        with suppress(StoreError):  # the lease then runs out by itself
            await self._leases.leave(self.node_id)

    async def stay(self) -> None:
        """Renew the lease, and join again whenever it is lost, until this is cancelled."""
        while True:
            with self._term:
                await self._heartbeat()
            self._database.fence(StoreError("this node could not renew its lease in time"))  # unless it is fenced
            log.error("fenced: %s", self._database.outage)
            self._allow_commands_until(0)
            await self._let_go()
            await self._join_again()
            self.wake()

    async def _heartbeat(self) -> None:
        """Return only when the database says that the lease is lost."""
        while True:
            await trio.sleep(RETRY_S if self._database.outage else self._beat_s)
            asked_at = time.monotonic()
            try:
                is_member = await self._leases.renew(self.node_id, self._count_runs())
            except StoreError:
                continue
            if not is_member:
                self._database.fence(StoreError("the cluster no longer counts this node as one of its own"))
                return
            self._extend_term(asked_at)
            if self._database.outage:
                self._database.end_outage()
                self.wake()  # the notifications of that time are lost

    def _extend_term(self, asked_at: float) -> None:
        """Move the term's end to one beat before the database's, so that the node stops before another takes over."""
        self._good_until = asked_at + self._beat_s * (BEATS_PER_LEASE - 1)
        self._term.deadline = trio.current_time() + self._good_until - time.monotonic()
        self._allow_commands_until(self._good_until)

    async def _join_again(self) -> None:
        while True:
            await self._store.settled()  # writes that are left from the old term must fail before the new one begins
            try:
                await self.join(replacing=self.node_id)
            except StoreError:
                await trio.sleep(self._beat_s / 2)
            else:
                return
