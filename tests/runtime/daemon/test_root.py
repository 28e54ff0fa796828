"""The real modules, composed in this process."""

import logging
import os
import re
import signal
import ssl
import sys
import traceback

import msgspec
import pytest
import trio
import trustme

from synapse.client import connect, events, wire
from synapse.models.client import ModelClient
from synapse.runtime.daemon import logfile, signals
from synapse.runtime.daemon.lease import hold_lease
from synapse.runtime.daemon.options import Options, Refusal, StartRefused
from synapse.runtime.daemon.root import open_daemon
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.runtime.transport.server import RuntimeWebSocketServer
from synapse.statedir import lock_first_byte
from tests.harness.raw import open_raw
from tests.harness.script import Hold, Refuse
from tests.harness.talk import open_talk, refused
from tests.harness.world import until

CHAIN = [
    "RuntimeWebSocketServer",
    "AccessControlledAgentRuntimeService",
    "LocalAgentRuntimeService",
    "RuntimeManagerRouter",
    "RuntimeManager",
    "SessionRuntime",
    "AgentTurnRuntime",
]


def open_files():
    return {os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")}


def count_tasks():
    return trio.lowlevel.current_statistics().tasks_living


async def test_it_stops_in_the_stated_order_and_leaves_nothing_open(world):
    files_before = open_files()
    tasks_before = count_tasks()
    handler_before = signal.getsignal(signal.SIGTERM)
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn()
        await talk.begin(["mid", Hold()])
        await talk.until(events.AnswerDelta)
    stopped = re.findall(r"(\w+) stopped: clean", world.state.log.read_text())
    order = ["signals", "server", "router", "catalog", "lease"]
    assert [name for name in stopped if name in order] == order
    await until(lambda: not world.model.sockets)  # The fake's ends of the connections close after ours.
    # A path under /fd/ is the descriptor of the listing itself, which has closed by the time it is resolved.
    assert {path for path in open_files() - files_before if not re.search(r"/fd/\d+$", path)} == set()
    assert count_tasks() == tasks_before
    assert signal.getsignal(signal.SIGTERM) == handler_before


async def test_a_turn_passes_down_the_one_chain(world, talk, monkeypatch):
    def trace(owner, name):
        original = getattr(owner, name)

        async def traced(*arguments, **options):
            frames = [frame for frame, _ in traceback.walk_stack(None)][::-1]
            callers.extend(type(frame.f_locals["self"]).__name__ for frame in frames if "self" in frame.f_locals)
            callers.append(owner.__name__)
            return await original(*arguments, **options)

        monkeypatch.setattr(owner, name, traced)

    callers = []
    trace(RuntimeWebSocketServer, "_serve_wire")
    trace(RuntimeManagerRouter, "manager")
    trace(RuntimeManager, "session")
    trace(SessionRuntime, "submit")
    trace(ModelClient, "call")
    async with world.connect() as client:
        await client.call(wire.turns.SubmitTurn(talk.ref, "go"))
    await talk.until(events.TurnCompleted)
    assert [name for name in dict.fromkeys(callers) if name in CHAIN] == CHAIN


async def test_each_project_has_its_own_manager_and_agent_factory(world, daemon, client):
    ids = [(await client.new_session(folder)).project_id for folder in (world.work, world.root / "home")]
    first, second = [await daemon.router.manager(each) for each in ids]
    assert [first.project_id, second.project_id] == ids
    assert first.make_agent is not second.make_agent
    for near_miss in (ids[0][:-1], f"{ids[0]} ", str(world.work)):
        with refused("not_found"):
            await client.call(wire.sessions.ListSessions(near_miss))


async def test_a_client_that_leaves_takes_its_watches_and_their_tasks_with_it(world, daemon, talk):
    session = await daemon.router.session(talk.ref.project_id, talk.ref.thread_id)
    await talk.turn()
    watchers_before = session.watchers
    tasks_before = count_tasks()
    async with open_raw(world) as raw:
        await raw.call("events.watch", session=msgspec.to_builtins(talk.ref), after=talk.events[-1].sequence)
        assert session.watchers == watchers_before + 1
    await until(lambda: session.watchers == watchers_before and count_tasks() <= tasks_before)


async def test_a_timeline_adds_nothing_to_what_listing_runs_needs(world, talk, http, runs):
    await talk.turn()
    await http.get(runs)
    schema_before = world.sql("SELECT name FROM sqlite_master")
    tasks_before = count_tasks()
    files_before = open_files()
    modules_before = set(sys.modules)
    for path in [f"{runs}/{talk.turn_id}/events", "/health"] * 10:
        assert (await http.get(path)).status_code == 200
    await until(lambda: count_tasks() <= tasks_before)  # so no timer or watcher
    await until(lambda: len(open_files()) <= len(files_before))  # so no connection, listener or process
    assert world.sql("SELECT name FROM sqlite_master") == schema_before  # so no table or index
    assert set(sys.modules) == modules_before  # so no package
    assert wire.runs.ListRunEvents.needs is wire.runs.ListRuns.needs  # so no authority
    world.sql("DELETE FROM events")
    assert (await http.get(f"{runs}/{talk.turn_id}/events")).json()["events"] == []  # so no cache


async def test_the_discovery_file_is_replaced_whole(world):
    world.state.path.mkdir(0o700)
    world.state.discovery.write_text("stale")
    with world.state.discovery.open() as earlier:
        async with world.daemon():
            assert (earlier.read(), world.state.read_discovery().pid) == ("stale", os.getpid())


async def test_it_removes_only_its_own_discovery_file(world):
    async with world.daemon():
        ours = world.state.read_discovery().instance_id
        world.state.discovery.write_text(world.state.discovery.read_text().replace(ours, "another"))
    assert world.state.read_discovery().instance_id == "another"


async def test_health_is_per_capability_and_follows_the_facts(world, talk):
    async def states():
        diagnosis = await talk.client.call(wire.daemon.Diagnose())
        return {each.capability: each.state for each in diagnosis.capabilities if each.state != "ready"}

    assert await states() == {}
    await talk.turn(Refuse(400))
    assert await states() == {f"provider {world.model.url}": "degraded"}
    await talk.turn()
    assert await states() == {}
    world.config.write_text("")
    assert await states() == {"model": "unavailable"}
    with refused("invalid_settings", "No model is set up"):
        await talk.begin()
    assert len(await talk.history()) == 3


async def test_beyond_loopback_it_needs_tls_or_the_word_that_a_proxy_has_it(world):
    # No machine has this address, so nothing is ever exposed: passing the check shows as a failed bind.
    for tables, refusal in (("", Refusal.NEEDS_TLS), ("[server]\nbehind_tls_proxy = true", Refusal.BIND)):
        world.configure(tables=tables)
        async with open_daemon(Options(world.state, host="192.0.2.1")) as daemon:
            with pytest.raises(StartRefused) as caught:
                await daemon.lifecycle.start()
        assert caught.value.refusal is refusal


async def test_with_tls_local_and_remote_clients_connect(world):
    authority = trustme.CA()
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(world.config.parent / "tls.pem")
    world.configure(tables='[server]\ntls_certificate = "tls.pem"')
    async with world.daemon(), open_talk(world) as talk:
        assert (await talk.turn()).final_text == "ok"
        async with connect(url=f"wss://localhost:{world.port}", token=world.token, tls=trusting) as remote:
            assert (await remote.call(wire.projects.ListProjects())).total == 1
    assert "PRIVATE" not in world.state.certificate.read_text()


async def test_the_token_can_live_in_any_folder(world):
    path = world.root / "shared/token"
    path.parent.mkdir()
    path.parent.chmod(0o755)
    path.touch(0o600)
    path.write_text("my own token\n")
    async with world.daemon(token_file=path), connect(world.state.path, token_file=path) as client:
        assert (await client.call(wire.projects.ListProjects())).total == 0
    assert not world.state.token.exists()


async def test_only_a_daemon_of_its_own_is_told_that_a_command_is_hosting(tmp_path, autojump_clock):
    async def refusal(*, holder_is_hosted, hosted):
        async with hold_lease(tmp_path / "lock", hosted=holder_is_hosted):
            with pytest.raises(StartRefused) as caught:
                async with hold_lease(tmp_path / "lock", hosted=hosted):
                    pass
        return caught.value.refusal

    assert await refusal(holder_is_hosted=True, hosted=False) is Refusal.COMMAND_IS_HOSTING
    assert await refusal(holder_is_hosted=True, hosted=True) is Refusal.ALREADY_RUNNING
    assert await refusal(holder_is_hosted=False, hosted=False) is Refusal.ALREADY_RUNNING


async def test_the_windows_lock_takes_one_byte_without_waiting(tmp_path, autojump_clock):
    held = set()

    def locking(descriptor, mode, size):
        region = os.lseek(descriptor, 0, os.SEEK_CUR), size, mode
        if region in held:
            raise PermissionError
        held.add(region)

    def lease():
        return hold_lease(tmp_path / "lock", lambda descriptor: lock_first_byte(descriptor, locking, 2))

    async with lease():
        with pytest.raises(StartRefused, match="is held"):
            async with lease():
                pass
    assert held == {(0, 1, 2)}


class Windows:
    SIGINT, SIGTERM, SIGBREAK = 2, 15, 21


def test_all_stop_signals_share_one_handler_and_the_old_handlers_return():
    handlers = {2: "a", 15: "b", 21: "c"}

    def install(number, handler):
        previous = handlers[number]
        handlers[number] = handler
        return previous

    received = []
    with signals.handling(signals.stop_signals(Windows), received.append, install):
        for number, handler in handlers.items():
            handler(number, None)
    assert received == [2, 15, 21]
    assert handlers == {2: "a", 15: "b", 21: "c"}

    del handlers[21]  # So the third install fails.
    with pytest.raises(KeyError), signals.handling(signals.stop_signals(Windows), received.append, install):
        pass
    assert handlers == {2: "a", 15: "b"}


def test_the_log_rotates_and_masks_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "MAX_BYTES", 500)
    with logfile.open_log(tmp_path / "daemon.log") as secrets:
        secrets.add("hunter2-hunter2")
        for _ in range(100):
            logging.getLogger("synapse.test").info("saw hunter2-hunter2")
    logs = [path.read_text() for path in tmp_path.iterdir()]
    assert len(logs) == logfile.OLD_FILES + 1
    assert all("saw [secret]" in log and "hunter2" not in log and len(log) <= 500 for log in logs)
