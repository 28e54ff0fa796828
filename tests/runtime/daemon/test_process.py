"""The daemon as a real process, with real signals."""

import json
import os
import re
import signal
import socket
import sqlite3
import stat
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from synapse.client import events
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Refusal
from tests.harness.raw import open_raw
from tests.harness.script import Refuse, shell
from tests.harness.talk import open_talk
from tests.harness.world import KEY, PATIENCE_S, PROGRAMS, processes_with, until

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]

# The daemon, with code of the test's own that runs as its `http` module starts and stops.
WITH_HOOKS = """
import signal, threading, trio
from contextlib import asynccontextmanager
from synapse.runtime.daemon.entry import main
from synapse.runtime.daemon.modules import foundation

open_http = foundation.open_http

@asynccontextmanager
async def hooked():
    async with open_http() as http:
        {starting}
        yield http
        {stopping}

foundation.open_http = hooked
main()
"""

# One of the two ways to run the daemon, with a signal that arrives as it imports Trio.
SIGNAL_DURING_IMPORTS = """
import runpy, signal, sys

def on_event(event, arguments):
    if event == "import" and arguments[0] == "trio":
        signal.raise_signal({number})

sys.addaudithook(on_event)
runpy.{run}
"""


def with_hooks(starting="pass", stopping="pass"):
    return sys.executable, "-c", WITH_HOOKS.format(starting=starting, stopping=stopping)


def assert_stopped_whole(world):
    stopped = re.findall(r"(\w+) stopped: clean", world.state.log.read_text())
    assert stopped == [module.name for module in reversed(MODULES[1:])]  # The log cannot tell of its own closing.
    assert not world.state.discovery.exists()


def assert_refused(done, refusal):
    assert (done.returncode, done.stdout or "", done.stderr) == (2, "", f"synapse-runtime: {refusal.value}\n")


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_it_announces_itself_once_and_leaves_cleanly_on_a_signal(world, number):
    with world.process("synapse-runtime") as process:
        line = process.stdout.readline()
        ready = json.loads(line)
        discovery = json.loads(world.state.discovery.read_text())
        assert line == json.dumps(ready, separators=(",", ":")) + "\n"
        assert len(discovery.pop("instance_id")) == 32
        assert discovery == ready
        assert datetime.fromisoformat(ready.pop("started_at")).tzinfo == UTC
        socket.create_connection((ready["host"], ready.pop("port"))).close()
        assert ready == {"schema_version": 1, "pid": process.pid, "host": "127.0.0.1"}
        assert {stat.S_IMODE(path.stat().st_mode) for path in world.state.path.iterdir() if path.is_file()} == {0o600}
        process.send_signal(number)
        assert process.communicate() == ("", "")
        assert process.returncode == 0
    assert not world.state.discovery.exists()


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_during_the_start_gives_one_whole_shutdown(world, number):
    done = world.run(*with_hooks(starting=f"signal.raise_signal({number})"))
    assert (done.returncode, done.stderr) == (0, "")
    assert_stopped_whole(world)


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_second_signal_does_not_cut_the_shutdown_short(world, number):
    with world.process(*with_hooks(stopping=f"signal.raise_signal({number})")) as process:
        assert process.stdout.readline()
        process.terminate()
        assert process.communicate() == ("", "")
    assert process.returncode == 0
    assert_stopped_whole(world)


def test_signals_right_up_to_the_exit_leave_the_status_alone(world):
    with world.daemon_process() as process:
        while process.poll() is None:
            process.terminate()
            time.sleep(0.001)
        assert (process.returncode, process.stderr.read()) == (0, "")


@pytest.mark.parametrize("number", STOP_SIGNALS)
@pytest.mark.parametrize(
    "run",
    [f"run_path({str(PROGRAMS / 'synapse-runtime')!r}, run_name='__main__')", "run_module('synapse.runtime.daemon')"],
    ids=["program", "module"],
)
def test_a_signal_during_the_imports_ends_it_quietly(world, run, number):
    done = world.run(sys.executable, "-c", SIGNAL_DURING_IMPORTS.format(number=number, run=run))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not world.state.path.exists()


def test_a_closer_that_is_stuck_in_a_thread_cannot_keep_the_process_alive(world):
    stuck = "await trio.to_thread.run_sync(threading.Event().wait)"
    with world.process(*with_hooks(stopping=stuck)) as process:
        assert process.stdout.readline()
        process.terminate()
        assert process.wait(PATIENCE_S) == 1
        assert process.stderr.read() == f"synapse-runtime: {Refusal.STOP.value}\n"
    log = world.state.log.read_text()
    assert "http stopped: abandoned" in log
    assert "lease stopped: clean" in log


