"""Who gets in, and the ways in which Hypercorn without our adapter would hurt the daemon."""

import socket
from contextlib import ExitStack, suppress

import pytest
import trio

from synapse.client import wire
from synapse.contract.ports import AgentRuntimeService, Principal
from synapse.contract.wire.connection import MAX_FRAME_BYTES
from synapse.runtime.daemon.options import Profile
from tests.harness.raw import error_of, frame, open_raw, open_tcp, read_to_end, request, upgrade
from tests.harness.talk import open_talk, refused


@pytest.mark.parametrize(
    "values", [[], ["bearer {}"], ["Bearer  {}"], ["Bearer {}x"], ["{}"], ["Basic {}"], ["Bearer {}"] * 2, ["Bearer é"]]
)
async def test_only_the_exact_header_authenticates(world, daemon, values):
    async with open_raw(world, authorization=[value.format(world.token) for value in values]) as raw:
        assert await raw.close_code() == 1008


async def test_any_other_subject_is_denied(daemon):
    with refused("permission_denied"):
        await daemon.capabilities[AgentRuntimeService].call(Principal("someone"), wire.projects.ListProjects())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Host": "evil.example@127.0.0.1"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 101),
        ({"Host": "[::1]:9"}, 101),
    ],
)
async def test_a_foreign_host_or_origin_is_refused(world, daemon, headers, status):
    async with open_tcp(world, upgrade(world, **headers)) as (_, head):
        assert int(head.split()[1]) == status


async def test_a_plain_post_needs_the_token_too(world, daemon):
    post = b"POST /api/v3/x HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\n{}"
    async with open_tcp(world, post) as (_, head):
        assert head.startswith(b"HTTP/1.1 401")


async def test_a_project_scope_confines_a_connection(world, talk):
    other = await talk.client.new_session(world.home)
    async with open_raw(world, ("X-Synapse-Project-Scope", talk.ref.project_id)) as raw:
        listed = (await raw.call("project.list"))["result"]["projects"]
        assert [project["project_id"] for project in listed] == [talk.ref.project_id]
        assert "result" in await raw.call("session.list", project_id=talk.ref.project_id)
        foreign = {"project_id": other.project_id, "thread_id": other.thread_id}
        for method in ("session.get", "events.watch", "session.delete"):
            assert error_of(await raw.call(method, session=foreign)) == (-32000, "permission_denied")


@pytest.mark.parametrize("values", [[""], ["a", "b"], ["x" * 257], ["a\tb"]])
async def test_a_malformed_scope_is_refused(world, daemon, values):
    async with open_raw(world, *(("X-Synapse-Project-Scope", value) for value in values)) as raw:
        assert await raw.close_code() == 1008


@pytest.mark.parametrize(
    ("message", "code"), [(b"{}", 1003), ("x" * (MAX_FRAME_BYTES + 1), 1009), ("é" * 600_000, 1009)], ids=range(3)
)
async def test_binary_and_oversized_frames_close_the_connection(world, daemon, message, code):
    async with open_raw(world) as raw:
        await raw.socket.send_message(message)
        assert await raw.close_code() == code


async def test_one_connections_exception_harms_nobody_else(world, talk):
    async with open_tcp(world, upgrade(world, Sec_WebSocket_Protocol="é")) as (_, head):
        assert b" 101 " not in head
    async with open_tcp(world, upgrade(world)) as (stream, _):
        with suppress(trio.BrokenResourceError):
            await stream.send_all(frame(b"x" * (MAX_FRAME_BYTES + 1)) + frame(b"binary", opcode=2))
            await read_to_end(stream)
    assert (await talk.turn()).status == "completed"


async def test_an_endless_message_is_not_buffered_after_1009(world, daemon):
    async with open_tcp(world, upgrade(world)) as (stream, _):
        await stream.send_all(frame(b"x" * 600_000, final=False) + frame(b"x" * 600_000, opcode=0, final=False))
        assert (await read_to_end(stream))[2:4] == (1009).to_bytes(2)


async def test_a_client_that_stops_reading_holds_up_neither_others_nor_the_shutdown(world):
    async with trio.open_nursery() as nursery:

        async def stalled(ref, task_status):
            watch = request("events.watch", {"session": {"project_id": ref.project_id, "thread_id": ref.thread_id}})
            async with open_tcp(world, upgrade(world)) as (stream, _):
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                await stream.send_all(frame(watch))
                task_status.started()
                await trio.sleep_forever()

        async with world.daemon() as daemon, open_talk(world) as talk:
            await nursery.start(stalled, talk.ref)
            assert (await talk.turn(["x" * 30_000] * 300)).status == "completed"
        assert {holder.cleanup for holder in daemon.lifecycle.holders} == {"clean"}
        nursery.cancel_scope.cancel()


async def test_a_client_that_asks_without_reading_is_closed_with_1013(world, daemon):
    async with open_tcp(world, upgrade(world)) as (stream, _):
        await stream.send_all(frame(b"?") * 5_000_000)  # more than the system holds, so it reads nothing meanwhile
        assert (await read_to_end(stream))[-2:] == (1013).to_bytes(2)


async def test_a_client_that_offers_http2_is_served(world, daemon):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk"
    asking = f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n{offer}\r\n\r\n"
    async with open_tcp(world, asking.encode()) as (stream, head):
        assert head.startswith(b"HTTP/1.1 101")
        received = b""
        async for chunk in stream:
            received += chunk
            if b'{"ok":true}' in received:
                break
        assert b'{"ok":true}' in received


async def test_compression_is_declined(world, daemon):
    async with open_tcp(world, upgrade(world, Sec_WebSocket_Extensions="permessage-deflate")) as (_, head):
        assert b" 101 " in head
        assert b"deflate" not in head


async def test_an_idle_websocket_stays_open(world, mock_clock):
    mock_clock.rate = 1
    async with world.daemon(), open_raw(world) as raw:
        await raw.call("project.list")
        mock_clock.jump(3600)
        assert "result" in await raw.call("project.list")


async def test_a_burst_of_connections_fits_in_the_backlog(world, daemon):
    with ExitStack() as stack:  # this blocks the daemon, so none is accepted meanwhile
        burst = [stack.enter_context(socket.create_connection(("127.0.0.1", world.port), 5)) for _ in range(400)]
        assert all(each.getpeername() for each in burst)


async def test_connections_past_the_limit_are_dropped_at_once(world):
    async with world.daemon(profile=Profile(connections=1, threads=1, active_runs=1)), open_raw(world) as first:
        async with open_tcp(world, b"") as (_, head):
            assert head == b""
        assert "result" in await first.call("project.list")
