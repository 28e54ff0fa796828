"""HTTP/1.1 on one connection. h11 writes the request, and llhttp (through httptools) reads the response.

A model's reply comes as thousands of tiny chunks. h11, which httpcore reads with, takes longer over each of them than
all the rest of the daemon does. Here, whatever one read of the socket brought comes out as one piece.
"""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import h11
import httptools
import trio

from synapse.contract.errors import NetworkError
from synapse.network.pacing import READ_BYTES, PacedSocket
from synapse.tasks import open_background

MAX_HEAD_BYTES = 100 * 1024
SMALL_BODY_BYTES = 32 * 1024  # The system takes this much at once, even if the server reads nothing.


class HttpConnection:
    """A connection to a server or a proxy, which carries one request at a time."""

    def __init__(self, socket: PacedSocket) -> None:
        self._socket = socket
        self._stream: trio.abc.Stream = socket
        self._tls: ssl.SSLObject | None = None
        self.request_was_sent = True  # All of the latest request went out.

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Speak TLS from now on. Through an HTTPS proxy this happens twice, with one session inside the other."""
        recorder = _RecordingContext(context)
        stream = trio.SSLStream(
            self._stream, cast(ssl.SSLContext, recorder), server_hostname=host, https_compatible=True
        )
        self._stream = stream
        self._tls = recorder.ssl_object
        await stream.do_handshake()

    async def request(self, method: str, target: str, headers: Mapping[str, str], body: bytes = b"") -> "Response":
        """Send a request, and return its response as soon as the status and headers have come."""
        data = _encode_head(method, target, headers, len(body)) + body
        response = Response(self)
        if len(body) <= SMALL_BODY_BYTES:
            await self._send(data)
            await response.read_head()
        else:
            # A server may refuse a large body and stop reading it, so we listen while we send.
            async with open_background() as nursery:
                nursery.start_soon(self._send, data)
                await response.read_head()
        return response

    async def receive(self) -> bytes:
        """Return all that has arrived, or nothing once the server has hung up."""
        try:
            data = bytes(await self._stream.receive_some(READ_BYTES))
        except (OSError, trio.BrokenResourceError) as error:
            raise NetworkError(str(error.__cause__ or error) or "the connection broke") from None
        if self._tls is None:
            return data
        # Trio decrypts one TLS record a call, however many have arrived, so we take the others ourselves.
        records = [data]
        with suppress(ssl.SSLError):
            while record := self._tls.read(READ_BYTES):
                records.append(record)
        return b"".join(records)

    def is_still_open(self) -> bool:
        """Whether this idle connection can take another request."""
        return self._socket.is_still_open()

    def close(self) -> None:
        self._socket.close()

    async def _send(self, data: bytes) -> None:
        self.request_was_sent = False
        with suppress(OSError, trio.BrokenResourceError):  # Reading the response will tell what went wrong.
            await self._stream.send_all(data)
            self.request_was_sent = True


class _RecordingContext:
    """Stands in for an `SSLContext`, and keeps the `SSLObject` that `trio.SSLStream` asks it for.

    The stream has no public way to read several records at once, nor to reach that object.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self.ssl_object: ssl.SSLObject | None = None

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        self.ssl_object = self._context.wrap_bio(*arguments, **options)
        return self.ssl_object


def _encode_head(method: str, target: str, headers: Mapping[str, str], body_size: int) -> bytes:
    fields = list(headers.items())
    if body_size:
        fields.append(("Content-Length", str(body_size)))
    try:
        return h11.Connection(h11.CLIENT).send(h11.Request(method=method, target=target, headers=fields))
    except (h11.LocalProtocolError, UnicodeError):
        raise NetworkError("the request has a header or an address that HTTP does not allow") from None


class Response:
    """A server's answer. Iterate over it to get its body piece by piece, or call `read`."""

    def __init__(self, connection: HttpConnection) -> None:
        self.status = 0  # It stays 0 until the final answer's headers have come.
        self.headers: dict[str, str] = {}  # The names are in lower case.
        self.keeps_alive = False  # The whole answer has come, and the server will take another request.
        self._connection = connection
        self._is_complete = False
        self._unread: list[bytes] = []
        self._bytes_since_body = 0  # This bounds headers and trailers, which nothing else would.
        self.on_body = self._unread.append  # The parser calls this for each chunk, so it runs no Python code.
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_chunked_length=True, lenient_spaces_after_chunk_size=True
        )

    async def read_head(self) -> None:
        while not self.status:
            await self._receive_and_parse()

    async def read(self, limit: int) -> bytes:
        """Read the rest of the body, but stop as soon as more than `limit` bytes have come."""
        body = bytearray()
        async for piece in self:
            body += piece
            if len(body) > limit:
                break
        return bytes(body)

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        while not self._unread:
            if self._is_complete:
                raise StopAsyncIteration
            await self._receive_and_parse()
        piece = b"".join(self._unread)
        self._unread.clear()
        self._bytes_since_body = 0
        return piece

    def close(self) -> None:
        """Drop the parser. It refers back to this object, so only the garbage collector could free the two."""
        del self._parser

    async def _receive_and_parse(self) -> None:
        if self._bytes_since_body > MAX_HEAD_BYTES:
            raise NetworkError("the server's headers are too long")
        data = await self._connection.receive()
        if not data:
            self._on_hang_up()
            return
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            if not self._is_complete:  # Rubbish after a whole answer spoils only the connection.
                raise NetworkError(f"the server's answer is not valid HTTP: {error}") from None

    def _on_hang_up(self) -> None:
        if not self.status:
            raise NetworkError("the server hung up without an answer")
        if "content-length" in self.headers or "transfer-encoding" in self.headers:
            raise NetworkError("the server hung up in the middle of its answer")
        self._is_complete = True  # A body of no stated length ends with its connection.

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise NetworkError("a second answer")  # Raising is the way to stop the parser.
        self.headers.clear()  # They belonged to an interim (1xx) answer.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self._is_complete = True
            self.keeps_alive = self._parser.should_keep_alive()
