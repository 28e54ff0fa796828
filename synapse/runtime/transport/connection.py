"""Wire v1 on one authenticated WebSocket.

Each request runs in a task of its own, so answers can come in any order. A subscription is the task of its
`events.watch` request, which goes on sending events after it has answered. All those tasks belong to the connection,
and end with it.
"""

import logging
from typing import Any

import trio

from synapse.contract.errors import ServiceError
from synapse.contract.ports import AgentRuntimeService, EventFeed, Principal
from synapse.contract.values import new_id
from synapse.contract.wire import METHODS
from synapse.contract.wire import events as wire
from synapse.contract.wire.connection import (
    MAX_FRAME_BYTES,
    MAX_IN_FLIGHT,
    MAX_SUBSCRIPTIONS,
    MAX_UNSENT,
    METHOD_PREFIX,
    WIRE_VERSION,
    CloseCode,
    Negotiate,
    Negotiated,
)
from synapse.contract.wire.request import AnyRequest
from synapse.runtime.transport import envelope
from synapse.runtime.transport.asgi import Receive, Send, SendTexts
from synapse.runtime.transport.envelope import ProtocolError, RequestId

log = logging.getLogger(__name__)


async def close_websocket(send: Send, code: CloseCode) -> None:
    """Send a close frame without waiting. It is buffered at once, and the client may never read it."""
    with trio.move_on_after(0):
        await send({"type": "websocket.close", "code": code})


