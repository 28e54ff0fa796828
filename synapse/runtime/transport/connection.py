"""One authenticated WebSocket. It owns its requests and subscriptions, and they end with it."""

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
    with trio.move_on_after(0):  # the frame is buffered at once, and the client may never read it
        await send({"type": "websocket.close", "code": code})


class WebSocketConnection:
    def __init__(
        self, service: AgentRuntimeService, caller: Principal, receive: Receive, send: Send, send_texts: SendTexts
    ) -> None:
        self._send_texts = send_texts
        self._service, self._caller, self._receive, self._send_message = service, caller, receive, send
        self._scope = trio.CancelScope()
        self._close_code: CloseCode | None = None
        self._in_flight: set[RequestId] = set()
        self._subscriptions: dict[str, trio.CancelScope] = {}
        self._unsent = 0
        self._version_fixed = False
        self._negotiation: Negotiate | None = None

    async def serve(self) -> None:
        with self._scope:
            async with trio.open_nursery() as nursery:
                while (message := await self._receive())["type"] == "websocket.receive":
                    self._take(message["text"], nursery)
                self._scope.cancel()
        if self._close_code:
            await close_websocket(self._send_message, self._close_code)

    def close(self, code: CloseCode) -> None:
        self._close_code = self._close_code or code
        self._scope.cancel()

    def _take(self, text: str | None, nursery: trio.Nursery) -> None:
        if text is None:
            self.close(CloseCode.BINARY_FRAME)
        elif not text.isascii() and len(text.encode()) > MAX_FRAME_BYTES:  # Hypercorn counts characters
            self.close(CloseCode.TOO_LARGE)
        else:
            try:
                request_id, method, params = envelope.parse_frame(text)
                if request_id in self._in_flight:
                    raise ProtocolError("invalid_request", "invalid request: that id is in flight", request_id)
                if len(self._in_flight) >= MAX_IN_FLIGHT:
                    raise ProtocolError("transport_busy", "transport is busy: too many requests", request_id)
            except ProtocolError as error:
                nursery.start_soon(self._send, envelope.error_frame(error.request_id, error))
            else:
                self._in_flight.add(request_id)
                nursery.start_soon(self._answer, request_id, method, params)

    async def _answer(self, request_id: RequestId, method: str, params: Any) -> None:
        try:
            request = envelope.parse_request(method, params)
            if isinstance(request, wire.WatchEvents):
                await self._watch(request_id, request)
                return
            frame = envelope.result_frame(request_id, await self._call(request))
        except ServiceError as error:
            if isinstance(error, ProtocolError):
                name = method.removeprefix(METHOD_PREFIX)
                await self._service.refused(self._caller, name if name in METHODS else "unknown", None, error.code)
            frame = envelope.error_frame(request_id, error)
        except Exception:
            log.exception("%s broke", method)
            frame = envelope.error_frame(request_id, ProtocolError("internal_error", "internal error"))
        await self._reply(request_id, frame)

    async def _call(self, request: AnyRequest) -> object:
        if isinstance(request, Negotiate):
            return self._negotiate(request)
        self._version_fixed = True
        if isinstance(request, wire.UnwatchEvents):
            if subscription := self._subscriptions.pop(request.subscription_id, None):
                subscription.cancel()
            return wire.Unwatched(subscription is not None)
        return await self._service.call(self._caller, request)

    def _negotiate(self, request: Negotiate) -> Negotiated:
        if self._version_fixed and request != self._negotiation:
            raise ProtocolError("protocol_already_selected", "protocol version is already selected")
        if WIRE_VERSION not in request.versions:
            raise ProtocolError("protocol_version_unsupported", "wire version is unsupported")
        self._version_fixed, self._negotiation = True, request
        return Negotiated()

    async def _watch(self, request_id: RequestId, request: wire.WatchEvents) -> None:
        self._version_fixed = True
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise ProtocolError("transport_busy", "transport is busy: too many subscriptions")
        name = new_id()
        scope = self._subscriptions[name] = trio.CancelScope()
        try:
            async with self._service.watch(self._caller, request) as feed:
                await self._reply(request_id, envelope.result_frame(request_id, wire.Watching(name, request.after)))
                with scope:
                    await self._relay(name, feed)
        finally:
            self._subscriptions.pop(name, None)

    async def _relay(self, name: str, feed: EventFeed) -> None:
        try:
            while events := await feed.next_events():
                if name not in self._subscriptions:  # reading need not yield, so a cancel may not have landed
                    return
                notes = (wire.Notification(name, event, event.sequence) for event in events)
                await self._send(*[envelope.notification_frame(wire.EVENT, note) for note in notes])
            last = wire.SUBSCRIPTION_COMPLETE, wire.Notification(name, cursor=feed.cursor)
        except ServiceError as error:
            last = wire.SUBSCRIPTION_ERROR, wire.Notification(name, error=envelope.failure(error))
        except Exception:
            log.exception("a subscription broke")
            self.close(CloseCode.INTERNAL_ERROR)
            return
        if self._subscriptions.pop(name, None):
            await self._send(envelope.notification_frame(*last))

    async def _reply(self, request_id: RequestId, frame: bytes) -> None:
        self._in_flight.discard(request_id)
        await self._send(frame)

    async def _send(self, *frames: bytes) -> None:
        if self._unsent >= MAX_UNSENT:
            self.close(CloseCode.SLOW_READER)
            return
        self._unsent += 1
        try:
            await self._send_texts(frames)
        finally:
            self._unsent -= 1
