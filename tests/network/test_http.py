"""The HTTP client, against servers that answer in bytes."""

import math
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
import trustme

from synapse.contract.errors import NetworkError
from synapse.network.http import open_http
from synapse.tasks import open_background

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1;x=y\r\ni\r\n"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@asynccontextmanager
async def serving(handle):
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
    ids=range(5),
)
async def test_a_broken_answer_names_its_cause(answer, cause):
    async with serving(partial(answer_once, answer)) as (http, address):
        with pytest.raises(NetworkError, match=cause):
            await get(http, f"http://{address}")


@pytest.mark.parametrize("hangs_up", [True, False])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_refusal_is_heard_while_a_large_request_is_still_going_out(scheme, hangs_up, tls):
    async def refuse(stream):
        stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if scheme == "https" else stream
        await answer_once(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno", stream)
        await trio.sleep(0 if hangs_up else math.inf)

    async with (
        serving(refuse) as (http, address),
        http.request("POST", f"{scheme}://{address}", {}, bytes(2**24)) as got,
    ):
        assert (got.status, await got.read(10)) == (413, b"no")


async def test_a_header_cannot_carry_another():
    async with serving(partial(answer_once, WHOLE)) as (http, address):
        with pytest.raises(NetworkError, match="does not allow"):
            await get(http, f"http://{address}", Name="a\r\nOther: b")


async def test_a_connection_is_used_again_unless_it_was_closed_or_left_unread():
    async def handle(stream):
        streams.append(stream)
        async for request in stream:
            await stream.send_all(CHUNKED if b"/unfinished" in request else WHOLE)

    streams = []
    async with serving(handle) as (http, address):
        assert ([await get(http, f"http://{address}") for _ in range(3)], len(streams)) == ([b"hi"] * 3, 1)
        streams[0].socket.shutdown(1)
        async with http.request("GET", f"http://{address}/unfinished", {}):
            pass
        assert (await get(http, f"http://{address}"), len(streams)) == (b"hi", 3)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_tls_goes_through_a_proxys_tunnel(scheme, tls, monkeypatch):
    async def proxy(stream):
        stream = trio.SSLStream(stream, tls, server_side=True) if scheme == "https" else stream
        asked.append(await stream.receive_some())
        await stream.send_all(OK + b"\r\n")
        asked.append(await (inner := trio.SSLStream(stream, tls, server_side=True)).receive_some())
        for byte in WHOLE:  # a record each
            await inner.send_all(bytes([byte]))
        await trio.sleep_forever()

    asked = []
    monkeypatch.setenv("no_proxy", "")
    async with serving(proxy) as (http, address):
        monkeypatch.setenv("https_proxy", f"{scheme}://me:p%40ss@{address}")
        assert await get(http, "https://model.invalid/a?b") == b"hi"
    assert asked[0].startswith(b"CONNECT model.invalid:443 ")
    assert asked[1].startswith(b"GET /a?b ")
    assert [b"bWU6cEBzcw==" in each for each in asked] == [True, False]
