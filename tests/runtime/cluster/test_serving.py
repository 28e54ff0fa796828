"""Any node serves any client."""

import json
import time

import pytest
import trio
from playwright.sync_api import expect

from synapse.client import events, wire
from synapse.runtime.daemon.options import Refusal, StartRefused
from synapse.store.postgres.database import Postgres
from tests.harness.browser import open_console
from tests.harness.cluster import as_node
from tests.harness.http import issue, open_api
from tests.harness.pictures import PNG, count_in
from tests.harness.script import Hold, Refuse, call, shell, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until


def places(world):
    """Give the name of the node that each session last worked on."""
    return [name for (name,) in world.sql("SELECT node FROM sessions")]


async def test_a_run_on_one_node_is_watched_steered_approved_and_undone_from_another(both, a, b):
    async with open_talk(a) as here, open_talk(b, ref=here.ref) as there:
        hold = Hold()
        await there.begin(["so", hold, write("made", "x")], "done", mode="ask")
        await there.until(events.AnswerDelta)
        await there.call(wire.turns.SteerTurn, there.turn_id, "and this")
        with refused("conflict", "busy"):
            await there.call(wire.turns.SubmitTurn, "another")
        hold.released.set()
        await there.until(events.TurnWaitingApproval)
        await there.decide("allow_always")
        await there.until(events.TurnCompleted)
        await here.until(events.TurnCompleted)
        assert here.events == there.events
        assert places(a) == ["a"]
        assert list(a.files()) == ["made"]
        assert ("user", "and this") in await there.history()
        async with open_api(a) as first, open_api(b) as second:
            path = f"/projects/{here.ref.project_id}/runs/{there.turn_id}/events"
            timeline = (await first.get(path)).json()
            assert timeline["events"]
            assert (await second.get(path)).json() == timeline
        await there.client.call(wire.workspace.Revert(project_id=here.ref.project_id))
        assert list(a.files()) == []
        async with open_talk(b) as new:  # on the other node, which knows what is always allowed
            assert not (await new.result(write("made", "y"), mode="ask")).error
            assert sorted(places(a)) == ["a", "b"]
    assert a.sql("SELECT COUNT(*) FROM audit WHERE operation = 'turn.steer'") == [(1,)]


async def test_a_subagent_is_cancelled_from_another_node(both, a, b):
    async with open_talk(a) as talk, b.connect() as other:
        hold = Hold()
        await talk.begin([call("task", prompt="look")], [hold], "done")
        await until(hold.reached.is_set)
        [(child,)] = await until(lambda: a.sql("SELECT id FROM runs WHERE parent_id IS NOT NULL"))
        await other.call(wire.runs.CancelRun(talk.ref.project_id, child))
        await talk.until(events.TurnCompleted)
        assert "cancelled" in talk.seen(events.ToolFinished)[0].output


async def test_one_key_sent_to_both_nodes_at_once_starts_one_run(both, a, b):
    async def start(client):
        answers.append(await client.call(wire.runs.StartRun(project_id, "go", command_id="once")))

    answers = []
    async with a.connect() as first, b.connect() as second:
        project_id = (await first.new_session(a.work)).project_id
        async with trio.open_nursery() as nursery:
            for client in (first, second) * 4:
                nursery.start_soon(start, client)
    [(run_id,)] = a.sql("SELECT id FROM runs")
    assert {answer.run_id for answer in answers} == {run_id}


async def test_with_every_notification_lost_nothing_else_is(both, a, b, monkeypatch):
    def commit_without_topics(self, statements, topics, durable):
        return real_commit(self, statements, (), durable=durable)

    real_commit = Postgres.commit
    monkeypatch.setattr(Postgres, "commit", commit_without_topics)
    async with open_talk(a) as here, open_talk(b, ref=here.ref) as there:
        assert (await there.turn("heard")).final_text == "heard"


async def test_text_that_postgresql_rejects_is_stored(both, a, b):
    odd = "a\0b\uffff0 \\ ' ? %s"
    async with open_talk(a) as talk, open_talk(b, ref=talk.ref) as there:
        assert "a\0b" in (await talk.result(shell(r"printf 'a\0b'"), mode="full")).output.replace("\ufffd", "\0")
        assert (await talk.turn(odd)).final_text == odd
        assert (await there.history())[-1] == ("answer", odd)
        title = odd.replace("\0", "")
        await talk.call(wire.sessions.RenameSession, title)
        found = await there.client.call(wire.sessions.SearchSessions(talk.ref.project_id, text="\uffff0 \\"))
        assert [each.title for each in found.items] == [title]
        await talk.turn(Refuse(400, "bad\0byte"))
        assert "bad" in (await there.view()).last_error


