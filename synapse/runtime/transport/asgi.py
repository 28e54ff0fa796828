"""ASGI, the interface through which the HTTP server calls us: its types, and a plainer face for one HTTP request."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# Our own addition: it sends each text, given in UTF-8, as a WebSocket frame of its own.
SendTexts = Callable[[Iterable[bytes]], Awaitable[None]]


def header_values(scope: Scope, name: bytes) -> list[bytes]:
    return [value for key, value in scope["headers"] if key == name]


class HttpExchange:
    """One HTTP request and its response. It can also refuse a WebSocket's handshake, which is such a request."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._message_prefix = "websocket.http" if scope["type"] == "websocket" else "http"
        self.verb: str = scope.get("method", "GET")
        self.path: str = scope["raw_path"].decode("latin-1")  # still percent-encoded, as is the query
        self.query: str = scope["query_string"].decode("latin-1")

    @property
    def has_body(self) -> bool:
        return self.header(b"content-length") not in (None, "0") or self.header(b"transfer-encoding") is not None

    def header(self, name: bytes) -> str | None:
        values = header_values(self._scope, name)
        return b", ".join(values).decode("latin-1") if values else None

    async def read(self, limit: int) -> bytes:
        """Read the body, but stop early once it has more than `limit` bytes."""
        body = bytearray()
        while len(body) <= limit:
            message = await self._receive()
            body += message.get("body", b"")
            if not message.get("more_body"):
                break
        return bytes(body)

    async def wait_for_disconnect(self) -> None:
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                return

    async def respond(
        self,
        status: int,
        body: bytes = b"",
        media_type: str = "application/json",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Send a whole response."""
        headers = dict(headers or {})
        if status != 204:  # HTTP forbids a length with "No Content".
            headers["content-length"] = str(len(body))
        await self.begin(status, media_type, headers)
        await self.write(body, more=False)

    async def begin(self, status: int, media_type: str, headers: dict[str, str]) -> None:
        """Send the head of a response, whose body `write` then sends."""
        usual = {"content-type": media_type, "cache-control": "no-store", "x-content-type-options": "nosniff"}
        encoded = [(name.encode(), value.encode()) for name, value in (usual | headers).items()]
        await self._send({"type": f"{self._message_prefix}.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": f"{self._message_prefix}.response.body", "body": data, "more_body": more})
