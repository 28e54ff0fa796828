"""The durable dispatcher. Each lane of each consumer gets what is announced at least once, and in order."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import trio

from synapse.contract.errors import SettingsError, StoreError, SynapseError
from synapse.contract.values import clip, now_us
from synapse.contract.wire.unattended import Delivery
from synapse.runtime.placement import Placement
from synapse.store.log import ANNOUNCED
from synapse.store.tables.announcements import Announcement, Announcements
from synapse.tasks import Signal, open_background

log = logging.getLogger(__name__)

RETRY_DELAYS_S = (2, 10, 60, 300, 1800, 3600)  # the last again and again
GIVE_UP_AFTER_S = 24 * 3600  # from the event
DRAIN_S = 0.7  # at shutdown; what is left goes out after the next start


@dataclass(frozen=True)
class Consumer:
    """It only declares itself. The dispatcher owns its workers, cursors and retries."""

    name: str
    kinds: frozenset[str]
    uses: type  # the capability that its functions are given
    lanes: Callable[[Any], Collection[str]]  # each has a cursor of its own, so none holds up another
    handle: Callable[[Any, str, Announcement], Awaitable[str]]  # raises SynapseError to be tried again


class Dispatcher:
    def __init__(self, announced: Announcements, consumers: Sequence[Consumer], get: Callable[[type], Any]) -> None:
        self._announced, self._get = announced, get
        self._consumers = {each.name: each for each in consumers}
        self._workers: dict[tuple[str, str], tuple[trio.CancelScope, trio.Event]] = {}  # with its "there is more"
        self._busy: set[tuple[str, str]] = set()
        self._more, self._rested, self._attempted = trio.Event(), Signal(), Signal()
        self._failures: dict[tuple[str, str], str] = {}
        self._seen = 0  # a new lane starts here
        self._is_started = False

    def failures(self, consumer: str) -> dict[str, str]:
        """By lane, where the latest attempt failed."""
        return {lane: result for (name, lane), result in self._failures.items() if name == consumer}

    async def attempt(self, consumer_name: str, lane: str, item: Announcement, *, if_it_fails: str) -> Delivery:
        consumer = self._consumers[consumer_name]
        try:
            status, result = "delivered", await consumer.handle(self._get(consumer.uses), lane, item)
            self._failures.pop((consumer_name, lane), None)
        except Exception as error:  # even a bug: its event is stored, so it would stop every later daemon too
            result = clip(str(error), 300)
            if not isinstance(error, SynapseError):
                log.exception("the consumer %s broke", consumer_name)
                result = f"internal error ({type(error).__name__}); see daemon.log"
            status, self._failures[consumer_name, lane] = if_it_fails, result
        self._announced.note_attempt(consumer_name, lane, item.position, status, result)
        delivery = await self._announced.delivery(consumer_name, lane, item.position)
        self._attempted.notify()
        if delivery is None:
            raise StoreError("a delivery could not be recorded")
        return delivery

    async def run(self, placement: Placement, task_status: trio.TaskStatus[None]) -> None:
        """Only on the node that leads."""
        placement.on(ANNOUNCED, (stored := self._announced.store.announcer.stored).notify)
        for consumer in self._consumers.values() if not placement.leads else ():
            for lane in consumer.lanes(self._get(consumer.uses)):  # a new one must not miss what comes before a leader
                self._announced.begin(consumer.name, lane)
        while True:
            try:
                async with open_background() as nursery:
                    if leads := placement.leads:
                        await self._start(nursery)
                    task_status.started()
                    task_status = trio.TASK_STATUS_IGNORED
                    while placement.leads == leads:
                        await stored.wait()
                        if not placement.leads:
                            self._failures = await self._announced.failures()
            except StoreError:
                await trio.sleep(RETRY_DELAYS_S[0])
            self._workers, self._busy, self._failures, self._is_started = {}, set(), {}, False

    async def _start(self, nursery: trio.Nursery) -> None:
        async def listen() -> None:
            while True:
                await self._announced.store.announcer.stored.wait()
                self._more.set()
                self._busy.add(("", ""))

        async def follow() -> None:
            while True:
                await self._more.wait()
                self._more = trio.Event()
                with suppress(StoreError):
                    await self._review_lanes(nursery)
                self._rest(("", ""), self._more)

        self._seen = await self._announced.latest()
        await self._review_lanes(nursery)
        nursery.start_soon(listen)
        nursery.start_soon(follow)

    async def drain(self) -> None:
        await self._announced.store.settled()
        await trio.lowlevel.checkpoint()
        while self._busy:
            await self._rested.wait()

    async def _review_lanes(self, nursery: trio.Nursery) -> None:
        for consumer in self._consumers.values():
            with suppress(SettingsError):  # while the settings are broken, the lanes stay as they are
                wanted = set(consumer.lanes(self._get(consumer.uses)))
                if not self._is_started or wanted != {lane for name, lane in self._workers if name == consumer.name}:
                    await self._change_lanes(nursery, consumer.name, wanted)
        self._is_started, self._seen = True, await self._announced.latest()
        for key, (_, more) in self._workers.items():
            more.set()
            self._busy.add(key)

    async def _change_lanes(self, nursery: trio.Nursery, name: str, wanted: set[str]) -> None:
        cursors = await self._announced.cursors(name)
        for lane in cursors.keys() - wanted:  # its cursor stays, in case it comes back
            self._failures.pop((name, lane), None)
            self._busy.discard((name, lane))
            if worker := self._workers.pop((name, lane), None):
                worker[0].cancel()
        for lane in wanted - {lane for each, lane in self._workers if each == name}:
            if lane not in cursors:
                self._announced.move(name, lane, self._seen)
            self._workers[name, lane] = scope, _ = trio.CancelScope(), trio.Event()
            nursery.start_soon(self._work, (name, lane), cursors.get(lane, self._seen), scope)

    async def _work(self, key: tuple[str, str], position: int, scope: trio.CancelScope) -> None:
        with scope:
            while key in self._workers:
                self._workers[key] = scope, (more := trio.Event())
                try:
                    while item := await self._announced.after(position):
                        if item.kind in self._consumers[key[0]].kinds:
                            await self._deliver(key, item)
                        self._announced.move(*key, position := item.position)
                except StoreError:
                    await trio.sleep(RETRY_DELAYS_S[0])
                    continue
                self._rest(key, more)
                await more.wait()

    async def _deliver(self, key: tuple[str, str], item: Announcement) -> None:
        while not (last := await self._announced.delivery(*key, item.position)) or last.status == "retrying":
            if last:
                delay = RETRY_DELAYS_S[min(last.attempts, len(RETRY_DELAYS_S)) - 1]
                self._rest(key, trio.Event())
                with trio.move_on_after(min(max(last.at_ms / 1000 + delay - now_us() / 1e6, 0), delay)):
                    await self._attempted.wait()  # someone may have sent it by hand
                    continue
            is_last = now_us() - item.created_us > GIVE_UP_AFTER_S * 10**6
            await self.attempt(*key, item, if_it_fails="abandoned" if is_last else "retrying")

    def _rest(self, key: tuple[str, str], more: trio.Event) -> None:
        if not more.is_set():
            self._busy.discard(key)
            self._rested.notify()


@asynccontextmanager
async def open_dispatcher(
    announced: Announcements, consumers: Sequence[Consumer], get: Callable[[type], Any], placement: Placement
) -> AsyncIterator[Dispatcher]:
    announced.store.announcer.kinds = frozenset().union(*(each.kinds for each in consumers))
    async with open_background() as nursery:
        await nursery.start((dispatcher := Dispatcher(announced, consumers, get)).run, placement)
        yield dispatcher
        with trio.move_on_after(DRAIN_S):
            await dispatcher.drain()