def test_it_runs_as_a_module_too(world):
    with world.process(sys.executable, "-m", "synapse.runtime.daemon") as process:
        assert json.loads(process.stdout.readline())["pid"] == process.pid


def test_the_lock_alone_decides_who_runs(world):
    with world.daemon_process() as first:
        discovery = world.state.discovery.read_bytes()
        world.state.discovery.unlink()
        assert_refused(world.run("synapse-runtime"), Refusal.ALREADY_RUNNING)
        world.state.discovery.write_bytes(discovery.replace(b"%d" % first.pid, b"%d" % os.getpid()))
    assert world.state.running_url() is None
    with world.daemon_process() as second:
        assert world.state.read_discovery().pid == second.pid


def test_it_takes_its_previous_port_while_that_is_free(world):
    with world.daemon_process() as first:
        port = first.ready["port"]
    with world.daemon_process() as second:
        assert second.ready["port"] == port
    with socket.create_server(("127.0.0.1", port)):
        assert_refused(world.run("synapse-runtime", "--port", port), Refusal.BIND)
        with world.daemon_process() as third:
            assert third.ready["port"] != port


@pytest.mark.parametrize("arguments", [["--token", "sk-secret"], ["stop"], ["--port", "70000"], ["--profile", "big"]])
def test_a_bad_command_line_is_not_quoted(world, arguments):
    assert_refused(world.run("synapse-runtime", *arguments), Refusal.USAGE)


def test_bad_settings_give_a_fixed_text_and_the_detail_goes_to_the_log(world):
    world.configure("modle = 1")
    assert_refused(world.run("synapse-runtime"), Refusal.SETTINGS)
    assert "config.toml: unknown key `modle`" in world.state.log.read_text()


def test_an_open_state_directory_is_refused(world):
    world.state.path.mkdir(0o755)
    assert_refused(world.run("synapse-runtime"), Refusal.STATE_DIR)


def test_a_failed_ready_line_rolls_the_start_back(world):
    with open("/dev/full", "w") as full:
        assert_refused(world.run("synapse-runtime", stdout=full), Refusal.ANNOUNCE)
    assert not world.state.discovery.exists()


def test_a_newer_or_damaged_database_is_left_untouched(world):
    world.state.path.mkdir(0o700)
    path = world.state.path / "catalog.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    for content, refusal in ((path.read_bytes(), Refusal.NEWER_DATABASE), (b"not a database" * 99, Refusal.DATABASE)):
        path.write_bytes(content)
        assert_refused(world.run("synapse-runtime"), refusal)
        assert path.read_bytes() == content


async def test_sigterm_in_a_command_ends_it_and_says_goodbye(world):
    marker = f"300.{time.time_ns()}"
    with world.daemon_process() as process:
        async with open_talk(world) as talk, open_raw(world) as raw:
            await talk.begin(shell(f"sleep {marker} | cat"), mode="full")
            await until(lambda: processes_with(f"sleep\0{marker}"))
            process.terminate()
            assert await raw.close_code() == 1001
            await until(lambda: process.poll() is not None)
        assert (process.returncode, process.stderr.read()) == (0, "")
    assert not processes_with(marker)


def supervisors_of(daemon):
    listings = Path(f"/proc/{daemon.pid}/task").glob("*/children")
    children = [int(pid) for listing in listings for pid in listing.read_text().split()]
    return [pid for pid in children if pid in processes_with("command-supervisor")]


async def test_a_run_outlives_the_supervisor_and_the_next_command_gets_a_new_one(world):
    waiting = shell("touch started; until [ -e go ]; do sleep 0.01; done")
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            await talk.begin(waiting, "done", mode="full")
            await until((world.work / "started").exists)
            [first] = supervisors_of(daemon)
            os.kill(first, signal.SIGKILL)
            await until(lambda: not supervisors_of(daemon))
            world.write("go", "")
            await talk.until(events.TurnCompleted)
            assert world.sql("SELECT status FROM runs") == [("succeeded",)]
            result = await talk.result(shell("echo again"), mode="full")
            assert "again" in result.output
            [second] = supervisors_of(daemon)
            assert second != first


async def test_the_log_holds_no_secret_and_no_content(world):
    with world.daemon_process():
        async with open_talk(world) as talk, open_raw(world, authorization=["Bearer wrong-secret"]) as raw:
            await raw.close_code()
            await talk.turn("private answer", text="private prompt")
            assert KEY not in (await talk.turn(Refuse(401, f"bad key {KEY}"))).error
    log = world.state.log.read_text()
    assert talk.turn_id in log
    assert not [secret for secret in (world.token, KEY, "wrong-secret", "private") if secret in log]