class WireConnection:
    """The daemon's end of one client's WebSocket."""

    def __init__(
        self, service: AgentRuntimeService, caller: Principal, receive: Receive, send: Send, send_texts: SendTexts
    ) -> None:
        self._service = service
        self._caller = caller
        self._receive = receive
        self._send_message = send
        self._send_texts = send_texts
        self._scope = trio.CancelScope()
        self._close_code: CloseCode | None = None
        self._in_flight: set[RequestId] = set()
        self._subscriptions: dict[str, trio.CancelScope] = {}
        self._waiting_sends = 0
        self._is_version_fixed = False
        self._negotiation: Negotiate | None = None  # the request that fixed the version, which may be repeated

    async def serve(self) -> None:
        """Answer requests until the client leaves or `close` is called."""
        with self._scope:
            async with trio.open_nursery() as nursery:
                while True:
                    message = await self._receive()
                    if message["type"] != "websocket.receive":
                        break
                    self._on_frame(message["text"], nursery)
                self._scope.cancel()
        if self._close_code:
            await close_websocket(self._send_message, self._close_code)

    def close(self, code: CloseCode) -> None:
        """End the connection. If this is called several times, the client is told the first code."""
        if self._close_code is None:
            self._close_code = code
        self._scope.cancel()

    # Requests

    def _on_frame(self, text: str | None, nursery: trio.Nursery) -> None:
        if text is None:
            self.close(CloseCode.BINARY_FRAME)
            return
        # The server below us limits a message's characters, which for ASCII is the same as its bytes.
        if not text.isascii() and len(text.encode()) > MAX_FRAME_BYTES:
            self.close(CloseCode.TOO_LARGE)
            return
        try:
            request_id, method, params = envelope.parse_frame(text)
            self._add_in_flight(request_id)
        except ProtocolError as error:
            nursery.start_soon(self._send, envelope.error_frame(error.request_id, error))
        else:
            nursery.start_soon(self._answer, request_id, method, params)

    def _add_in_flight(self, request_id: RequestId) -> None:
        if request_id in self._in_flight:
            raise ProtocolError("invalid_request", "invalid request: that id is in flight", request_id)
        if len(self._in_flight) >= MAX_IN_FLIGHT:
            raise ProtocolError("transport_busy", "transport is busy: too many requests", request_id)
        self._in_flight.add(request_id)

    async def _answer(self, request_id: RequestId, method: str, params: Any) -> None:
        try:
            request = envelope.parse_request(method, params)
            if isinstance(request, wire.WatchEvents):
                await self._watch(request_id, request)
                return
            frame = envelope.result_frame(request_id, await self._call(request))
        except ProtocolError as error:  # The gate has not seen this request, and so has not audited it.
            await self._service.audit_refusal(self._caller, _name_for_audit(method), None, error.code)
            frame = envelope.error_frame(request_id, error)
        except ServiceError as error:
            frame = envelope.error_frame(request_id, error)
        except Exception:
            log.exception("%s broke", method)
            frame = envelope.error_frame(request_id, ProtocolError("internal_error", "internal error"))
        await self._reply(request_id, frame)

    async def _call(self, request: AnyRequest) -> object:
        if isinstance(request, Negotiate):
            return self._negotiate(request)
        self._is_version_fixed = True
        if isinstance(request, wire.UnwatchEvents):
            return self._unwatch(request.subscription_id)
        return await self._service.call(self._caller, request)

    def _negotiate(self, request: Negotiate) -> Negotiated:
        if self._is_version_fixed and request != self._negotiation:
            raise ProtocolError("protocol_already_selected", "protocol version is already selected")
        if WIRE_VERSION not in request.versions:
            raise ProtocolError("protocol_version_unsupported", "wire version is unsupported")
        self._is_version_fixed = True
        self._negotiation = request
        return Negotiated()

    # Subscriptions

    async def _watch(self, request_id: RequestId, request: wire.WatchEvents) -> None:
        self._is_version_fixed = True
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise ProtocolError("transport_busy", "transport is busy: too many subscriptions")
        subscription_id = new_id()
        subscription = trio.CancelScope()
        self._subscriptions[subscription_id] = subscription
        try:
            async with self._service.watch(self._caller, request) as feed:
                watching = wire.Watching(subscription_id, request.after)
                await self._reply(request_id, envelope.result_frame(request_id, watching))
                with subscription:
                    await self._run_subscription(subscription_id, feed)
        finally:
            self._subscriptions.pop(subscription_id, None)

    def _unwatch(self, subscription_id: str) -> wire.Unwatched:
        subscription = self._subscriptions.pop(subscription_id, None)
        if subscription is not None:
            subscription.cancel()
        return wire.Unwatched(subscription is not None)

    async def _run_subscription(self, subscription_id: str, feed: EventFeed) -> None:
        """Send the feed's events, and then one notification that says how it ended, unless the client ended it."""
        try:
            await self._send_events(subscription_id, feed)
        except ServiceError as error:
            method = wire.SUBSCRIPTION_ERROR
            ending = wire.Notification(subscription_id, error=envelope.failure(error))
        except Exception:
            log.exception("a subscription broke")
            self.close(CloseCode.INTERNAL_ERROR)
            return
        else:
            method = wire.SUBSCRIPTION_COMPLETE
            ending = wire.Notification(subscription_id, cursor=feed.cursor)
        if subscription_id in self._subscriptions:
            del self._subscriptions[subscription_id]
            await self._send(envelope.notification_frame(method, ending))

    async def _send_events(self, subscription_id: str, feed: EventFeed) -> None:
        while events := await feed.next_events():
            if subscription_id not in self._subscriptions:
                return  # The client has unwatched. A read need not yield, so the cancellation may not have landed.
            notifications = (wire.Notification(subscription_id, event, event.sequence) for event in events)
            await self._send(*[envelope.notification_frame(wire.EVENT, each) for each in notifications])

    # Sending

    async def _reply(self, request_id: RequestId, frame: bytes) -> None:
        self._in_flight.discard(request_id)
        await self._send(frame)

    async def _send(self, *frames: bytes) -> None:
        """Send the frames, or else close the connection if its client has let too many sends pile up unread."""
        if self._waiting_sends >= MAX_UNSENT:
            self.close(CloseCode.SLOW_READER)
            return
        self._waiting_sends += 1
        try:
            await self._send_texts(frames)
        finally:
            self._waiting_sends -= 1


def _name_for_audit(method: str) -> str:
    """Give an operation's name. Any other is the caller's own text, which the audit must not hold."""
    name = method.removeprefix(METHOD_PREFIX)
    return name if name in METHODS else "unknown"
