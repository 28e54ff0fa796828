"""The HTTP client, against servers that answer in bytes."""

import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
import trustme

from synapse.contract.errors import NetworkError
from synapse.network.http import MAX_IDLE_S, open_http
from synapse.tasks import open_background

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1;x=y\r\ni\r\n"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's TLS context, whose certificate the client trusts."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@asynccontextmanager
async def serving(handle):
    """Yields a client, and the address of a server that gives each connection to `handle`."""

    async def quietly(stream):
        with suppress(trio.BrokenResourceError):
            await handle(stream)

    async with open_background() as nursery, open_http() as http:
        [listener] = await nursery.start(partial(trio.serve_tcp, quietly, 0, host="127.0.0.1"))
        yield http, f"127.0.0.1:{listener.socket.getsockname()[1]}"


async def get(http, url, **headers):
    async with http.request("GET", url, headers) as response:
        return await response.read(100)


async def answer_once(answer, stream):
    await stream.receive_some()
    await stream.send_all(answer)


async def answer_each(connections, stream):
    connections.append(stream)
    async for request in stream:
        await stream.send_all(CHUNKED if b"/unfinished" in request else WHOLE)


@pytest.mark.parametrize(
    "answer",
    [
        WHOLE,
        WHOLE + b"rubbish",
        WHOLE + WHOLE,
        CHUNKED + b"0 \r\n\r\n",
        WHOLE.replace(b"\r", b""),
        CHUNKED + b"0\r\nTrailer: x\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhi",
        b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + WHOLE,
    ],
)
async def test_each_way_to_frame_a_body(answer):
    async with serving(partial(answer_once, answer)) as (http, address):
        assert await get(http, f"http://{address}") == b"hi"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "without an answer"),
        (WHOLE[:-1], "in the middle"),
        (CHUNKED, "in the middle"),
        (b"SSH-2.0\r\n", "not valid HTTP"),
        (OK + b"X: y\r\n" * 100_000, "too long"),
    ],
    ids=["silence", "short body", "no last chunk", "another protocol", "endless headers"],
)
async def test_a_broken_answer_names_its_cause(answer, cause):
    async with serving(partial(answer_once, answer)) as (http, address):
        with pytest.raises(NetworkError, match=cause):
            await get(http, f"http://{address}")


@pytest.mark.parametrize("hangs_up", [True, False])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_refusal_is_heard_while_a_large_request_is_still_going_out(scheme, hangs_up, tls):
    async def refuse(stream):
        if scheme == "https":
            stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        await answer_once(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno", stream)
        if not hangs_up:
            await trio.sleep_forever()

    async with (
        serving(refuse) as (http, address),
        http.request("POST", f"{scheme}://{address}", {}, bytes(2**24)) as response,
    ):
        assert response.status == 413
        assert await response.read(10) == b"no"


async def test_a_header_cannot_carry_another():
    async with serving(partial(answer_once, WHOLE)) as (http, address):
        with pytest.raises(NetworkError, match="does not allow"):
            await get(http, f"http://{address}", Name="a\r\nOther: b")


async def test_a_connection_is_used_again_unless_it_was_closed_or_left_unread():
    connections = []
    async with serving(partial(answer_each, connections)) as (http, address):
        for _ in range(3):
            assert await get(http, f"http://{address}") == b"hi"
        assert len(connections) == 1

        connections[0].socket.shutdown(socket.SHUT_WR)
        async with http.request("GET", f"http://{address}/unfinished", {}):
            assert len(connections) == 2

        assert await get(http, f"http://{address}") == b"hi"
        assert len(connections) == 3


async def test_a_connection_that_was_idle_for_long_is_not_used_again(mock_clock):
    connections = []
    async with serving(partial(answer_each, connections)) as (http, address):
        await get(http, f"http://{address}")
        mock_clock.jump(MAX_IDLE_S + 1)
        await get(http, f"http://{address}")
        assert len(connections) == 2


async def test_tls_records_that_arrive_together_are_read_together(tls):
    async def send_a_record_for_each_byte(stream):
        stream = trio.SSLStream(stream, tls, server_side=True)
        await answer_once(OK + b"Content-Length: 5\r\n\r\n", stream)
        await head_was_read.wait()
        for byte in b"hello":
            await stream.send_all(bytes([byte]))
        body_was_sent.set()
        await trio.sleep_forever()

    head_was_read = trio.Event()
    body_was_sent = trio.Event()
    async with (
        serving(send_a_record_for_each_byte) as (http, address),
        http.request("GET", f"https://{address}", {}) as response,
    ):
        head_was_read.set()
        await body_was_sent.wait()
        assert [piece async for piece in response] == [b"hello"]


async def test_certificates_that_cannot_be_read_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    async with serving(partial(answer_once, WHOLE)) as (http, address):
        with pytest.raises(NetworkError, match="SSL_CERT_FILE"):
            await get(http, f"https://{address}")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_tls_goes_through_a_proxys_tunnel(scheme, tls, monkeypatch):
    async def proxy_and_server(stream):
        if scheme == "https":
            stream = trio.SSLStream(stream, tls, server_side=True)
        requests.append(await stream.receive_some())
        await stream.send_all(OK + b"\r\n")
        tunnel = trio.SSLStream(stream, tls, server_side=True)
        requests.append(await tunnel.receive_some())
        for byte in WHOLE:  # Each byte goes in a record of its own.
            await tunnel.send_all(bytes([byte]))
        await trio.sleep_forever()

    requests = []
    monkeypatch.setenv("no_proxy", "")
    async with serving(proxy_and_server) as (http, address):
        monkeypatch.setenv("https_proxy", f"{scheme}://me:p%40ss@{address}")
        assert await get(http, "https://model.invalid/a?b") == b"hi"
    to_proxy, to_server = requests
    assert to_proxy.startswith(b"CONNECT model.invalid:443 ")
    assert to_server.startswith(b"GET /a?b ")
    password = b"bWU6cEBzcw=="
    assert password in to_proxy
    assert password not in to_server
