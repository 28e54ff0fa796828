"""The durable dispatcher, which hands stored events to the consumers that modules declare.

An event of a kind that some consumer names is *announced*: the commit that stores it also gives it a position in one
order across all sessions. A consumer has *lanes*, such as one for each webhook. Each lane has a worker and a stored
cursor over those positions, so it gets every announcement at least once and in order, and holds up no other lane.

In a cluster, only the node that leads has workers.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import trio

from synapse.contract.errors import SettingsError, StoreError, SynapseError
from synapse.contract.health import Health
from synapse.contract.values import clip, now_us
from synapse.contract.wire.unattended import Delivery
from synapse.runtime.composition import Registered
from synapse.runtime.placement import Placement
from synapse.store.log import ANNOUNCED
from synapse.store.tables.announcements import Announcement, Announcements
from synapse.tasks import Signal, open_background

log = logging.getLogger(__name__)

RETRY_DELAYS_S = (2, 10, 60, 300, 1800, 3600)  # the last one repeats
GIVE_UP_AFTER_S = 24 * 3600  # counted from the event
DRAIN_S = 0.7  # at shutdown; what is left then goes out after the next start
MAX_RESULT_CHARACTERS = 300

_LaneKey = tuple[str, str]  # the names of a consumer and of one of its lanes


@dataclass(frozen=True)
class Consumer:
    """All that the dispatcher needs to know about a consumer. The dispatcher owns its workers, cursors and retries."""

    name: str
    kinds: frozenset[str]  # of the events that it wants
    uses: type  # the capability that `lanes` and `handle` are given, from the module that registers the consumer
    lanes: Callable[[Any], Collection[str]]  # gives their present names, or raises SettingsError
    handle: Callable[[Any, str, Announcement], Awaitable[str]]  # gives a short result, or raises SynapseError
    lane_label: str = ""  # what the health report calls a lane; by default, the consumer's name


class _Wakeup:
    """Tells one task that there may be more work, and knows whether that task has finished all of it."""

    def __init__(self, became_idle: Signal) -> None:
        self._became_idle = became_idle
        self._pending = trio.Event()
        self._is_waiting = False

    @property
    def is_idle(self) -> bool:
        return self._is_waiting and not self._pending.is_set()

    def set(self) -> None:
        self._pending.set()

    async def wait(self) -> None:
        self._is_waiting = True
        self._became_idle.notify()
        await self._pending.wait()
        self._is_waiting = False
        self._pending = trio.Event()


class _Lane:
    """The state of one lane's worker."""

    def __init__(self, consumer: Consumer, name: str, wakeup: _Wakeup) -> None:
        self.consumer = consumer
        self.name = name
        self.wakeup = wakeup
        self.scope = trio.CancelScope()
        self.waits_to_retry = False

    @property
    def is_idle(self) -> bool:
        return self.waits_to_retry or self.wakeup.is_idle


