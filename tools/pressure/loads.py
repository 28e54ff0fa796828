"""Times the daemon under loads that the arena does not bring."""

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
from tools.large_repository import fill_repository
from tools.measures import median_and_worst, record_delays, timed, timestamped_reply

DELTAS = 20_000
SLOW_FSYNC_SOURCE = """#include <unistd.h>
int fsync(int descriptor) { return usleep(50000); }
int fdatasync(int descriptor) { return usleep(50000); }"""


def cpu_s(process):
    """Gives the CPU time of one process, more finely than /proc does."""
    clock_id = (~process.pid << 3) | 2  # Linux's `clock_getcpuclockid` computes this, and Python lacks that function.
    return time.clock_gettime(clock_id)


async def time_small_turn(talk, times_ms):
    with timed(times_ms):
        await talk.turn(text="hello")
    await trio.sleep(0.02)


async def time_small_turns(talk):
    times_ms = []
    for _ in range(30):
        await time_small_turn(talk, times_ms)
    return median_and_worst(times_ms)


async def tls(world):
    """The model is reached over TLS, through each API."""
    authority = trustme.CA()
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_context)
    trusted_file = world.root / "ca.pem"
    authority.cert_pem.write_to_path(trusted_file)
    env = os.environ | {"SSL_CERT_FILE": trusted_file}
    with serve_model(server_context) as model, world.daemon_process(env=env) as daemon:
        world.model = model
        for api in APIS:
            world.configure_each_api(api)
            async with open_talk(world) as talk:
                await talk.turn()
                small_turns = await time_small_turns(talk)
                cpu_before = cpu_s(daemon)
                await talk.turn(["word "] * DELTAS)
            us_per_delta = (cpu_s(daemon) - cpu_before) * 1e6 / DELTAS
            print(f"TLS, {api}: a turn {small_turns}; {us_per_delta:.0f} µs of CPU for each delta")


async def watchers(world):
    """A hundred clients follow one session."""
    seconds = 5
    delays_ms = []
    with world.daemon_process() as daemon:
        async with AsyncExitStack() as stack:
            first = await stack.enter_async_context(open_talk(world))
            others = [await stack.enter_async_context(open_talk(world, ref=first.ref)) for _ in range(99)]
            cpu_before = cpu_s(daemon)
            await first.begin(timestamped_reply(50 * seconds, 1 / 50))
            async with trio.open_nursery() as nursery:
                for talk in (first, *others):
                    nursery.start_soon(record_delays, talk, delays_ms)
        cores = (cpu_s(daemon) - cpu_before) / seconds
    print(f"100 watchers of 50 deltas a second: {median_and_worst(delays_ms)}; {cores:.2f} cores")


async def time_beside_heavy_run(world, name, *heavy_replies):
    """Times one session's small turns while the model gives `heavy_replies` to another session."""
    remaining_replies = iter(heavy_replies)
    heavy_ms = []
    small_ms = []

    def reply(request):
        if request.texts("user")[0] == "work":
            return next(remaining_replies, "done")
        return "ok"

    async def heavy_run():
        async with open_talk(world) as talk:
            with timed(heavy_ms):
                await talk.turn(text="work")

    world.model.otherwise = reply
    async with open_talk(world) as neighbour, trio.open_nursery() as nursery:
        await neighbour.turn(text="hello")
        nursery.start_soon(heavy_run)
        while nursery.child_tasks:
            await time_small_turn(neighbour, small_ms)
    print(f"{name} takes {heavy_ms[0] / 1000:.1f} s; another session's turns: {median_and_worst(small_ms)}")


async def flood(world):
    with world.daemon_process():
        await time_beside_heavy_run(world, "A command that prints 2 GB", shell("yes | head -c 2G"))
        await time_beside_heavy_run(world, "A reply of 20 MB", ["word " * 800] * 5000)


async def repository(world):
    fill_repository(world, 50_000)
    searches = [call("grep", pattern="filler")] * 10
    with world.daemon_process():
        await time_beside_heavy_run(world, "The first command among 50,000 files", shell("true"))
        await time_beside_heavy_run(world, "Ten searches there", *searches)


async def slow_disk(world):
    """A preloaded library makes each of the daemon's fsyncs take 50 ms."""
    library = world.root / "slow.so"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=SLOW_FSYNC_SOURCE, text=True, check=True)
    delays_ms = []
    with world.daemon_process(env=os.environ | {"LD_PRELOAD": library}):
        async with open_talk(world) as talk:
            small_turns = await time_small_turns(talk)
            await talk.begin(timestamped_reply(150, 0.02))
            await record_delays(talk, delays_ms)
    delay_ms = statistics.median(delays_ms)
    print(f"With an fsync of 50 ms: a turn {small_turns}; streamed text is delayed by {delay_ms:.1f} ms")


async def stalls(world):
    """Gives the daemon its largest inputs, and lists the steps that held up its event loop the longest."""
    large_text = "".join(f"line {number} of a large file\n" for number in range(100_000))
    world.write("large", large_text)
    world.write("shot.png", PNG + os.urandom(3_000_000))
    world.commit()
    world.configure(tables="context_window = 10000000")
    report = world.root / "stalls"
    with world.process("python", "-m", "tools.pressure.stalls", report, cwd=None) as daemon:
        daemon.stdout.readline()  # This is the line that says that it is ready.
        async with open_talk(world) as talk:
            await talk.results(read("large"), shell("true"))
            warm_up_chars = len(report.read_text())
            await use_largest_inputs(talk, large_text)
    steps = report.read_text()[warm_up_chars:].splitlines()
    steps.sort(key=lambda line: float(line.split()[0]), reverse=True)
    print(f"Steps of the event loop over 3 ms, with the largest inputs: {len(steps)}", *steps[:8], sep="\n  ")


async def use_largest_inputs(talk, large_text):
    for _ in range(300):
        await talk.turn("word " * 400)
    await talk.results(read("large"), edit("large", "line 77 ", "changed "), write("copy", large_text[:300_000]))
    await talk.results(shell("cat large"), call("grep", pattern="line"), call("glob", pattern="*"))
    await talk.results(read("shot.png"))
    await talk.turn(["word "] * DELTAS, text=large_text[:900_000])
    await talk.call(wire.sessions.ReadHistory)
    await talk.call(wire.events.ReadEvents, limit=1024)
    await talk.call(wire.workspace.GetGitDiff, "large")
    await talk.call(wire.sessions.ForkSession)
    await talk.client.call(wire.workspace.Revert(project_id=talk.ref.project_id))
    await talk.turn()
    assert talk.seen(events.TurnCompleted)


async def idle(world):
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            run = wire.runs.StartRun(talk.ref.project_id, "go")
            for _ in range(1000):
                await talk.client.call(wire.unattended.AddSchedule("0 0 1 1 *", "UTC", run))
            await trio.sleep(6)  # The work of adding them must not count.
            cpu_before = cpu_s(daemon)
            began = time.monotonic()
            await trio.sleep(30)
        cores = (cpu_s(daemon) - cpu_before) / (time.monotonic() - began)
    print(f"Idle with 1,000 schedules: {cores:.3%} of a core")
