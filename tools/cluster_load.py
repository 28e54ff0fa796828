"""Times a cluster: two daemons, and a primary with a synchronous standby, all on this machine."""

import os
import statistics
import time
from contextlib import suppress
from pathlib import Path

import trio

from synapse.client import events, wire
from tests.harness.cluster import as_node
from tests.harness.postgres import run_postgres
from tests.harness.talk import open_talk
from tools.scratch import scratch_world

DELTAS_A_SECOND, SECONDS = 50, 6
TOTALS = """SELECT (SELECT COUNT(*) FROM events), (SELECT SUM(commits)::BIGINT FROM writers),
    pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0')::BIGINT"""


def stamps(count, pause_s):
    for _ in range(count):
        time.sleep(pause_s)
        yield f"{time.monotonic()} "


async def note_delays(talk, delays_ms):
    while not isinstance(payload := await talk.until((events.AnswerDelta, events.Ending)), events.Ending):
        delays_ms += [(time.monotonic() - float(each)) * 1000 for each in payload.text.split()]


async def idle_delay(name, runs_on, watched_on):
    delays_ms, turns_ms = [], []
    async with open_talk(runs_on) as owner, open_talk(watched_on, ref=owner.ref) as watcher:
        await watcher.begin(stamps(200, 0.03))
        await note_delays(watcher, delays_ms)
        for _ in range(50):
            began = time.monotonic()
            await watcher.turn("ok")
            turns_ms.append((time.monotonic() - began) * 1000)
    delay, turn = statistics.median(delays_ms), statistics.median(turns_ms)
    print(f"{name}: from model to watcher {delay:.1f} ms, a one-token turn {turn:.1f} ms (medians)")


def cpu_seconds(pid):
    """With its live children."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
    return 0


async def load(world, nodes, pids, sessions):
    async def converse(home, other):
        async with home.connect() as owner, open_talk(other, ref=await owner.new_session(world.work)) as watcher:
            ready.append(owner)
            await start.wait()
            await owner.call(wire.turns.SubmitTurn(watcher.ref, "go"))
            await note_delays(watcher, delays_ms)

    world.model.otherwise = lambda request: stamps(DELTAS_A_SECOND * SECONDS, 1 / DELTAS_A_SECOND)
    delays_ms, ready, start = [], [], trio.Event()
    async with trio.open_nursery() as nursery:
        for number in range(sessions):
            nursery.start_soon(converse, nodes[number % 2], nodes[1 - number % 2])
        while len(ready) < sessions:
            await trio.sleep(0.05)
        before, began = [*world.sql(TOTALS)[0], *map(cpu_seconds, pids)], time.monotonic()
        start.set()
    after, took = [*world.sql(TOTALS)[0], *map(cpu_seconds, pids)], time.monotonic() - began
    stored, commits, log, primary, *daemons = ((late - early) / took for early, late in zip(before, after, strict=True))
    percentiles = statistics.quantiles(delays_ms, n=100)
    print(
        f"{sessions} runs, each watched from the other node. A second: {len(delays_ms) / took:.0f} deltas, "
        f"{stored:.0f} events, {commits:.0f} commits, {log / 1000:.0f} kB of log. Cores: {primary:.2f} the primary, "
        f"{sum(daemons):.2f} both daemons. Delay: p50 {percentiles[49]:.0f} ms, p99 {percentiles[98]:.0f} ms"
    )


def main():
    with scratch_world() as world, run_postgres(standby=True) as (primary, _):
        world.model.keeps_requests = False
        with world.daemon_process():
            trio.run(idle_delay, "SQLite", world, world)
        os.environ["SYNAPSE_DATABASE_URL"] = world.env["SYNAPSE_DATABASE_URL"] = primary.url()
        a, b = nodes = as_node(world, "a"), as_node(world, "b")
        with (
            a.daemon_process("--state-dir", a.state.path) as first,
            b.daemon_process("--state-dir", b.state.path) as second,
        ):
            trio.run(idle_delay, "The run's own node", a, a)
            trio.run(idle_delay, "Another node", a, b)
            for sessions in (10, 50, 100):
                trio.run(load, world, nodes, [primary.process.pid, first.pid, second.pid], sessions)


if __name__ == "__main__":
    main()
