"""Times a cluster: `python -m tools.cluster_load`.

Two daemons, a PostgreSQL primary and its synchronous standby all run on this machine.
"""

import os
import statistics
import time
from pathlib import Path

import trio

from synapse.client import wire
from tests.harness.cluster import as_node
from tests.harness.postgres import run_postgres
from tests.harness.talk import open_talk
from tools.measures import record_delays, timed, timestamped_reply
from tools.scratch import scratch_world

SESSION_COUNTS = (10, 50, 100)
DELTAS_A_SECOND = 50
SECONDS = 6
STORE_TOTALS = """SELECT (SELECT COUNT(*) FROM events), (SELECT SUM(commits)::BIGINT FROM writers),
    pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0')::BIGINT"""


async def time_one_session(name, owning_node, watching_node):
    """Times a session on an otherwise idle deployment."""
    delays_ms = []
    turns_ms = []
    async with open_talk(owning_node) as owner, open_talk(watching_node, ref=owner.ref) as watcher:
        await watcher.begin(timestamped_reply(200, 0.03))
        await record_delays(watcher, delays_ms)
        for _ in range(50):
            with timed(turns_ms):
                await watcher.turn("ok")
    print(
        f"{name}: from model to watcher {statistics.median(delays_ms):.1f} ms, "
        f"a one-token turn {statistics.median(turns_ms):.1f} ms (medians)"
    )


def tree_cpu_s(pid):
    """Gives the CPU time of a process and of all its descendants, living or dead."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    ticks = sum(map(int, fields[11:15]))  # These are user and system time, its own and its dead children's.
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(tree_cpu_s, children))


def read_totals(world, primary_pid, daemon_pids):
    [(events, commits, log_bytes)] = world.sql(STORE_TOTALS)
    return {
        "events": events,
        "commits": commits,
        "log_bytes": log_bytes,
        "primary_cpu_s": tree_cpu_s(primary_pid),
        "daemons_cpu_s": sum(map(tree_cpu_s, daemon_pids)),
    }


async def time_many_sessions(world, nodes, primary_pid, daemon_pids, session_count):
    """All sessions stream at once. Half of them run on each node, and each is watched from the other node."""
    delays_ms = []
    start = trio.Event()

    async def converse(owning_node, watching_node, task_status):
        async with owning_node.connect() as owner:
            session = await owner.new_session(world.work)
            async with open_talk(watching_node, ref=session) as watcher:
                task_status.started()
                await start.wait()
                await owner.call(wire.turns.SubmitTurn(session, "go"))
                await record_delays(watcher, delays_ms)

    world.model.otherwise = lambda request: timestamped_reply(DELTAS_A_SECOND * SECONDS, 1 / DELTAS_A_SECOND)
    a, b = nodes
    async with trio.open_nursery() as nursery:
        for _ in range(session_count // 2):
            await nursery.start(converse, a, b)
            await nursery.start(converse, b, a)
        before = read_totals(world, primary_pid, daemon_pids)
        began = time.monotonic()
        start.set()
    after = read_totals(world, primary_pid, daemon_pids)
    seconds = time.monotonic() - began

    rate = {name: (after[name] - before[name]) / seconds for name in before}
    percentiles = statistics.quantiles(delays_ms, n=100)
    print(
        f"{session_count} runs, each watched from the other node. A second: {len(delays_ms) / seconds:.0f} deltas, "
        f"{rate['events']:.0f} events, {rate['commits']:.0f} commits, {rate['log_bytes'] / 1000:.0f} kB of log. "
        f"Cores: {rate['primary_cpu_s']:.2f} the primary, {rate['daemons_cpu_s']:.2f} both daemons. "
        f"Delay: p50 {percentiles[49]:.0f} ms, p99 {percentiles[98]:.0f} ms"
    )


def main():
    with scratch_world() as world, run_postgres(standby=True) as (primary, _):
        world.model.keeps_requests = False
        with world.daemon_process():
            trio.run(time_one_session, "SQLite", world, world)

        world.env["SYNAPSE_DATABASE_URL"] = primary.url()
        os.environ["SYNAPSE_DATABASE_URL"] = primary.url()
        a = as_node(world, "a")
        b = as_node(world, "b")
        with (
            a.daemon_process("--state-dir", a.state.path) as daemon_a,
            b.daemon_process("--state-dir", b.state.path) as daemon_b,
        ):
            trio.run(time_one_session, "The run's own node", a, a)
            trio.run(time_one_session, "Another node", a, b)
            for count in SESSION_COUNTS:
                trio.run(time_many_sessions, world, (a, b), primary.process.pid, (daemon_a.pid, daemon_b.pid), count)


if __name__ == "__main__":
    main()
