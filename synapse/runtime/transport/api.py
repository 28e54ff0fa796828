"""The HTTP API, for a caller who has been authenticated.

The route and the permission are settled before a body is read or any limit is drawn on. So a caller who may not make a
request cannot hold up those who may.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import trio

from synapse.contract.errors import ServiceError
from synapse.contract.events import Event
from synapse.contract.ports import AgentRuntimeService, EventFeed, Principal
from synapse.contract.wire.connection import MAX_FRAME_BYTES
from synapse.contract.wire.request import AnyRequest, Command
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.transport import routes
from synapse.runtime.transport.asgi import HttpExchange
from synapse.runtime.transport.routes import PREFIX, Route, RouteMatch
from synapse.tasks import open_background

log = logging.getLogger(__name__)

BODY_TIMEOUT_S = 30
KEEP_ALIVE_S = 15  # how long a stream may be silent, so that no proxy takes it for dead

HEALTH_PATH = f"{PREFIX}/health"
METRICS_PATH = f"{PREFIX}/metrics"  # the same operation as health, in another format


class _TransportRefusal(ServiceError):
    """This transport refused the request before the gate saw it, and so must have it audited."""

    def __init__(self, code: str) -> None:
        super().__init__(code, code)


class _Quota:
    """Limits how many of something go on at once: `limit` in all, and `per_caller` for one caller. Nothing waits."""

    def __init__(self, limit: int, per_caller: int) -> None:
        self._limit = limit
        self._per_caller = per_caller
        self._in_use = 0
        self._in_use_by: Counter[str] = Counter()

    @contextmanager
    def take(self, subject: str) -> Iterator[None]:
        if self._in_use >= self._limit or self._in_use_by[subject] >= self._per_caller:
            raise _TransportRefusal("busy")
        self._in_use += 1
        self._in_use_by[subject] += 1
        try:
            yield
        finally:
            self._in_use -= 1
            self._in_use_by[subject] -= 1
            if not self._in_use_by[subject]:
                del self._in_use_by[subject]


class HttpApi:
    """Turns an HTTP request into a call of the service, and its result into a response."""

    def __init__(self, service: AgentRuntimeService, max_requests: int, max_streams: int) -> None:
        self._service = service
        # A request counts only while the daemon works on it. Waiting for a slow client's body has a quota of its own.
        self._requests = _Quota(max_requests, per_caller=max_requests)
        self._uploads = _Quota(4 * max_requests, per_caller=max_requests)
        self._streams = _Quota(max_streams, per_caller=max_streams // 2)

    async def serve(self, caller: Principal, exchange: HttpExchange) -> None:
        path = HEALTH_PATH if exchange.path == METRICS_PATH else exchange.path
        matches = routes.match(path)
        match = matches.get(exchange.verb)
        if match is None:
            await self._refuse_unknown(caller, exchange, allowed_verbs=list(matches))
            return
        try:
            await self._answer(caller, exchange, match)
        except _TransportRefusal as error:
            await self._service.audit_refusal(caller, match.route.operation.method, match.project_id, error.code)
            await refuse(exchange, error.code)
        except ServiceError as error:
            await refuse(exchange, error.code)
        except Exception:
            log.exception("an HTTP request broke")
            await exchange.respond(500, b'{"code":"internal_error"}')

    async def _refuse_unknown(self, caller: Principal, exchange: HttpExchange, allowed_verbs: list[str]) -> None:
        code = "method_not_allowed" if allowed_verbs else "not_found"
        headers = {"allow": ", ".join(allowed_verbs)} if allowed_verbs else {}
        await self._service.audit_refusal(caller, "unknown", None, code)
        await refuse(exchange, code, headers)

    async def _answer(self, caller: Principal, exchange: HttpExchange, match: RouteMatch) -> None:
        await self._service.admit(caller, match.route.operation, match.project_id)
        try:
            request = await self._read_request(caller, exchange, match)
        except ServiceError as error:
            raise _TransportRefusal(error.code) from None
        if isinstance(request, StreamRun):
            await self._stream(caller, exchange, request)
            return
        with self._requests.take(caller.subject):
            result = await self._service.call(caller, request)
        if exchange.path == METRICS_PATH:
            from synapse.runtime.transport import metrics  # Few daemons are ever asked for them.

            await exchange.respond(200, metrics.as_prometheus(result), metrics.MEDIA_TYPE)
        else:
            await exchange.respond(match.route.success_status, routes.encode(result))

    async def _read_request(self, caller: Principal, exchange: HttpExchange, match: RouteMatch) -> AnyRequest:
        route = match.route
        fields = await self._read_fields(caller, exchange, route) | match.path_fields
        idempotency_key = exchange.header(b"idempotency-key")
        if idempotency_key is not None and issubclass(route.operation, Command):
            fields["command_id"] = idempotency_key
        request = routes.build(route, fields)
        last_event_id = exchange.header(b"last-event-id")
        if last_event_id and isinstance(request, StreamRun):
            # A browser that reconnects repeats its first query, and the header says how far it really got.
            fields["after"] = routes.parse_value(route, "after", last_event_id)
            return routes.build(route, fields)
        return request

    async def _read_fields(self, caller: Principal, exchange: HttpExchange, route: Route) -> dict[str, Any]:
        """Give the fields of the body if the route takes one, and else those of the query."""
        query_fields = routes.parse_query(route, exchange.query)  # It refuses any query beside a body.
        if route.takes_body:
            with self._uploads.take(caller.subject):
                return routes.parse_body(route, await _read_body(exchange))
        if exchange.has_body:
            if route.verb == "GET":
                raise _TransportRefusal("invalid_request")
            body = await _read_body(exchange)
            if body.strip() not in (b"", b"{}"):  # Many clients cannot send a POST without some body.
                raise _TransportRefusal("invalid_request")
        return query_fields

    async def _stream(self, caller: Principal, exchange: HttpExchange, request: StreamRun) -> None:
        """Send a run's events until it ends, the client leaves, or its credential stops being valid."""
        streaming = trio.CancelScope()

        async def end_when_the_client_leaves() -> None:
            await exchange.wait_for_disconnect()
            streaming.cancel()

        with self._streams.take(caller.subject):
            async with self._service.watch(caller, request) as feed:
                if feed.finished:
                    await exchange.respond(204)  # This tells a browser not to ask again.
                    return
                await exchange.begin(200, "text/event-stream", {"x-accel-buffering": "no"})
                with streaming:
                    async with self._service.connected(caller, streaming.cancel), open_background() as nursery:
                        nursery.start_soon(end_when_the_client_leaves)
                        await _send_events(feed, exchange)
        await exchange.write(b"", more=False)


