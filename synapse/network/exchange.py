"""HTTP/1.1 on one connection. h11 writes the request, and llhttp reads the response.

A model's reply comes as thousands of tiny chunks, and h11, which httpcore reads with, takes longer over each
than all the rest of the daemon does. Here whatever one read brought comes out as one piece.
"""

import ssl
from collections.abc import Mapping
from contextlib import suppress

import h11
import httptools
import trio

from synapse.contract.errors import NetworkError
from synapse.network.pacing import READ_BYTES, PacedSocket
from synapse.tasks import open_background

MAX_HEAD_BYTES = 100 * 1024
SMALL_BODY_BYTES = 32 * 1024  # the system takes this much at once


class HttpConnection:
    def __init__(self, socket: PacedSocket) -> None:
        self.socket = socket
        self._stream: trio.abc.Stream = socket
        self.idle_since = 0.0
        self.is_sound = True  # all of the latest request went out

    async def secure(self, context: ssl.SSLContext, host: str) -> None:
        self._stream = secured = trio.SSLStream(self._stream, context, server_hostname=host, https_compatible=True)
        await secured.do_handshake()

    async def request(self, method: str, target: str, headers: Mapping[str, str], body: bytes = b"") -> "Response":
        try:
            fields = [*headers.items(), *[("Content-Length", str(len(body)))] * bool(body)]
            head = h11.Connection(h11.CLIENT).send(h11.Request(method=method, target=target, headers=fields))
        except (h11.LocalProtocolError, UnicodeError):
            raise NetworkError("the request has a header or an address that HTTP does not allow") from None
        response = Response(self)
        if len(body) <= SMALL_BODY_BYTES:
            await self._send(head + body)
            await response.read_head()
        else:  # a server may refuse it, and stop reading
            async with open_background() as nursery:
                nursery.start_soon(self._send, head + body)
                await response.read_head()
        return response

    async def _send(self, data: bytes) -> None:
        self.is_sound = False
        with suppress(OSError, trio.BrokenResourceError):  # reading tells why
            await self._stream.send_all(data)
            self.is_sound = True

    async def receive(self) -> bytes:
        try:
            data = bytes(await self._stream.receive_some(READ_BYTES))
        except (OSError, trio.BrokenResourceError) as error:
            raise NetworkError(str(error.__cause__ or error) or "the connection broke") from None
        if isinstance(self._stream, trio.SSLStream):  # Trio gives one record a call, however many have arrived
            records = [data]
            with suppress(ssl.SSLError):
                while record := self._stream._ssl_object.read(READ_BYTES):
                    records.append(record)
            return b"".join(records)
        return data


class Response:
    """Iterate over it for its body."""

    def __init__(self, connection: HttpConnection) -> None:
        self._connection, self._parts = connection, list[bytes]()
        self.status = self._without_body = 0  # the bytes read since the latest part
        self.headers: dict[str, str] = {}  # with names in lower case
        self.keeps_alive = self._is_complete = False
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_chunked_length=True, lenient_spaces_after_chunk_size=True
        )

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise NetworkError("a second answer")  # which stops the parser
        self.headers.clear()  # of an interim answer

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self._is_complete, self.keeps_alive = True, self._parser.should_keep_alive()

    async def read_head(self) -> None:
        while not self.status:
            await self._feed()

    async def read(self, limit: int) -> bytes:
        """Stops once it has more than `limit` bytes."""
        body = bytearray()
        while len(body) <= limit and (part := await anext(self, None)):
            body += part
        return bytes(body)

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        while not self._parts:
            if self._is_complete:
                raise StopAsyncIteration
            await self._feed()
        part = b"".join(self._parts)
        self._parts.clear()
        self._without_body = 0
        return part

    def close(self) -> None:
        del self._parser  # they refer to each other

    async def _feed(self) -> None:
        if self._without_body > MAX_HEAD_BYTES:
            raise NetworkError("the server's headers are too long")
        if data := await self._connection.receive():
            self._without_body += len(data)
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self.keeps_alive = False
                if not self._is_complete:
                    raise NetworkError(f"the server's answer is not valid HTTP: {error}") from None
        elif self.status and not self.headers.keys() & {"content-length", "transfer-encoding"}:
            self._is_complete = True
        else:
            raise NetworkError(f"the server hung up {'in the middle of its' if self.status else 'without an'} answer")
