"""JSON-RPC on one open WebSocket.

Any number of tasks make calls. One task reads all frames, and hands each reply to its call and each notification to
the listener of its subscription.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import msgspec
import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from synapse.contract.errors import ServiceError, SynapseError
from synapse.contract.wire.connection import MAX_FRAME_BYTES, MAX_IN_FLIGHT, METHOD_PREFIX, CloseCode, Failure
from synapse.contract.wire.events import Notification, UnwatchEvents
from synapse.contract.wire.request import AnyRequest, R, Request, result_type

# It is called with each notification of a subscription, and with None when the connection is lost.
Listener = Callable[[Notification | None], None]


class ConnectionLost(SynapseError):
    """The daemon went away, and did not come back in time. A command may have happened."""


class Refused(SynapseError):
    """The daemon did not accept the token."""


class _IncomingFrame(msgspec.Struct):
    """A reply, which has an `id`, or a notification, which has `params`."""

    id: int | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: Failure | None = None
    params: Notification | None = None


_decode_frame = msgspec.json.Decoder(_IncomingFrame).decode


@dataclass
class _PendingCall:
    request: AnyRequest
    on_result: Callable[[Any], None] | None
    finished: trio.Event = field(default_factory=trio.Event)
    reply: _IncomingFrame | None = None  # It stays None if the connection is lost first.


def to_error(failure: Failure) -> ServiceError:
    return ServiceError(failure.data.service_code, failure.message)


class RpcConnection:
    """One connection to the daemon. Once it is lost, `lost` holds the reason and every call raises that."""

    def __init__(self, socket: WebSocketConnection, nursery: trio.Nursery) -> None:
        self.lost: SynapseError | None = None
        self._socket = socket
        self._nursery = nursery
        self._call_ids = count(1)
        self._pending: dict[int, _PendingCall] = {}
        self._slots = trio.Semaphore(MAX_IN_FLIGHT)  # The daemon takes only so many calls at once.
        self._listeners: dict[str, Listener] = {}

    async def call(self, request: Request[R], on_result: Callable[[R], None] | None = None) -> R:
        """Send a request and wait for its result.

        `on_result` runs before any later frame is read, even if this call has been cancelled. A watch uses it to
        start listening before its first notification.
        """
        call_id = next(self._call_ids)
        text = _encode_request(call_id, request)
        await self._slots.acquire()
        if self.lost:
            self._slots.release()
            raise self.lost

        pending = _PendingCall(request, on_result)
        self._pending[call_id] = pending
        self._nursery.start_soon(self._send, text)  # In its own task, so that a cancel cannot cut the frame short.
        await pending.finished.wait()

        if pending.reply is None:
            assert self.lost is not None
            raise self.lost
        if pending.reply.error:
            raise to_error(pending.reply.error)
        return _decode_result(request, pending.reply)

    def listen(self, subscription_id: str, listener: Listener) -> None:
        self._listeners[subscription_id] = listener

    def unsubscribe(self, subscription_id: str) -> None:
        """Stop listening now, and tell the daemon in the background."""
        self._listeners.pop(subscription_id, None)
        if not self.lost:
            self._nursery.start_soon(self._unwatch, subscription_id)

    async def read_frames(self) -> None:
        """Read until the connection ends, and then wake everyone who waits on it."""
        try:
            while True:
                self._dispatch(_decode_frame(await self._socket.get_message()))
        except ConnectionClosed as closed:
            if closed.reason and closed.reason.code == CloseCode.REFUSED:
                self.lost = Refused("the daemon refused the token or the project scope")
        finally:
            if not self.lost:
                self.lost = ConnectionLost("the connection to the daemon was lost")
            for call_id in list(self._pending):
                self._finish_call(call_id)
            for listener in list(self._listeners.values()):
                listener(None)

    async def _send(self, text: str) -> None:
        with suppress(ConnectionClosed):  # `read_frames` reports it.
            await self._socket.send_message(text)

    async def _unwatch(self, subscription_id: str) -> None:
        with suppress(SynapseError):  # The connection has ended, and the subscription with it.
            await self.call(UnwatchEvents(subscription_id))

    def _dispatch(self, frame: _IncomingFrame) -> None:
        if frame.params:
            if listener := self._listeners.get(frame.params.subscription_id):
                listener(frame.params)
            return
        if frame.id is None:
            message = frame.error.message if frame.error else "a reply has no id"
            raise ServiceError("invalid_request", message)
        pending = self._finish_call(frame.id)
        pending.reply = frame
        if pending.on_result and not frame.error:
            pending.on_result(_decode_result(pending.request, frame))

    def _finish_call(self, call_id: int) -> _PendingCall:
        pending = self._pending.pop(call_id)
        pending.finished.set()
        self._slots.release()
        return pending


def _encode_request(call_id: int, request: AnyRequest) -> str:
    frame = {"jsonrpc": "2.0", "id": call_id, "method": METHOD_PREFIX + request.method, "params": request}
    encoded = msgspec.json.encode(frame)
    if len(encoded) > MAX_FRAME_BYTES:
        raise ServiceError("invalid_params", f"the request is larger than {MAX_FRAME_BYTES} bytes")
    return encoded.decode()


def _decode_result(request: Request[R], reply: _IncomingFrame) -> R:
    return cast(R, msgspec.json.decode(reply.result, type=result_type(type(request))))