async def _send_events(feed: EventFeed, exchange: HttpExchange) -> None:
    try:
        while not feed.finished:
            await exchange.write(await _next_events_or_keep_alive(feed))
    except ServiceError as error:
        await exchange.write(b"event: error\ndata: %s\n\n" % msgspec.json.encode({"code": error.code}))


async def _next_events_or_keep_alive(feed: EventFeed) -> bytes:
    with trio.move_on_after(KEEP_ALIVE_S):
        events = await feed.next_events()
        return b"".join(_as_server_sent_event(event) for event in events)
    return b": still here\n\n"


def _as_server_sent_event(event: Event) -> bytes:
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (event.sequence, event.kind.encode(), msgspec.json.encode(event))


async def _read_body(exchange: HttpExchange) -> bytes:
    content_type = exchange.header(b"content-type") or ""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise _TransportRefusal("unsupported_media_type")
    with trio.move_on_after(BODY_TIMEOUT_S):
        body = await exchange.read(MAX_FRAME_BYTES)
        if len(body) > MAX_FRAME_BYTES:
            raise _TransportRefusal("too_large")
        return body
    raise _TransportRefusal("request_timeout")


async def refuse(exchange: HttpExchange, code: str, headers: dict[str, str] | None = None) -> None:
    """Respond with an error. It holds only the code, because an error's text may quote a path or a prompt."""
    status = routes.status_of(code)
    headers = dict(headers or {})
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    elif status == 503:
        headers["retry-after"] = "1"
    await exchange.respond(status, msgspec.json.encode({"code": code}), headers=headers)
