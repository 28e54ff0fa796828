"""The daemon under loads that the arena does not bring."""

import os
import ssl
import statistics
import subprocess
import time
from contextlib import AsyncExitStack

import trio
import trustme

from synapse.client import events, wire
from tests.harness.model import serve_model
from tests.harness.pictures import PNG
from tests.harness.script import call, edit, read, shell, write
from tests.harness.talk import open_talk
from tests.harness.world import APIS
from tools.cluster_load import note_delays, stamps
from tools.large_repository import fill
from tools.pressure.measures import cpu_s, quick_turns, spread, timed

DELTAS = 20_000
SLOW_DISK = """#include <unistd.h>
int fsync(int descriptor) { return usleep(50000); }
int fdatasync(int descriptor) { return usleep(50000); }"""


async def tls(world):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(trusted := world.root / "ca.pem")
    with (
        serve_model(context) as world.model,
        world.daemon_process(env=os.environ | {"SSL_CERT_FILE": trusted}) as daemon,
    ):
        for api in APIS:
            world.configure_each_api(api)
            async with open_talk(world) as talk:
                await talk.turn()
                turns, before = await quick_turns(talk), cpu_s(daemon)
                await talk.turn(["word "] * DELTAS)
            print(f"TLS, {api}: a turn {turns}; {(cpu_s(daemon) - before) * 1e6 / DELTAS:.0f} µs of CPU for each delta")


async def watchers(world):
    with world.daemon_process() as daemon:
        async with AsyncExitStack() as stack:
            first, delays_ms = await stack.enter_async_context(open_talk(world)), []
            talks = [first, *[await stack.enter_async_context(open_talk(world, ref=first.ref)) for _ in range(99)]]
            before = cpu_s(daemon)
            await first.begin(stamps(250, 0.02))
            async with trio.open_nursery() as nursery:
                for talk in talks:
                    nursery.start_soon(note_delays, talk, delays_ms)
        print(f"100 watchers of 50 deltas a second: {spread(delays_ms)}; {(cpu_s(daemon) - before) / 5:.2f} cores")


async def beside(world, name, *replies):
    """Times one session's turns while another does that."""

    async def work():
        async with open_talk(world) as talk:
            with timed(taken := []):
                await talk.turn(text="work")
        print(f"{name} takes {taken[0] / 1000:.1f} s", end="; ")
        done.set()

    remaining, done = iter(replies), trio.Event()
    world.model.otherwise = lambda request: next(remaining, "done") if request.texts("user")[0] == "work" else "ok"
    async with open_talk(world) as neighbour, trio.open_nursery() as nursery:
        await neighbour.turn(text="hello")
        nursery.start_soon(work)
        print(f"another session's turns: {await quick_turns(neighbour, done)}")


async def flood(world):
    with world.daemon_process():
        await beside(world, "A command that prints 2 GB", shell("yes | head -c 2G"))
        await beside(world, "A reply of 20 MB", ["word " * 800] * 5000)


async def repository(world):
    fill(world, 50_000)
    with world.daemon_process():
        await beside(world, "The first command among 50,000 files", shell("true"))
        await beside(world, "Ten searches there", *[call("grep", pattern="filler")] * 10)


async def slow_disk(world):
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", (library := world.root / "slow.so")], input=SLOW_DISK.encode())
    with world.daemon_process(env=os.environ | {"LD_PRELOAD": library}):
        async with open_talk(world) as talk:
            turns, delays_ms = await quick_turns(talk), []
            await talk.begin(stamps(150, 0.02))
            await note_delays(talk, delays_ms)
    print(f"With an fsync of 50 ms: a turn {turns}; streamed text is delayed by {statistics.median(delays_ms):.1f} ms")


async def stalls(world):
    text = "".join(f"line {number} of a large file\n" for number in range(100_000))
    world.write("large", text), world.write("shot.png", PNG + os.urandom(3_000_000)), world.commit()
    world.configure(tables="context_window = 10000000")
    report = world.root / "stalls"
    with world.process("python", "-m", "tools.pressure.stalls", report, cwd=None) as daemon:
        daemon.stdout.readline()
        async with open_talk(world) as talk:
            await talk.results(read("large"), shell("true"))
            at_start = len(report.read_text())
            for _ in range(300):
                await talk.turn("word " * 400)
            await talk.results(read("large"), edit("large", "line 77 ", "changed "), write("copy", text[:300_000]))
            await talk.results(shell("cat large"), call("grep", pattern="line"), call("glob", pattern="*"))
            await talk.results(read("shot.png"))
            await talk.turn(["word "] * DELTAS, text=text[:900_000])
            await talk.call(wire.sessions.ReadHistory), await talk.call(wire.events.ReadEvents, limit=1024)
            await talk.call(wire.workspace.GetGitDiff, "large"), await talk.call(wire.sessions.ForkSession)
            await talk.client.call(wire.workspace.Revert(project_id=talk.ref.project_id))
            await talk.turn()
            assert talk.seen(events.TurnCompleted)
    steps = sorted(report.read_text()[at_start:].splitlines(), key=lambda line: -float(line.split()[0]))
    print(f"Steps of the event loop over 3 ms, with the largest inputs: {len(steps)}", *steps[:8], sep="\n  ")


async def idle(world):
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            run = wire.runs.StartRun(talk.ref.project_id, "go")
            for _ in range(1000):
                await talk.client.call(wire.unattended.AddSchedule("0 0 1 1 *", "UTC", run))
            await trio.sleep(6)
            before, began = cpu_s(daemon), time.monotonic()
            await trio.sleep(30)
        print(f"Idle with 1,000 schedules: {(cpu_s(daemon) - before) / (time.monotonic() - began):.3%} of a core")
