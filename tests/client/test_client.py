"""The Python client, against a real daemon."""

import socket

import pytest
import trio

from synapse.client import ConnectionLost, NoDaemon, Refused, connect, connect_blocking, events, wire
from tests.harness.script import Hold
from tests.harness.talk import open_talk, refused


async def test_run_gives_one_turns_events_through_its_ending(talk):
    hold = Hold()
    await talk.begin([hold, "first"], "second")
    async with talk.client.run(wire.turns.SubmitTurn(talk.ref, "next", queue=True)) as turn:
        hold.released.set()
        found = [event.decode() async for event in turn]
    assert isinstance(found[0], events.TurnQueued)
    assert found[-1].final_text == "second"


async def test_a_watch_that_is_read_late_misses_nothing(talk, monkeypatch):
    monkeypatch.setattr("synapse.client.watch.MAX_UNREAD_BYTES", 1000)
    async with talk.client.watch(talk.ref) as late:
        for _ in range(5):
            await talk.turn("x" * 500)
        assert [await anext(late) for _ in talk.events] == talk.events


async def test_more_calls_than_the_wire_takes_at_once_wait_their_turn(talk):
    views = []

    async def get():
        views.append(await talk.view())

    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(get)
    assert len(views) == 200


async def test_each_way_to_fail_has_its_own_error(world):
    with pytest.raises(NoDaemon, match="synapse-runtime"):
        await world.connect().__aenter__()
    async with world.daemon() as daemon, open_talk(world, reconnect_s=0.1) as talk:
        with pytest.raises(Refused):
            await connect(world.state.path, token="wrong").__aenter__()
        await daemon.lifecycle.shutdown()
        with pytest.raises(ConnectionLost):
            await talk.until(events.Ending)


async def test_a_server_that_never_answers_is_named_as_that(autojump_clock):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"ws://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(NoDaemon, match=f"{url}: no answer"):
            await connect(url=url, token="any").__aenter__()


def test_the_blocking_form(world):
    world.model.script(["Hel", "lo"])
    with world.daemon_process(), connect_blocking() as client:
        session = client.new_session(world.work)
        with client.run(wire.turns.SubmitTurn(session, "hi")) as turn:
            payloads = [event.decode() for event in turn]
        assert payloads[-1].final_text == "Hello"
        with refused("no_active_turn"):
            client.call(wire.turns.CancelTurn(session, "gone"))
    with pytest.raises(NoDaemon), connect_blocking():
        pass
