"""The real list of modules, and what a module that joins it can rely on."""

import re
import socket
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest
import trio

import synapse
from synapse.client import events, wire
from synapse.runtime.composition import CompositionError, Module
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Options
from synapse.runtime.daemon.root import open_daemon
from synapse.runtime.dispatcher import Consumer
from synapse.runtime.placement import Elsewhere
from synapse.runtime.scheduler import SchedulerJob
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Operations
from synapse.store.store import Store
from tests.harness.talk import open_talk, refused
from tests.harness.world import PATIENCE_S, until


@asynccontextmanager
async def daemon_with(world, *declarations, after="catalog"):
    extra = Module("extra", lambda context: nullcontext(), (after,), requires=(Store,), registers=declarations)
    place = [module.name for module in MODULES].index(after) + 1
    modules = *MODULES[:place], extra, *MODULES[place:]
    async with open_daemon(Options(world.state, port=0), modules=modules) as daemon:
        await daemon.lifecycle.start()
        yield daemon
        await daemon.lifecycle.shutdown()


def consumer(handle):
    return Consumer("extra", events.ENDING_KINDS, Store, lambda store: ["lane"], handle)


def stopped(world):
    return re.findall(r"(\w+) stopped: clean", world.state.log.read_text())


def test_each_operation_has_exactly_one_handler():
    subjects = [each for module in MODULES for each in module.registers if isinstance(each, Operations)]
    handled = [request.method for subject in subjects for request in subject.handlers]
    of_the_connection = ["protocol.negotiate", "events.watch", "events.unwatch"]
    assert sorted(handled + of_the_connection) == sorted(wire.METHODS)


async def test_a_handler_that_needs_what_its_module_does_not_declare_stops_the_start(world):
    operations = Operations()

    @operations.handler
    async def greedy(request: wire.sessions.GetGoal, store: Store, keyring: Keyring) -> None:
        pass

    with pytest.raises(CompositionError, match=r"extra does not require .*Keyring"):
        async with daemon_with(world, operations):
            pass


@pytest.mark.both_stores
async def test_a_handler_cannot_have_its_request_sent_on_and_handled_again(world):
    operations = Operations()
    times_handled = []

    @operations.handler
    async def restless(request: wire.sessions.GetGoal) -> None:
        times_handled.append(1)
        if len(times_handled) == 1:
            raise Elsewhere(None)

    async with daemon_with(world, operations, after="service"), open_talk(world) as talk:
        with refused("conflict"):
            await talk.call(wire.sessions.GetGoal)
    assert len(times_handled) == 1


def test_no_code_is_discovered_or_reloaded():
    finders = re.compile(r"entry_points|pkgutil|__subclasses__|spec_from_file|importlib\.reload")
    assert [path for path in Path(synapse.__file__).parent.rglob("*.py") if finders.search(path.read_text())] == []


async def test_the_log_and_the_diagnosis_account_for_every_module(world):
    async with world.daemon(), world.connect() as client:
        reports = (await client.call(wire.daemon.Diagnose())).resources
    declared = [(module.name, resource.name, "running") for module in MODULES for resource in module.resources]
    assert [(each.owner, each.name, each.state) for each in reports] == declared
    started = re.findall(r"(\w+) started, with [\d.]+ s to stop", world.state.log.read_text())
    assert started == [module.name for module in MODULES]
    assert stopped(world) == list(reversed(started[1:]))  # The log cannot tell of its own closing.


async def test_a_job_that_fails_runs_again_and_the_scheduler_ends_it_before_the_router(world, monkeypatch):
    async def work(store):
        attempts.append(store)
        if len(attempts) == 1:
            raise ValueError("a bug")
        try:
            await trio.sleep_forever()
        finally:
            stopped_before.extend(stopped(world))

    attempts = []
    stopped_before = []
    monkeypatch.setattr("synapse.runtime.scheduler.RETRY_S", 0)
    async with daemon_with(world, SchedulerJob("extra", (Store,), work, first_after_s=0)) as daemon:
        await until(lambda: len(attempts) == 2)
        assert attempts == [daemon.capabilities[Store]] * 2
    assert "server" in stopped_before
    assert "scheduler" not in stopped_before


async def test_a_consumer_that_breaks_is_tried_again_and_stops_nothing(world, monkeypatch):
    async def handle(store, lane, item):
        attempts.append(item.run_id)
        if len(attempts) == 1:
            raise ValueError("private")
        return "done"

    attempts = []
    monkeypatch.setattr("synapse.runtime.dispatcher.RETRY_DELAYS_S", (3600,))
    async with daemon_with(world, consumer(handle)) as daemon, open_talk(world) as talk:
        await talk.turn()
        first = talk.turn_id
        await until(lambda: world.sql("SELECT 1 FROM deliveries") or daemon.lifecycle.errors)
        assert world.sql("SELECT status, result FROM deliveries") == [
            ("retrying", "internal error (ValueError); see daemon.log")
        ]
        await talk.turn()
    monkeypatch.setattr("synapse.runtime.dispatcher.RETRY_DELAYS_S", (0,))
    async with daemon_with(world, consumer(handle)):
        await until(lambda: attempts == [first, first, talk.turn_id])


async def test_the_dispatcher_drains_after_the_listener_has_failed(world, monkeypatch):
    async def handle(store, lane, item):
        await until(lambda: "router" in stopped(world))
        return "done"

    async def fail(listener):
        raise OSError("the listener broke")

    async def lose_the_listener():
        async with daemon_with(world, consumer(handle)) as daemon:
            async with open_talk(world) as talk:
                await talk.turn()
            port = world.port
            monkeypatch.setattr(trio.SocketListener, "accept", fail)
            socket.create_connection(("127.0.0.1", port)).close()
            await daemon.lifecycle.wait_stopped()

    monkeypatch.setattr("synapse.runtime.dispatcher.DRAIN_S", PATIENCE_S)
    with pytest.raises(OSError, match="the listener broke"):
        await lose_the_listener()
    assert world.sql("SELECT status FROM deliveries") == [("delivered",)]


async def test_a_consumer_that_hangs_is_stopped_and_loses_nothing(world, monkeypatch):
    async def handle(store, lane, item):
        attempts.append(item.run_id)
        await trio.sleep_forever()

    attempts = []
    monkeypatch.setattr("synapse.runtime.dispatcher.DRAIN_S", 0)
    async with daemon_with(world, consumer(handle)), open_talk(world) as talk:
        await talk.turn()
        await until(lambda: attempts)
    assert "dispatcher" in stopped(world)
    async with daemon_with(world, consumer(handle)):
        await until(lambda: attempts == [talk.turn_id] * 2)
