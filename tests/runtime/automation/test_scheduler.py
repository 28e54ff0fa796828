"""When the scheduler runs a job."""

from types import SimpleNamespace

import trio

from synapse.contract.errors import Outage
from synapse.runtime.placement import Placement
from synapse.runtime.scheduler import SchedulerJob, run_jobs


class Node(Placement):
    """A cluster's node whose topics the test raises."""

    name = "a"

    def __init__(self):
        self.wake = {}

    def on(self, topic, wake):
        self.wake[topic] = wake


def running(placement, run, **options):
    job = SchedulerJob("job", (Placement,), run, first_after_s=0, **options)
    registered = SimpleNamespace(declaration=job, get=lambda capability: placement)
    return run_jobs([registered], placement, is_hosted=False)


async def test_a_topic_makes_a_job_due_even_while_it_runs(autojump_clock):
    async def work(node):
        starts.append(trio.current_time())
        await trio.sleep(10)

    starts = []
    node = Node()
    async with running(node, work, topics=("news",), every_s=100):
        for moment in (3, 4, 50):
            await trio.sleep_until(moment)
            node.wake["news"]()
        await trio.sleep_until(200)
    assert starts == [0, 10, 50, 160]


async def test_a_topic_ends_the_pause_after_a_failure_and_an_outage_is_not_logged(autojump_clock, caplog):
    async def fail(node):
        starts.append(trio.current_time())
        raise Outage("no primary")

    starts = []
    node = Node()
    async with running(node, fail, topics=("news",)):
        await trio.sleep_until(1)
        node.wake["news"]()
        await trio.sleep_until(12)
    assert starts == [0, 1, 11]
    assert caplog.records == []


async def test_a_daemon_on_its_own_runs_none_of_the_clusters_jobs(autojump_clock):
    async def work(placement):
        starts.append(trio.current_time())

    starts = []
    async with running(Placement(), work, every_s=1, only_in_cluster=True):
        await trio.sleep(10)
    assert starts == []
