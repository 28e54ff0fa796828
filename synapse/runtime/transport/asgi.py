"""The shapes that pass between the HTTP server and us."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
SendTexts = Callable[[Iterable[bytes]], Awaitable[None]]  # each, in UTF-8, as a frame of its own
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def header_values(scope: Scope, name: bytes) -> list[bytes]:
    return [value for key, value in scope["headers"] if key == name]


class Exchange:
    """One HTTP request and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._kind = "websocket.http" if scope["type"] == "websocket" else "http"
        self.verb: str = scope.get("method", "GET")
        self.path: str = scope["raw_path"].decode("latin-1")
        self.query: str = scope["query_string"].decode("latin-1")

    @property
    def has_body(self) -> bool:
        return self.header(b"content-length") not in (None, "0") or self.header(b"transfer-encoding") is not None

    def header(self, name: bytes) -> str | None:
        values = header_values(self._scope, name)
        return b", ".join(values).decode("latin-1") if values else None

    async def read(self, limit: int) -> bytes:
        """Stops once it has more than `limit` bytes."""
        body = bytearray()
        message: dict[str, Any] = {"more_body": True}
        while message.get("more_body") and len(body) <= limit:
            body += (message := await self._receive()).get("body", b"")
        return bytes(body)

    async def wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def respond(
        self,
        status: int,
        body: bytes = b"",
        media_type: str = "application/json",
        headers: dict[str, str] | None = None,
    ) -> None:
        length = {} if status == 204 else {"content-length": str(len(body))}
        await self.begin(status, media_type, length | (headers or {}))
        await self.write(body, more=False)

    async def begin(self, status: int, media_type: str, headers: dict[str, str]) -> None:
        every = {"content-type": media_type, "cache-control": "no-store", "x-content-type-options": "nosniff"} | headers
        encoded = [(name.encode(), value.encode()) for name, value in every.items()]
        await self._send({"type": f"{self._kind}.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": f"{self._kind}.response.body", "body": data, "more_body": more})