async def test_a_credential_holds_and_ends_on_every_node_at_once(both, a, b):
    async with a.connect() as owner:
        secret = await issue(owner, None, "run.read")
        async with open_api(b, secret) as api, b.connect(token=secret) as guest:
            assert (await api.get("/projects")).status_code == 200
            [credential] = (await owner.call(wire.access.ListTokens())).credentials
            await owner.call(wire.access.RevokeToken(credential.name))
            assert (await api.get("/projects")).status_code == 401
            with pytest.raises(Exception, match=r"refused|revoked"):
                await guest.call(wire.runs.ListRuns())
        ticket = (await owner.call(wire.console.InviteConsole())).ticket
    async with open_api(b, ticket) as there, open_api(a, ticket) as here:
        assert (await there.post("/console/login")).status_code == 202
        assert (await here.post("/console/login")).status_code == 401  # a ticket works once in the whole cluster


async def test_a_picture_sent_through_one_node_reaches_the_model_from_another(both, a, b):
    async with open_talk(a) as talk, b.connect() as other:
        await talk.turn(attachment_refs=[await other.attach(talk.ref, PNG)])
    assert count_in(a.model.requests[0]) == 1
    assert places(a) == ["a"]


async def test_what_one_node_spent_counts_against_the_budget_on_another(both, a, b):
    a.configure(tables="price = { input = 1e6, output = 0 }\n[budget]\ndaily_cost = 1")
    async with open_talk(a) as here, open_talk(b) as there:
        await here.turn()
        assert (await there.turn()).reason == "daily_cost"
    assert len(a.model.requests) == 1
    assert sorted(places(a)) == ["a", "b"]


async def test_a_slot_starts_one_run_whichever_node_was_given_the_schedule(both, a, b):
    async with open_talk(b) as talk:
        run = wire.runs.StartRun(talk.ref.project_id, "go")
        await talk.client.call(wire.unattended.AddSchedule("0 0 1 1 *", "UTC", run))
    a.sql("UPDATE schedules SET next_us = ?", time.time_ns() // 1000)
    a.sql("NOTIFY synapse, 'schedules'")
    slots = await until(lambda: a.sql("SELECT run_id FROM slots"))
    assert slots == a.sql("SELECT id FROM runs")


async def test_the_console_shows_the_nodes(both, a, needs, monkeypatch):
    def look():
        with open_console(a) as page:
            page.get_by_role("link", name="Health").click()
            expect(page.get_by_text("0 of 1024 runs")).to_have_count(2)

    needs("chromium")
    monkeypatch.setenv("SYNAPSE_STATE_DIR", str(a.state.path))
    await trio.to_thread.run_sync(look)


async def test_a_rotated_pepper_must_reach_the_other_node(both, a, b):
    async with a.connect() as owner:
        secret = await issue(owner, None, "run.read")
        await owner.call(wire.access.RotatePepper())
    async with open_api(b, secret) as api, open_api(b) as own:
        assert (await api.get("/projects")).status_code == 401
        assert "lacks its latest rotation" in (await own.get("/health")).text
        b.state.pepper.write_bytes(a.state.pepper.read_bytes())
        assert (await api.get("/projects")).status_code == 200


async def test_a_node_with_another_pepper_is_refused(both, world):
    with pytest.raises(StartRefused) as caught:
        async with world.daemon():
            pass
    assert caught.value.refusal == Refusal.WRONG_PEPPER
    assert world.sql("SELECT COUNT(*) FROM nodes") == [(2,)]


async def test_a_second_node_of_one_name_is_refused(both, world):
    copy = as_node(world, "c")
    copy.state.node_name.write_text("a")
    with pytest.raises(StartRefused, match="named a"):
        async with copy.daemon():
            pass


async def test_doctor_shows_the_nodes_and_no_command_sees_the_database(both, a):
    report = await trio.to_thread.run_sync(a.synapse, "doctor", "--json", "--state-dir", a.state.path)
    assert [each["name"] for each in json.loads(report.stdout)["nodes"]] == ["a", "b"]
    async with open_talk(a) as talk:
        environment = (await talk.result(shell("env"), mode="full")).output
    assert "postgresql" not in environment.replace("/postgresql", "")  # a folder of that name may be on the PATH
