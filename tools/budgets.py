"""Holds a real daemon to its resource budgets. They are gates: never loosen one to pass."""

import os
import re
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

import synapse
from synapse.client import events, wire
from tests.harness.script import read, shell
from tests.harness.world import PATIENCE_S
from tools.scratch import scratch_world

MIB = 1024**2
PACKAGE_MIB, PACKAGE_FILES = 6, 300
IDLE_MIB, LOADED_MODULES = 24, 600  # the memory is above that of an interpreter with Trio and Hypercorn
PROFILES = {"edge": (128, 64, 20), "standalone": (256, 256, 200)}  # MiB, PIDs, and the sessions that it is given
# No network but loopback, a read-only root, and no privileges.
CONFINED = "bwrap --unshare-user --unshare-net --uid 65534 --cap-drop ALL --ro-bind / / --dev /dev --bind /proc /proc"

overruns = []


def gate(name, value, limit):
    print(f"{name}: {value:.4g} of {limit}")
    if value > limit:
        overruns.append(name)


def status(pid):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields.get("VmRSS", "0").split()[0]) * 1024 / MIB, int(fields["Threads"])


def tree_usage(root):
    """Proportional memory, as a cgroup counts a shared page once, and processes plus threads."""
    pids, memory, threads = [root], 0, 0
    for pid in pids:
        with suppress(OSError, TypeError):
            pids += [
                int(each) for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split()
            ]
            threads += status(pid)[1]
            shared = re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
            memory += status(pid)[0] if pid == root else int(shared[1]) * 1024 / MIB
    return memory, threads


@contextmanager
def sampling(pid):
    def sample():
        while not done.wait(0.02):
            peaks[:] = map(max, peaks, tree_usage(pid))

    peaks, done = [0, 0], threading.Event()
    (thread := threading.Thread(target=sample)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


async def work(world, sessions):
    async def converse():
        async with world.connect() as client:
            session = await client.new_session(world.work)
            async with client.run(wire.turns.SubmitTurn(session, "go")) as turn:
                seen = [event async for event in turn]
            assert isinstance(seen[-1].decode(), events.TurnCompleted), seen[-1]
        url = f"http://127.0.0.1:{world.port}/api/v3/projects/{session.project_id}/runs/{seen[0].turn_id}/events"
        async with one_request:
            request = urllib.request.Request(url, headers={"Authorization": f"Bearer {world.token}"})
            await trio.to_thread.run_sync(
                lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
            )

    one_request = trio.Lock()
    world.model.otherwise = lambda request: (
        ["word "] * 500 if request.texts("tool") else [read("a"), shell("sleep 0.2")]
    )
    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = PATIENCE_S * 5
        for _ in range(sessions):
            nursery.start_soon(converse)
    gate("runs that did not finish in time", nursery.cancel_scope.cancelled_caught, 0)


def check_profile(name, baseline_mib):
    memory, pids, sessions = PROFILES[name]
    with scratch_world() as world, (world.root / "imports").open("w+") as imports:
        world.write("a", "content")
        world.commit()
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        with world.daemon_process("--profile", name, env=env, stderr=imports) as daemon, sampling(daemon.pid) as peaks:
            gate(f"{name}: idle MiB above the baseline", status(daemon.pid)[0] - baseline_mib, IDLE_MIB)
            trio.run(work, world, sessions)
            daemon.terminate()
            gate(f"{name}: exit status", abs(daemon.wait(PATIENCE_S)), 0)
        gate(f"{name}: peak MiB with {sessions} sessions", peaks[0], memory)
        gate(f"{name}: peak PIDs", peaks[1], pids)
        imports.seek(0)
        modules = {line.rpartition("|")[2].strip() for line in imports}
        gate(f"{name}: loaded modules", len(modules), LOADED_MODULES)
        of_mcp = [each for each in modules if re.match(r"mcp|synapse\.(bridges|mcp\.connection)", each)]
        gate(f"{name}: MCP modules loaded by serving HTTP", len(of_mcp), 0)
        gate(f"{name}: faults in the database", world.sql("PRAGMA integrity_check") != [("ok",)], 0)


def main():
    if sys.argv[1:] != ["confined"]:
        os.execvp(
            "bwrap", [*CONFINED.split(), "--bind", "/tmp", "/tmp", sys.executable, "-m", "tools.budgets", "confined"]
        )
    files = [path for path in Path(synapse.__file__).parent.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    gate("package MiB", sum(path.stat().st_size for path in files) / MIB, PACKAGE_MIB)
    gate("package files", len(files), PACKAGE_FILES)
    baseline = [sys.executable, "-c", "import trio, hypercorn.trio; print(flush=True); input()"]
    with subprocess.Popen(baseline, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        baseline_mib = status(process.pid)[0]
        process.communicate(b"\n")
    for name in PROFILES:
        check_profile(name, baseline_mib)
    sys.exit(f"Over budget: {', '.join(overruns)}" if overruns else 0)


if __name__ == "__main__":
    main()
