"""Shell commands and jobs: their output, and that none of their processes is left behind."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import tracemalloc
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from synapse.client import events, wire
from synapse.statedir import resolved_catalog_path
from synapse.workspace.local import LocalWorkspaces
from tests.harness.script import Hold, call, shell
from tests.harness.talk import open_talk
from tests.harness.world import PATIENCE_S, processes_with, until

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]
in_each_mode = pytest.mark.parametrize("mode", ["workspace", "full"])


class Sleepers:
    """Three processes that ignore SIGTERM: one in a session of its own, one orphaned, and one in a pipeline."""

    def __init__(self):
        seconds = f"300.{os.getpid()}{random.SystemRandom().randrange(10**9)}"
        self._marker = f"sleep\0{seconds}"
        self.command = f"trap '' TERM; setsid sleep {seconds} & (sleep {seconds} &); sleep {seconds} | cat"

    def __len__(self):
        return len(processes_with(self._marker))


@pytest.fixture
def sleepers():
    return Sleepers()


@in_each_mode
async def test_a_timeout_leaves_no_process(talk, sleepers, mode):
    result = await talk.result(shell(f"echo began; {sleepers.command}", timeout_s=0.5), mode=mode)
    assert result.output.startswith("began\n[Killed at its timeout")
    assert len(sleepers) == 0


@in_each_mode
@pytest.mark.parametrize("background", [False, True])
async def test_a_cancel_leaves_no_process(talk, sleepers, mode, background):
    await talk.begin(shell(sleepers.command, background=background), call("job", id=1, wait_s=60), mode=mode)
    await until(lambda: len(sleepers) == 3)
    await talk.cancel()
    await talk.until(events.TurnCancelled)
    assert len(sleepers) == 0


@in_each_mode
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_the_daemons_death_leaves_no_process(world, sleepers, mode, number):
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            await talk.begin(shell(sleepers.command), mode=mode)
            await until(lambda: len(sleepers) == 3)
        daemon.send_signal(number)
        daemon.wait(PATIENCE_S)
        await until(lambda: len(sleepers) == 0)


async def test_a_command_that_kills_its_parent_does_not_get_away(talk, sleepers):
    result = await talk.result(shell(f"({sleepers.command}) & kill -9 $PPID; wait"), mode="full")
    assert "outcome is unknown" in result.output
    await until(lambda: len(sleepers) == 0)
    assert (await talk.result(shell("echo next"), mode="full")).output == "next"


@in_each_mode
async def test_a_leftover_child_holds_nothing_up_and_ends_with_the_session(talk, sleepers, mode):
    result = await talk.result(shell(f"({sleepers.command}) & echo ok"), mode=mode)
    assert result.output == "ok\n[Exit code 0. What it left running is job 1]"
    await until(lambda: len(sleepers) == 3)
    await talk.call(wire.sessions.CloseSession)
    assert len(sleepers) == 0


@in_each_mode
async def test_a_command_never_waits_for_a_person(world, talk, mode):
    world.commit()
    stdin, terminal, editor, pager, failure = await talk.results(
        shell("cat"),
        shell("read line < /dev/tty"),
        shell("git commit --allow-empty"),
        shell("git log"),
        shell("exit 7"),
        mode=mode,
    )
    assert not stdin.error
    assert terminal.error
    assert editor.error
    assert not pager.error
    assert failure.error
    assert failure.output == "[Exit code 7]"


async def test_a_background_job_is_read_and_stopped(world, talk, sleepers):
    command = f"until [ -e go ]; do sleep 0.01; done; echo later; {sleepers.command}"
    assert (await talk.result(shell(command, background=True))).output == "[Running as job 1]"
    world.write("go", "")
    await until(lambda: len(sleepers) == 3)

    stopped, again, unknown = await talk.results(call("job", id=1, stop=True), call("job", id=1), call("job", id=9))
    assert "later" in stopped.output + again.output
    assert stopped.output.endswith("[Stopped]")
    assert len(sleepers) == 0
    assert "There is no job 9" in unknown.output


async def test_output_is_seen_live(world, talk):
    await talk.begin(shell("echo early; until [ -e go ]; do sleep 0.01; done; echo late"))
    assert (await talk.until(events.ToolOutput)).text == "early\n"
    world.write("go", "")
    assert (await talk.until(events.ToolFinished)).output == "early\nlate"


async def test_long_output_keeps_its_ends_and_the_rest_is_read_on_request(talk):
    ends, middle = await talk.results(shell("seq 100000"), call("job", id=1, offset=8000))
    assert ends.output.startswith("1\n2\n")
    assert ends.output.endswith("\n100000")
    assert "job(id=1, offset=8000)" in ends.output
    whole = "".join(f"{number}\n" for number in range(1, 100001))
    assert middle.output.startswith(whole[8000:38000])


async def test_a_flood_on_one_line_takes_little_memory_and_disk(world, talk):
    await talk.result(shell("true"))
    tracemalloc.start()
    result = await talk.result(shell("head -c 500000000 /dev/zero; echo end"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert result.output.endswith("end")
    assert len(result.output) < 31_000
    assert peak < 20e6
    assert sum(path.stat().st_size for path in world.state.path.rglob("*")) < 45e6


async def test_the_first_command_runs_in_a_daemon_with_thousands_of_sockets(talk):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        for _ in range(1100):
            stack.enter_context(open(os.devnull))
        assert (await talk.result(shell("echo ran"), mode="full")).output == "ran"


async def test_a_command_that_is_ready_does_not_run_before_its_start_is_stored(world, talk, sandbox):
    hold = Hold()
    await talk.begin([hold, shell("touch ran # unstored")])
    await until(hold.reached.is_set)
    await talk.view()

    # While we hold the database's write lock, the daemon can store nothing.
    with closing(sqlite3.connect(resolved_catalog_path(world.state), isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        hold.released.set()
        await until(lambda: any(is_at_the_gate(pid) for pid in processes_with("# unstored")))
        assert not (world.work / "ran").exists()

    await talk.until(events.TurnCompleted)
    assert (world.work / "ran").exists()


def is_at_the_gate(pid):
    """Tell whether the process is inside its finished sandbox, and waits on descriptor 3 for leave to run."""
    with suppress(OSError):
        return os.path.exists(f"/proc/{pid}/root/run/cache") and os.path.exists(f"/proc/{pid}/fd/3")


async def test_a_read_only_run_can_follow_a_job_but_not_stop_it(talk, sleepers):
    await talk.result(shell(sleepers.command, background=True))
    await until(lambda: len(sleepers) == 3)
    stopping, following = await talk.results(call("job", id=1, stop=True), call("job", id=1), mode="read-only")
    assert stopping.status == "rejected"
    assert following.output == "[Running as job 1]"
    assert len(sleepers) == 3


async def test_subagents_that_start_together_share_one_network(world, talk):
    def reply(request):
        return request.texts("tool") or shell("readlink /proc/self/ns/net")

    def open_networks():
        links = [path for path in Path("/proc/self/fd").iterdir() if path.is_symlink()]
        return [os.readlink(link) for link in links if os.readlink(link).startswith("net:")]

    tasks = [call("task", prompt=f"job {number}") for number in range(4)]
    await talk.turn(tasks, *[reply] * 8)
    networks = {result.output for result in talk.seen(events.ToolFinished)}
    assert len(networks) == 1
    assert open_networks() == list(networks)

    await talk.call(wire.sessions.CloseSession)
    assert open_networks() == []


async def test_the_sweep_of_old_scratch_folders_spares_a_loaded_session(world, daemon, talk):
    await talk.result(shell("echo kept > /tmp/note"))
    unused = world.state.path / "scratch/1"
    unused.mkdir()
    for folder in unused.parent.iterdir():
        os.utime(folder, (0, 0))

    await daemon.capabilities[LocalWorkspaces].sweep()
    assert not unused.exists()
    assert (await talk.result(shell("cat /tmp/note"))).output == "kept"


async def test_commands_still_work_after_the_sessions_scratch_folder_is_removed(world, talk):
    (world.home / ".netrc").touch()  # which the sandbox covers with an empty file from that folder
    await talk.result(shell("true"))
    shutil.rmtree(world.state.path / "scratch")
    assert (await talk.result(shell("echo ran"))).output == "ran"
