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

SHORT_LEASE = """from synapse.runtime.cluster import membership
from synapse.runtime.daemon.entry import main
membership.LEASE_S = 3
main()"""


@contextmanager
def process_of(node):
    with node.process("python", "-c", SHORT_LEASE, "--state-dir", node.state.path) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
async def test_another_node_resumes_the_run_and_its_command_is_ended_and_not_repeated(world, a, b, blow):
    marker = f"600.{blow}"
    with process_of(a) as process:
        async with b.daemon(), open_talk(a) as first, open_talk(b, ref=first.ref) as talk:
            await talk.begin(["shown", shell(f"echo once >> effects; sleep {marker}")], "done", mode="full")
            await until(lambda: processes_with(f"sleep\0{marker}"))
            process.send_signal(blow)
            await talk.call(wire.turns.SubmitTurn, "sent into the gap", queue=True)
            assert (await talk.until(events.TurnResumed)).after_crash == (blow != signal.SIGTERM)
            await until(lambda: not processes_with(f"sleep\0{marker}"))
            await talk.until(events.TurnCompleted), await talk.until(events.TurnCompleted)
            if blow == signal.SIGSTOP:
                process.send_signal(signal.SIGCONT)
                await first.until(events.TurnCompleted), await first.until(events.TurnCompleted)
                assert (first.events, "fenced" in a.state.log.read_text()) == (talk.events, True)
                assert (await first.turn("back")).final_text == "back"
            assert (await talk.history())[:2] == [("user", "go"), ("answer", "shown")]
    assert (world.work / "effects").read_text() == "once\n"


async def test_a_long_command_keeps_its_claim(a, short_lease, both):
    async with open_talk(a) as talk:
        assert "late" in (await talk.result(shell("sleep 4; echo late"), mode="full")).output
        assert "turn_resumed" not in talk.kinds()


async def test_a_node_that_has_lost_its_row_commits_nothing_more(a, b, both):
    async with open_talk(a) as talk:
        await talk.begin(["before", hold := Hold(), " never"], "after")
        await talk.until(events.AnswerDelta)
        a.sql("DELETE FROM nodes WHERE name = 'a'")
        hold.released.set()
        await talk.until(events.TurnCompleted)
        assert [each.text for each in talk.seen(events.AnswerCompleted)] == ["before", "after"]


@pytest.mark.parametrize("got_through", [True, False])
async def test_a_commit_whose_answer_is_lost_happens_once(a, monkeypatch, got_through):
    def run(self, *statements):
        if any(b"INSERT INTO spending" in each for each in statements) and not lost:
            lost.append(got_through and real(self, *statements))
            raise Disconnected("cut")
        return real(self, *statements)

    real, lost = PostgresConnection.run, []
    monkeypatch.setattr(PostgresConnection, "run", run)
    async with a.daemon(), open_talk(a) as talk:
        ending = await talk.turn()
        assert (len(lost), "turn_resumed" in talk.kinds()) == (1, False)
    assert a.sql("SELECT tokens FROM spending") == [(ending.input_tokens + ending.output_tokens,)]


@pytest.mark.parametrize("outlasts_the_lease", [False, True])
async def test_nodes_answer_503_then_carry_on_with_the_promoted_standby(world, monkeypatch, outlasts_the_lease):
    async def status(api, path):
        return (await api.get(path)).status_code

    if outlasts_the_lease:
        monkeypatch.setattr("synapse.runtime.cluster.membership.LEASE_S", 3)
    with run_postgres(standby=True, fsync="off") as (primary, standby):
        monkeypatch.setenv("SYNAPSE_DATABASE_URL", primary.url("postgres", standby))
        a, b = as_node(world, "a"), as_node(world, "b")
        async with (
            a.daemon(),
            b.daemon(),
            open_talk(a) as first,
            open_talk(b, ref=first.ref) as talk,
            open_api(b) as api,
        ):
            await talk.begin(["shown", hold := Hold(), " and more"], "resumed")
            await talk.until(events.AnswerDelta)
            primary.crash()
            hold.released.set()
            while (await api.get("/health")).json()["state"] != "unavailable":
                await trio.sleep(0.02)
            assert await status(api, "/projects") == 503
            await until(lambda: not outlasts_the_lease or a.state.log.read_text().count("fenced") == 2)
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
        await until(lambda: announced[-1] in (each["data"]["runId"] for each in receiver.messages))
    assert (len(announced), list(dict.fromkeys(each["data"]["runId"] for each in receiver.messages))) == (13, announced)
