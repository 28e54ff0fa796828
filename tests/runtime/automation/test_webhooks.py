"""Webhooks, from a run's event to a receiver that checks the signature."""

import socket

import pytest
import trio

from synapse.client import events, wire
from synapse.runtime.dispatcher import Dispatcher
from tests.harness.receiver import SECRET
from tests.harness.script import Refuse, write
from tests.harness.talk import open_talk
from tests.harness.world import PATIENCE_S, until

pytestmark = pytest.mark.both_stores


def fails_once():
    """Make an `is_failing` for a receiver that refuses only its first message."""
    answers = iter([True])
    return lambda: next(answers, False)


async def test_endings_and_approvals_arrive_in_order_and_a_dead_address_delays_nothing(world, talk, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f'[webhooks.dead]\nurl = "http://127.0.0.1:{silent.getsockname()[1]}"\nsecret = "{SECRET}"\n'
        world.configure(tables=dead + receiver.settings())
        await talk.begin(write("private", ""), "private", text="private", mode="ask")
        await talk.until(events.TurnWaitingApproval)
        await talk.decide("allow_once")
        await talk.until(events.Ending)
        await talk.turn(Refuse(400, "private"))
        await until(lambda: len(receiver.messages) == 3)
    assert receiver.types() == ["run.waiting", "run.succeeded", "run.failed"]
    assert receiver.messages[-1]["data"]["runId"] == talk.turn_id
    assert "private" not in str(receiver.messages)


async def test_it_is_tried_again_across_a_restart_and_can_be_inspected_and_sent_again(world, receiver, monkeypatch):
    world.configure(tables=receiver.settings(more="content = true"))
    receiver.is_failing = lambda: True
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn("first")
        await talk.turn("second")
        await until(lambda: world.sql("SELECT 1 FROM deliveries"))
        found = (await talk.client.call(wire.daemon.Diagnose())).capabilities
        [health] = [each for each in found if each.capability == "webhook me"]
        assert (health.state, health.detail) == ("degraded", "it answered 500")
    receiver.is_failing = lambda: False
    monkeypatch.setattr("synapse.runtime.dispatcher.RETRY_DELAYS_S", (0,))
    async with world.daemon():
        await until(lambda: len(receiver.messages) == 2)
    assert "run.succeeded  delivered" in world.synapse("webhooks").stdout
    assert world.synapse("webhooks", "resend", "me", "1").returncode == 0
    assert [each["data"]["answer"] for each in receiver.messages] == ["first", "second", "first"]
    assert len(receiver.types()) == 2


async def test_an_old_event_is_given_up_so_that_later_ones_go_out(world, talk, receiver, monkeypatch):
    monkeypatch.setattr("synapse.runtime.dispatcher.GIVE_UP_AFTER_S", 0)
    world.configure(tables=receiver.settings())
    receiver.is_failing = fails_once()
    await talk.turn()
    await talk.turn(Refuse(400))
    assert await until(receiver.types) == ["run.failed"]


def test_a_command_that_hosts_the_daemon_delivers_before_it_leaves(world, receiver):
    world.configure(tables=receiver.settings())
    world.synapse("run", "go")
    assert receiver.types() == ["run.succeeded"]


def test_a_project_cannot_name_an_address(world, receiver):
    world.write(".synapse/config.toml", receiver.settings())
    assert "[webhooks] belongs in" in world.synapse("run", "go").stderr


async def test_a_lane_that_waits_to_try_again_keeps_no_host_from_leaving(world, daemon, talk, receiver, monkeypatch):
    monkeypatch.setattr("synapse.runtime.dispatcher.RETRY_DELAYS_S", (3600,))
    world.configure(tables=receiver.settings())
    receiver.is_failing = lambda: True
    dispatcher = daemon.capabilities[Dispatcher]
    with trio.fail_after(PATIENCE_S):
        for _ in range(2):  # the second run's ending is announced while the lane waits
            await talk.turn()
            await dispatcher.drain()
    assert world.sql("SELECT position, status FROM deliveries") == [(1, "retrying")]


async def test_sending_one_by_hand_frees_those_behind_it(world, talk, receiver, monkeypatch):
    monkeypatch.setattr("synapse.runtime.dispatcher.RETRY_DELAYS_S", (3600,))
    world.configure(tables=receiver.settings())
    receiver.is_failing = fails_once()
    await talk.turn()
    await talk.turn(Refuse(400))
    await until(lambda: world.sql("SELECT 1 FROM deliveries"))
    await talk.client.call(wire.unattended.Redeliver("me", 1))
    await until(lambda: receiver.types() == ["run.succeeded", "run.failed"])
