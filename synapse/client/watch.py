"""A session's events, as an async iterator.

The daemon pushes events, and the task that reads the connection must never wait for a slow reader. So a watch keeps
what is unread, and ends its subscription when that grows too large. Once the reader has caught up, the watch
subscribes again from its cursor. It recovers from a lost connection in the same way.
"""

from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from synapse.client.reconnecting import Reconnector
from synapse.client.rpc import RpcConnection, to_error
from synapse.contract.errors import SynapseError
from synapse.contract.events import ENDING_KINDS, Event
from synapse.contract.wire.events import Notification, WatchEvents, Watching
from synapse.tasks import Signal

MAX_UNREAD_BYTES = 4 * 1024 * 1024
EVENT_OVERHEAD_BYTES = 300  # The memory that an event takes beyond its payload.


class _Subscription(NamedTuple):
    connection: RpcConnection
    id: str


class Watch:
    """The events after a cursor, in order, with no gap and no repeat. Read them as slowly as you like.

    `cursor` is the sequence of the last event that was handed out.
    """

    def __init__(self, reconnector: Reconnector, request: WatchEvents, *, until_ending: bool) -> None:
        self.cursor = request.after
        self._reconnector = reconnector
        self._request = request
        self._until_ending = until_ending
        self._unread: deque[Event] = deque()
        self._unread_bytes = 0
        self._subscription: _Subscription | None = None
        self._closed = False
        self._error: SynapseError | None = None
        self._changed = Signal()

    def __aiter__(self) -> "Watch":
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._error:
                raise self._error
            if self._closed:
                raise StopAsyncIteration
            if self._subscription:
                await self._changed.wait()
            else:
                await self.subscribe()
        return self._take_unread()

    async def next_batch(self) -> list[Event]:
        """Wait for an event, and return all that have arrived. The list is empty at the end."""
        first = await anext(self, None)
        if first is None:
            return []
        batch = [first]
        while self._unread:
            batch.append(self._take_unread())
        return batch

    async def subscribe(self) -> None:
        await self._reconnector.call(replace(self._request, after=self.cursor), self._on_subscribed)

    def close(self) -> None:
        """Receive no more events. Those that have arrived can still be read."""
        self._closed = True
        self._unsubscribe()
        self._changed.notify()

    def _take_unread(self) -> Event:
        event = self._unread.popleft()
        self._unread_bytes -= len(event.payload) + EVENT_OVERHEAD_BYTES
        self.cursor = event.sequence
        return event

    def _on_subscribed(self, connection: RpcConnection, watching: Watching) -> None:
        # The reply to a cancelled `subscribe` still arrives, perhaps after this watch has moved on.
        is_stale = self._closed or self._subscription or self._unread or watching.cursor != self.cursor
        if is_stale:
            connection.unsubscribe(watching.subscription_id)
            return
        self._subscription = _Subscription(connection, watching.subscription_id)
        connection.listen(watching.subscription_id, self._on_notification)
        self._changed.notify()

    def _on_notification(self, notification: Notification | None) -> None:
        self._changed.notify()
        if notification is None:  # The connection is lost. The next read subscribes again.
            self._subscription = None
        elif notification.event is None:  # The daemon has ended the subscription.
            if notification.error:
                self._error = to_error(notification.error)
            self.close()
        else:
            self._keep(notification.event)

    def _keep(self, event: Event) -> None:
        event.payload = event.payload.copy()  # Until it is copied, it keeps its whole frame in memory.
        self._unread.append(event)
        self._unread_bytes += len(event.payload) + EVENT_OVERHEAD_BYTES
        if self._until_ending and event.kind in ENDING_KINDS:
            self.close()
        elif self._unread_bytes > MAX_UNREAD_BYTES:
            self._unsubscribe()

    def _unsubscribe(self) -> None:
        if self._subscription:
            connection, subscription_id = self._subscription
            connection.unsubscribe(subscription_id)
            self._subscription = None