class Dispatcher:
    """Runs a worker for each lane of each consumer, and records every attempt at a delivery."""

    def __init__(
        self, announcements: Announcements, consumers: Sequence[Registered[Consumer]], placement: Placement
    ) -> None:
        self._announcements = announcements
        self._placement = placement
        self._consumers = {each.declaration.name: each.declaration for each in consumers}
        self._capabilities = {each.declaration.name: each.get(each.declaration.uses) for each in consumers}
        self._failures: dict[_LaneKey, str] = {}  # the result of each lane's latest attempt, if that failed
        self._attempted = Signal()
        self._became_idle = Signal()
        # The rest is in use only while this node leads.
        self._lanes: dict[_LaneKey, _Lane] = {}
        self._review: _Wakeup | None = None
        self._reviewed_position = 0  # the latest at the last review, which is where a new lane starts

    def health(self) -> Iterator[Health]:
        """Report each lane. It is degraded while its latest attempt has failed."""
        for consumer in self._consumers.values():
            for lane_name in self._wanted_lanes(consumer) or ():
                capability = f"{consumer.lane_label or consumer.name} {lane_name}"
                failure = self._failures.get((consumer.name, lane_name))
                if failure is None:
                    yield Health(capability, "ready", "set up")
                else:
                    yield Health(capability, "degraded", failure)

    async def attempt(self, consumer_name: str, lane: str, item: Announcement, *, if_it_fails: str) -> Delivery:
        """Try one delivery now, and record it as "delivered" or with the status `if_it_fails`."""
        consumer = self._consumers[consumer_name]
        try:
            result = await consumer.handle(self._capabilities[consumer_name], lane, item)
        except Exception as error:  # even a bug: its event is stored, so it would stop every later daemon too
            result = _describe_failure(consumer, error)
            status = if_it_fails
            self._failures[consumer_name, lane] = result
        else:
            status = "delivered"
            self._failures.pop((consumer_name, lane), None)

        self._announcements.note_attempt(consumer_name, lane, item.position, status, result)
        delivery = await self._announcements.delivery(consumer_name, lane, item.position)
        self._attempted.notify()
        if delivery is None:
            raise StoreError("a delivery could not be recorded")
        return delivery

    async def drain(self) -> None:
        """Wait until each lane has handled all that was announced so far, or is waiting to try again."""
        await self._announcements.settled()
        await trio.lowlevel.checkpoint()  # lets `_listen` notice what has just been stored
        while not self._is_idle():
            await self._became_idle.wait()

    def _is_idle(self) -> bool:
        if self._review and not self._review.is_idle:
            return False
        return all(lane.is_idle for lane in self._lanes.values())

    def _wanted_lanes(self, consumer: Consumer) -> Collection[str] | None:
        """Give None while the consumer cannot tell, because its settings are broken."""
        try:
            return consumer.lanes(self._capabilities[consumer.name])
        except SettingsError:
            return None

    # Leading and following

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Have workers whenever this node leads. It has started once it would miss no announcement."""
        news = self._announcements.news
        self._placement.on(ANNOUNCED, news.notify)  # this also fires when the lead moves
        if not self._placement.leads:
            self._create_cursors()
        while True:
            try:
                async with self._workers_if_leading() as leads:
                    task_status.started()
                    task_status = trio.TASK_STATUS_IGNORED
                    while self._placement.leads == leads:
                        await news.wait()
                        if not self._placement.leads:  # only the store knows how the leader's attempts went
                            self._failures = await self._announcements.failures()
            except StoreError:
                await trio.sleep(RETRY_DELAYS_S[0])

    def _create_cursors(self) -> None:
        """Give each new lane its cursor now, so that it misses nothing that is announced before some node leads."""
        for consumer in self._consumers.values():
            for lane_name in self._wanted_lanes(consumer) or ():
                self._announcements.begin(consumer.name, lane_name)

    @asynccontextmanager
    async def _workers_if_leading(self) -> AsyncIterator[bool]:
        leads = self._placement.leads
        try:
            async with open_background() as nursery:
                if leads:
                    self._reviewed_position = await self._announcements.latest()
                    await self._review_lanes(nursery)
                    self._review = _Wakeup(self._became_idle)
                    nursery.start_soon(self._listen, self._review)
                    nursery.start_soon(self._keep_reviewing, self._review, nursery)
                yield leads
        finally:
            self._lanes = {}
            self._review = None
            self._failures = {}
            self._became_idle.notify()

    # Keeping a worker for each lane

    async def _listen(self, review: _Wakeup) -> None:
        """Ask for a review at each announcement. This task does nothing else, so that it misses no signal."""
        while True:
            await self._announcements.news.wait()
            review.set()

    async def _keep_reviewing(self, review: _Wakeup, nursery: trio.Nursery) -> None:
        while True:
            await review.wait()
            with suppress(StoreError):
                await self._review_lanes(nursery)

    async def _review_lanes(self, nursery: trio.Nursery) -> None:
        """Make the workers match the lanes that the consumers have now, and wake them all."""
        for consumer in self._consumers.values():
            wanted = self._wanted_lanes(consumer)
            if wanted is not None:  # while the settings are broken, the lanes stay as they are
                await self._match_lanes(consumer, set(wanted), nursery)
        self._reviewed_position = await self._announcements.latest()
        for lane in self._lanes.values():
            lane.wakeup.set()

    async def _match_lanes(self, consumer: Consumer, wanted: set[str], nursery: trio.Nursery) -> None:
        running = {lane.name for lane in self._lanes.values() if lane.consumer is consumer}
        if wanted == running:
            return
        cursors = await self._announcements.cursors(consumer.name)

        for name in running - wanted:  # its cursor stays, in case the lane comes back
            self._lanes.pop((consumer.name, name)).scope.cancel()
            self._failures.pop((consumer.name, name), None)

        for name in wanted - running:
            if name not in cursors:
                cursors[name] = self._reviewed_position
                self._announcements.move(consumer.name, name, cursors[name])
            lane = _Lane(consumer, name, _Wakeup(self._became_idle))
            self._lanes[consumer.name, name] = lane
            nursery.start_soon(self._work, lane, cursors[name])

    # One lane's worker

    async def _work(self, lane: _Lane, position: int) -> None:
        with lane.scope:
            while True:
                try:
                    while item := await self._announcements.after(position):
                        if item.kind in lane.consumer.kinds:
                            await self._deliver(lane, item)
                        position = item.position
                        self._announcements.move(lane.consumer.name, lane.name, position)
                except StoreError:
                    await trio.sleep(RETRY_DELAYS_S[0])
                else:
                    await lane.wakeup.wait()

    async def _deliver(self, lane: _Lane, item: Announcement) -> None:
        """Return once the item is delivered or abandoned. Attempts are stored, so a restart keeps their pace."""
        while True:
            earlier = await self._announcements.delivery(lane.consumer.name, lane.name, item.position)
            if earlier and earlier.status != "retrying":
                return
            if earlier and not await self._wait_to_retry(lane, earlier):
                continue
            is_too_old = now_us() - item.created_us > GIVE_UP_AFTER_S * 10**6
            if_it_fails = "abandoned" if is_too_old else "retrying"
            await self.attempt(lane.consumer.name, lane.name, item, if_it_fails=if_it_fails)

    async def _wait_to_retry(self, lane: _Lane, earlier: Delivery) -> bool:
        """Give True when the retry is due. Give False sooner after any attempt, as someone may have resent the item."""
        delay_s = RETRY_DELAYS_S[min(earlier.attempts, len(RETRY_DELAYS_S)) - 1]
        elapsed_s = max(now_us() / 1e6 - earlier.at_ms / 1000, 0)  # the wall clock may have been set back
        if elapsed_s >= delay_s:
            return True
        lane.waits_to_retry = True
        self._became_idle.notify()
        with trio.move_on_after(delay_s - elapsed_s) as timer:
            await self._attempted.wait()
        lane.waits_to_retry = False
        return timer.cancelled_caught


def _describe_failure(consumer: Consumer, error: Exception) -> str:
    """Give the text that is stored and shown. A bug's own text could be private, so it goes only to the log."""
    if isinstance(error, SynapseError):
        return clip(str(error), MAX_RESULT_CHARACTERS)
    log.error("the consumer %s broke", consumer.name, exc_info=error)
    return f"internal error ({type(error).__name__}); see daemon.log"


@asynccontextmanager
async def open_dispatcher(
    announcements: Announcements, consumers: Sequence[Registered[Consumer]], placement: Placement
) -> AsyncIterator[Dispatcher]:
    """Run the dispatcher for the length of the block, and then give it a moment to drain."""
    announcements.announce({kind for each in consumers for kind in each.declaration.kinds})
    dispatcher = Dispatcher(announcements, consumers, placement)
    async with open_background() as nursery:
        await nursery.start(dispatcher.run)
        yield dispatcher
        with trio.move_on_after(DRAIN_S):
            await dispatcher.drain()
