"""A node polls only through the scheduler's jobs, and its heartbeat depends on none of them."""

from contextlib import nullcontext
from dataclasses import replace

import trio

from synapse.runtime.cluster.node import ClusterNode
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.modules.automation import SCHEDULER
from synapse.runtime.daemon.options import Options
from synapse.runtime.daemon.root import open_daemon
from synapse.runtime.placement import Placement
from synapse.store.database import MEMBERS
from tests.harness.world import until

NEVER_NOTIFIED = "a topic that no commit names"


async def wait_for_heartbeats(node, count):
    expiries = set()

    def has_seen_enough():
        expiries.update(node.sql("SELECT expires_us FROM nodes"))
        return len(expiries) > count

    await until(has_seen_enough)


async def test_without_the_scheduler_a_node_keeps_its_lease_and_polls_nothing(a, short_lease):
    idle_scheduler = replace(SCHEDULER, boot=lambda context: nullcontext())
    modules = [idle_scheduler if module is SCHEDULER else module for module in MODULES]
    polls = []
    async with open_daemon(Options(a.state, port=0), modules=modules) as daemon:
        await daemon.lifecycle.start()
        daemon.capabilities[Placement].on(NEVER_NOTIFIED, lambda: polls.append("all topics"))
        await wait_for_heartbeats(a, 6)
    assert polls == []


async def test_a_job_that_hangs_delays_neither_the_heartbeat_nor_the_polls(a, short_lease, monkeypatch):
    async def hang(node, workspaces):
        hanging.set()
        await trio.sleep_forever()

    hanging = trio.Event()
    polls = []
    async with a.daemon() as daemon:
        monkeypatch.setattr(ClusterNode, "survey", hang)
        placement = daemon.capabilities[Placement]
        placement.on(NEVER_NOTIFIED, lambda: polls.append("all topics"))
        a.sql("NOTIFY synapse, 'projects'")
        await until(hanging.is_set)

        placement.on(MEMBERS, lambda: polls.append("members"))
        await wait_for_heartbeats(a, 2)
        await until(lambda: "all topics" in polls and polls.count("members") > 2)
    assert "fenced:" not in a.state.log.read_text()
