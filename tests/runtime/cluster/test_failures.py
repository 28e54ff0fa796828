"""A node, or the primary, is lost."""

import signal
from contextlib import AsyncExitStack, contextmanager

import pytest
import trio

from synapse.client import events, wire
from synapse.store.postgres.connections import Disconnected, PostgresConnection
from tests.harness.cluster import as_node
from tests.harness.http import open_api
from tests.harness.postgres import run_postgres
from tests.harness.script import Hold, shell
from tests.harness.talk import open_talk
from tests.harness.world import processes_with, until

DAEMON_WITH_A_SHORT_LEASE = """from synapse.runtime.cluster import membership
from synapse.runtime.daemon.entry import main
membership.LEASE_S = 3
main()"""


@contextmanager
def process_of(node):
    """Run the node in a process of its own, which the test can kill or freeze."""
    with node.process("python", "-c", DAEMON_WITH_A_SHORT_LEASE, "--state-dir", node.state.path) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
async def test_another_node_resumes_the_run_and_its_command_is_ended_and_not_repeated(world, a, b, sent):
    marker = f"600.{sent}"  # a duration by which this test's command can be found
    with process_of(a) as process:
        async with b.daemon(), open_talk(a) as first, open_talk(b, ref=first.ref) as talk:
            await talk.begin(["shown", shell(f"echo once >> effects; sleep {marker}")], "done", mode="full")
            await until(lambda: processes_with(f"sleep\0{marker}"))
            process.send_signal(sent)
            await talk.call(wire.turns.SubmitTurn, "sent into the gap", queue=True)
            assert (await talk.until(events.TurnResumed)).after_crash == (sent != signal.SIGTERM)
            await until(lambda: not processes_with(f"sleep\0{marker}"))
            await talk.until(events.TurnCompleted)
            await talk.until(events.TurnCompleted)
            if sent == signal.SIGSTOP:
                process.send_signal(signal.SIGCONT)
                await first.until(events.TurnCompleted)
                await first.until(events.TurnCompleted)
                assert first.events == talk.events
                assert "fenced" in a.state.log.read_text()
                assert (await first.turn("back")).final_text == "back"
            assert (await talk.history())[:2] == [("user", "go"), ("answer", "shown")]
    assert (world.work / "effects").read_text() == "once\n"


async def test_a_long_command_keeps_its_claim(a, short_lease, both):
    async with open_talk(a) as talk:
        assert "late" in (await talk.result(shell("sleep 4; echo late"), mode="full")).output
        assert "turn_resumed" not in talk.kinds()


async def test_a_node_that_has_lost_its_row_commits_nothing_more(a, b, both):
    async with open_talk(a) as talk:
        hold = Hold()
        await talk.begin(["before", hold, " never"], "after")
        await talk.until(events.AnswerDelta)
        a.sql("DELETE FROM nodes WHERE name = 'a'")
        hold.released.set()
        await talk.until(events.TurnCompleted)
        assert [each.text for each in talk.seen(events.AnswerCompleted)] == ["before", "after"]


@pytest.mark.parametrize("got_through", [True, False])
async def test_a_commit_whose_answer_is_lost_happens_once(a, monkeypatch, got_through):
    def run(self, *statements):
        records_spending = any(b"INSERT INTO spending" in each for each in statements)
        if lost or not records_spending:
            return real_run(self, *statements)
        lost.append(statements)
        if got_through:
            real_run(self, *statements)
        raise Disconnected("cut")

    real_run = PostgresConnection.run
    lost = []
    monkeypatch.setattr(PostgresConnection, "run", run)
    async with a.daemon(), open_talk(a) as talk:
        ending = await talk.turn()
        assert len(lost) == 1
        assert "turn_resumed" not in talk.kinds()
    assert a.sql("SELECT tokens FROM spending") == [(ending.input_tokens + ending.output_tokens,)]


@pytest.mark.parametrize("outlasts_the_lease", [False, True])
async def test_nodes_answer_503_then_carry_on_with_the_promoted_standby(world, monkeypatch, outlasts_the_lease):
    async def status(api, path):
        return (await api.get(path)).status_code

    if outlasts_the_lease:
        monkeypatch.setattr("synapse.runtime.cluster.membership.LEASE_S", 3)
    with run_postgres(standby=True, fsync="off") as (primary, standby):
        monkeypatch.setenv("SYNAPSE_DATABASE_URL", primary.url("postgres", standby))
        a = as_node(world, "a")
        b = as_node(world, "b")
        async with (
            a.daemon(),
            b.daemon(),
            open_talk(a) as first,
            open_talk(b, ref=first.ref) as talk,
            open_api(b) as api,
        ):
            hold = Hold()
            await talk.begin(["shown", hold, " and more"], "resumed")
            await talk.until(events.AnswerDelta)
            primary.crash()
            hold.released.set()
            while (await api.get("/health")).json()["state"] != "unavailable":
                await trio.sleep(0.02)
            assert await status(api, "/projects") == 503
            if outlasts_the_lease:  # the nodes share this process, so either log has both nodes' lines
                await until(lambda: a.state.log.read_text().count("fenced") == 2)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.to_thread.run_sync, standby.promote)
                await talk.call(wire.sessions.RenameSession, "the client waits it out")
            await talk.until(events.TurnCompleted)
            said = [each.text for each in talk.seen(events.AnswerCompleted)]
            assert said == (["shown", "resumed"] if outlasts_the_lease else ["shown and more"])
            while await status(api, "/projects") != 200:
                await trio.sleep(0.02)


async def test_webhooks_of_all_nodes_arrive_in_order_and_outlive_their_leader(world, a, b, receiver):
    async def converse(node):
        async with open_talk(node) as talk:
            await talk.turn()

    def received():
        """Give the runs' ids in the order of their first arrival."""
        return list(dict.fromkeys(message["data"]["runId"] for message in receiver.messages))

    world.configure(tables=receiver.settings())
    async with AsyncExitStack() as stack:
        leader = await stack.enter_async_context(a.daemon())
        await stack.enter_async_context(b.daemon())
        async with trio.open_nursery() as nursery:
            for node in (a, b) * 6:
                nursery.start_soon(converse, node)
        await leader.lifecycle.shutdown()
        await converse(b)
        announced = [run_id for (run_id,) in world.sql("SELECT run_id FROM announcements ORDER BY position")]
        await until(lambda: announced[-1] in received())
    assert len(announced) == 13
    assert received() == announced
