"""Holds a real daemon to its budgets of size, memory, processes and loaded modules: `python -m tools.budgets`.

The budgets are gates, so never loosen one to pass. For each profile, a daemon runs from ready to a graceful stop,
unprivileged, on a read-only root and with no network but loopback. Its process tree is sampled, because an
unprivileged process can seldom make a cgroup. This needs Linux and bubblewrap.
"""

import os
import re
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

import synapse
from synapse.client import events, wire
from tests.harness.script import read, shell
from tests.harness.world import PATIENCE_S
from tools.scratch import scratch_world

MIB = 1024**2
MAX_PACKAGE_MIB = 6
MAX_PACKAGE_FILES = 645
MAX_IDLE_MIB = 24  # above an interpreter that has imported Trio and Hypercorn
MAX_LOADED_MODULES = 600
SAMPLE_EVERY_S = 0.02

CONFINEMENT = [
    *("bwrap", "--unshare-user", "--unshare-net", "--uid", "65534", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc", "--bind", "/tmp", "/tmp"),
]
MCP_MODULE = re.compile(r"mcp|synapse\.(bridges|mcp\.connection)")


@dataclass(frozen=True)
class ProfileBudget:
    name: str
    max_mib: int
    max_pids: int  # processes plus threads
    sessions: int  # how many it is given to run at once


PROFILE_BUDGETS = [
    ProfileBudget("edge", max_mib=128, max_pids=64, sessions=20),
    ProfileBudget("standalone", max_mib=256, max_pids=256, sessions=200),
]


class Gates:
    """Prints each measurement beside its limit, and remembers which are over."""

    def __init__(self):
        self.failed = []

    def at_most(self, name, value, limit):
        print(f"{name}: {value:.4g} of {limit}")
        if value > limit:
            self.failed.append(name)

    def holds(self, name, is_true):
        print(f"{name}: {'yes' if is_true else 'NO'}")
        if not is_true:
            self.failed.append(name)


@dataclass
class TreeUsage:
    mib: float = 0
    pids: int = 0


def proc_number(pid, file, field):
    """Read one field from a process's file in /proc. A process that has ended but is not yet reaped lacks some."""
    found = re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def resident_mib(pid):
    return proc_number(pid, "status", "VmRSS") * 1024 / MIB


def proportional_mib(pid):
    """Its resident memory, with each shared page divided among the processes that share it."""
    return proc_number(pid, "smaps_rollup", "Pss") * 1024 / MIB


def descendants(pid):
    found = []
    with suppress(OSError):  # It has just ended.
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_before_exec(pid, daemon_pid):
    """Between its `vfork` and its `exec`, a child has no memory of its own, but /proc shows it all the daemon's."""
    return Path(f"/proc/{pid}/cmdline").read_bytes() == Path(f"/proc/{daemon_pid}/cmdline").read_bytes()


def tree_usage(daemon_pid):
    """Count all of the daemon's resident memory, and its descendants' shared pages once, as a cgroup would."""
    usage = TreeUsage()
    for pid in [daemon_pid, *descendants(daemon_pid)]:
        with suppress(OSError):  # It has just ended.
            usage.pids += proc_number(pid, "status", "Threads")
            if pid == daemon_pid:
                usage.mib += resident_mib(pid)
            elif not is_before_exec(pid, daemon_pid):
                usage.mib += proportional_mib(pid)
    return usage


@contextmanager
def sampling_peak(daemon_pid):
    peak = TreeUsage()
    done = threading.Event()

    def sample():
        while not done.wait(SAMPLE_EVERY_S):
            usage = tree_usage(daemon_pid)
            peak.mib = max(peak.mib, usage.mib)
            peak.pids = max(peak.pids, usage.pids)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def measure_baseline_mib():
    command = [sys.executable, "-c", "import trio, hypercorn.trio; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        mib = resident_mib(process.pid)
        process.communicate(b"\n")
    return mib


def use_tools_then_answer(request):
    """The scripted model: it reads a file and runs a command, and then streams 500 words."""
    if request.texts("tool"):
        return ["word "] * 500
    return [read("a"), shell("sleep 0.2")]


def get_timeline(world, project_id, run_id):
    url = f"http://127.0.0.1:{world.port}/api/v3/projects/{project_id}/runs/{run_id}/events"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {world.token}"})
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    without_proxy.open(request).close()


async def run_sessions(world, count):
    """Run that many sessions at once, each with one run whose timeline is then read. Tell whether all finished."""
    one_request_at_a_time = trio.Lock()  # `edge` would refuse more than four.

    async def run_one():
        async with world.connect() as client:
            session = await client.new_session(world.work)
            async with client.run(wire.turns.SubmitTurn(session, "go")) as turn:
                seen = [event async for event in turn]
        assert isinstance(seen[-1].decode(), events.TurnCompleted), seen[-1]
        async with one_request_at_a_time:
            await trio.to_thread.run_sync(get_timeline, world, session.project_id, seen[0].turn_id)

    world.model.otherwise = use_tools_then_answer
    with trio.move_on_after(PATIENCE_S * 5) as patience:
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(run_one)
    return not patience.cancelled_caught


def check_package(gates):
    package = Path(synapse.__file__).parent
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    gates.at_most("package MiB", sum(path.stat().st_size for path in files) / MIB, MAX_PACKAGE_MIB)
    gates.at_most("package files", len(files), MAX_PACKAGE_FILES)


def check_profile(gates, budget, baseline_mib):
    name = budget.name
    with scratch_world() as world, (world.root / "imports").open("w+") as import_log:
        world.write("a", "content")
        world.commit()
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}  # Python then writes a line to stderr for each import.
        with world.daemon_process("--profile", name, env=env, stderr=import_log) as daemon:
            with sampling_peak(daemon.pid) as peak:
                idle_mib = resident_mib(daemon.pid) - baseline_mib
                finished = trio.run(run_sessions, world, budget.sessions)
                daemon.terminate()
                status = daemon.wait(PATIENCE_S)
            import_log.seek(0)
            modules = {line.rpartition("|")[2].strip() for line in import_log}
        is_intact = world.sql("PRAGMA integrity_check") == [("ok",)]

    gates.at_most(f"{name}: idle MiB above the baseline", idle_mib, MAX_IDLE_MIB)
    gates.at_most(f"{name}: peak MiB with {budget.sessions} sessions", peak.mib, budget.max_mib)
    gates.at_most(f"{name}: peak PIDs", peak.pids, budget.max_pids)
    gates.at_most(f"{name}: loaded modules", len(modules), MAX_LOADED_MODULES)
    gates.holds(f"{name}: serving HTTP loaded nothing of MCP", not any(map(MCP_MODULE.match, modules)))
    gates.holds(f"{name}: every run finished in time", finished)
    gates.holds(f"{name}: the daemon stopped with status 0", status == 0)
    gates.holds(f"{name}: the database is intact", is_intact)


def main():
    if sys.argv[1:] != ["confined"]:
        os.execvp("bwrap", [*CONFINEMENT, sys.executable, "-m", "tools.budgets", "confined"])
    gates = Gates()
    check_package(gates)
    baseline_mib = measure_baseline_mib()
    for budget in PROFILE_BUDGETS:
        check_profile(gates, budget, baseline_mib)
    if gates.failed:
        sys.exit(f"Over budget: {', '.join(gates.failed)}")


if __name__ == "__main__":
    main()
