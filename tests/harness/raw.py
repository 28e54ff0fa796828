"""Clients that send exactly what a test tells them to."""

import json
from contextlib import asynccontextmanager
from itertools import count

import trio
import trio_websocket

from synapse.tasks import open_background
from tests.harness.world import PATIENCE_S

_FINAL_BIT = 0x80
_MASK_BIT = 0x80


class RawSocket:
    """A WebSocket that sends and receives JSON, and checks nothing."""

    def __init__(self, socket):
        self.socket = socket
        self._ids = count(1)

    async def receive(self):
        with trio.fail_after(PATIENCE_S):
            return json.loads(await self.socket.get_message())

    async def exchange(self, frame):
        await self.socket.send_message(frame if isinstance(frame, str) else json.dumps(frame))
        return await self.receive()

    async def send(self, method, /, **params):
        await self.socket.send_message(json.dumps(request(method, params, next(self._ids))))

    async def call(self, method, /, **params):
        await self.send(method, **params)
        return await self.receive()

    async def close_code(self):
        """Reads until the daemon closes the connection, and gives the code that it closed with."""
        try:
            while True:
                await self.receive()
        except trio_websocket.ConnectionClosed as closed:
            return closed.reason.code


def request(method, params, request_id=1):
    return {"jsonrpc": "2.0", "id": request_id, "method": f"runtime.{method}", "params": params}


def error_of(reply):
    return reply["error"]["code"], reply["error"]["data"]["service_code"]


@asynccontextmanager
async def open_raw(world, *extra, authorization=None):
    """`extra` are further headers, as pairs. `authorization` is a list with a value for each such header to send."""
    if authorization is None:
        authorization = [f"Bearer {world.token}"]
    headers = [("Authorization", value) for value in authorization]
    headers += extra
    encoded = [(name.encode(), value.encode()) for name, value in headers]
    async with open_background() as nursery, await trio.open_tcp_stream("127.0.0.1", world.port) as stream:
        socket = await trio_websocket.wrap_client_stream(nursery, stream, "127.0.0.1", "/", extra_headers=encoded)
        yield RawSocket(socket)


def upgrade(world, **headers):
    """Gives the bytes of a WebSocket handshake. An underscore in a header's name stands for a hyphen."""
    fields = {
        "Host": f"127.0.0.1:{world.port}",
        "Authorization": f"Bearer {world.token}",
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Version": "13",
    }
    for name, value in headers.items():
        fields[name.replace("_", "-")] = value
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"GET / HTTP/1.1\r\n{lines}\r\n".encode()


def frame(payload, opcode=1, final=True):
    """Gives the bytes of a client's WebSocket frame. Its mask is all zeros, so the payload stays as it is."""
    if not isinstance(payload, bytes):
        payload = json.dumps(payload).encode()
    first_byte = (_FINAL_BIT | opcode) if final else opcode
    size = len(payload)
    if size < 126:
        length = bytes([_MASK_BIT | size])
    elif size < 2**16:
        length = bytes([_MASK_BIT | 126]) + size.to_bytes(2)
    else:
        length = bytes([_MASK_BIT | 127]) + size.to_bytes(8)
    mask = bytes(4)
    return bytes([first_byte]) + length + mask + payload


@asynccontextmanager
async def open_tcp(world, data):
    """Sends bytes, and gives the stream and the head of the response."""
    async with await trio.open_tcp_stream("127.0.0.1", world.port) as stream:
        await stream.send_all(data)
        head = b""
        with trio.fail_after(PATIENCE_S):
            while not head.endswith(b"\r\n\r\n"):
                byte = await stream.receive_some(1)  # Reading more could take bytes that follow the head.
                if not byte:
                    break
                head += byte
        yield stream, head


async def read_to_end(stream):
    data = bytearray()
    with trio.fail_after(PATIENCE_S):
        async for chunk in stream:
            data += chunk
    return bytes(data)
