"""Approvals: how a run waits for them, and what each kind of decision covers."""

import pytest

from synapse.client import events
from synapse.contract.wire import turns as wire
from tests.harness.script import call, shell
from tests.harness.talk import open_talk, refused

pytestmark = [pytest.mark.both_ports, pytest.mark.both_stores]


async def ask(talk, *calls):
    """Have the model make these calls in the mode `ask`, and wait until the run needs a decision."""
    await talk.begin(list(calls), "done", mode="ask")
    await talk.until(events.TurnWaitingApproval)


async def test_each_call_of_a_reply_gets_its_own_decision(world, talk):
    await ask(talk, shell("touch yes"), call("glob", pattern="*"), call("write_file", file_path="no", content=""))
    assert (await talk.view()).status == "waiting_approval"
    pending = await talk.call(wire.GetApproval, talk.turn_id)
    assert [(each.index, each.subject) for each in pending.actions] == [(0, "touch yes"), (1, "no")]

    with refused("no_active_turn", "2 decisions"):
        await talk.decide("allow_once")
    await talk.decide("allow_once", "reject_once", message="leave it")
    await talk.until(events.TurnCompleted)

    assert [path.name for path in world.work.iterdir()] == ["yes"]
    assert world.model.requests[-1].texts("tool")[1:] == ["yes", "The user declined this call. leave it"]
    assert {event.turn_id for event in talk.events} == {talk.turn_id}


async def test_an_approval_waits_across_a_restart_and_the_first_answer_wins(world):
    async with world.daemon(), open_talk(world) as talk:
        await ask(talk, shell("echo once >> ran"))

    async with world.daemon(), open_talk(world, talk) as talk, open_talk(world, talk) as other:
        await other.decide("allow_once")
        with refused("no_active_turn"):
            await talk.decide("reject_once")
        await talk.until(events.TurnCompleted)
    assert (world.work / "ran").read_text() == "once\n"


async def test_always_covers_that_exact_command_in_the_whole_project(world):
    async with world.daemon(), open_talk(world) as talk:
        await ask(talk, shell("echo hi"))
        await talk.decide("allow_always")
        await talk.until(events.TurnCompleted)
    async with world.daemon(), open_talk(world) as talk:
        assert (await talk.result(shell("echo hi"), mode="ask")).output == "hi"

        # A longer command that only begins like it is asked about again.
        chains = [shell(f"echo hi{rest}") for rest in (" && touch x", "; touch x", "\ntouch x", " $(touch x)")]
        await ask(talk, *chains)
        assert len(talk.seen(events.ApprovalRequired)[0].actions) == 4
    assert not (world.work / "x").exists()


async def test_a_call_rejected_for_good_is_not_asked_again(talk):
    await ask(talk, shell("true"))
    await talk.decide("reject_always")
    await talk.until(events.TurnCompleted)
    assert (await talk.result(shell("true"), mode="ask")).status == "rejected"


async def test_cancelling_a_waiting_turn_ends_it_and_runs_nothing(world, talk):
    await ask(talk, shell("touch x"))
    await talk.cancel()
    await talk.until(events.TurnCancelled)
    assert (await talk.turn()).status == "completed"
    assert not (world.work / "x").exists()


async def test_an_approval_does_not_follow_a_link_that_moved_meanwhile(world, talk):
    harmless = world.write("harmless", "")
    precious = world.write("precious", "")
    link = world.work / "link"
    link.symlink_to(harmless)
    await ask(talk, call("write_file", file_path="link", content="new"))

    link.unlink()
    link.symlink_to(precious)
    await talk.decide("allow_once")
    assert (await talk.until(events.ApprovalRequired)).actions[0].subject == "precious"
    assert precious.read_text() == ""
