"""Submitting, queueing, steering and cancelling runs."""

import pytest
import trio

from synapse.client import events
from synapse.contract.wire import turns as wire
from tests.harness.script import Hold, Refuse, Stop, call, shell
from tests.harness.talk import open_talk, refused
from tests.harness.world import until

pytestmark = pytest.mark.both_stores


async def test_a_plain_turn(talk):
    ending = await talk.turn(["Hel", "lo"])
    assert ending.status == "completed"
    assert ending.final_text == "Hello"
    assert ending.input_tokens == 100

    kinds_without_repeats = list(dict.fromkeys(talk.kinds()))
    assert kinds_without_repeats == [
        "activity_started",
        "user_message",
        "briefing",
        "model_call_started",
        "answer_delta",
        "answer_completed",
        "usage_updated",
        "activity_stopped",
        "turn_completed",
    ]

    numbers = list(range(1, len(talk.events) + 1))
    assert [event.sequence for event in talk.events] == numbers
    assert [event.turn_sequence for event in talk.events] == numbers


async def test_a_submit_straight_after_any_ending_succeeds(talk):
    for reply, status in [("ok", "completed"), (Refuse(400), "failed"), ([Stop("length")], "failed")] * 10:
        assert (await talk.turn(reply)).status == status


async def test_a_busy_session_refuses_or_queues(world, talk):
    hold = Hold()
    await talk.begin([hold, "one"], "two", text="first")
    with refused("conflict", "busy"):
        await talk.begin()

    dropped = await talk.begin(text="dropped", queue=True)
    kept = await talk.begin(text="second", queue=True)
    assert (await talk.view()).queued_turn_ids == [dropped, kept]

    await talk.call(wire.CancelTurn, dropped)
    hold.released.set()
    endings = [await talk.until(events.Ending) for _ in range(3)]
    assert [(each.status, each.final_text) for each in endings] == [
        ("cancelled", ""),
        ("completed", "one"),
        ("completed", "two"),
    ]
    assert world.model.requests[-1].texts("user") == ["first", "second"]


async def test_a_spec_is_frozen_when_its_run_is_submitted(world, talk):
    hold = Hold()
    await talk.begin([hold, "one"])
    await talk.begin(call("write_file", file_path="a", content=""), "done", queue=True)

    world.configure('mode = "read-only"')
    hold.released.set()
    await talk.until(events.Ending)
    await talk.until(events.Ending)
    assert (world.work / "a").exists()

    # A run that is submitted now gets the new mode.
    assert (await talk.result(call("write_file", file_path="b", content=""))).status == "rejected"


async def test_cancel_hangs_up_on_the_model_and_keeps_the_text(world, talk):
    hold = Hold()
    await talk.begin(["half", hold])
    await talk.until(events.AnswerDelta)
    with refused("turn_mismatch"):
        await talk.call(wire.CancelTurn, "another")

    assert (await talk.cancel()).cancellation_requested
    assert (await talk.until(events.Ending)).status == "cancelled"
    assert (await talk.view()).status == "cancelled"
    await until(hold.abandoned.is_set)
    [answer] = talk.seen(events.AnswerCompleted)
    assert answer.text == "half"
    assert answer.cut_off
    with refused("no_active_turn"):
        await talk.cancel()

    await talk.turn("fine")
    assert world.model.requests[-1].texts("assistant") == ["half"]


async def test_after_a_cancel_among_calls_each_call_has_one_result(world, talk):
    await talk.begin([shell("echo one"), shell("touch two; sleep 600"), shell("touch three")], mode="full")
    await until((world.work / "two").exists)
    await talk.cancel()
    await talk.until(events.TurnCancelled)

    await talk.turn("fine")
    first, second, third = world.model.requests[-1].texts("tool")
    assert first == "one"
    assert "unknown" in second
    assert "not run" in third
    assert not (world.work / "three").exists()


async def test_steering_reaches_the_next_model_call_even_if_the_model_was_done(world, talk):
    hold = Hold()
    await talk.begin(["first", hold], "second")
    await talk.until(events.AnswerDelta)
    assert (await talk.call(wire.SteerTurn, talk.turn_id, "also this")).pending_count == 1
    hold.released.set()
    assert (await talk.until(events.Ending)).final_text == "second"
    assert world.model.requests[-1].texts("user") == ["go", "also this"]


async def test_a_repeated_command_happens_once_even_across_a_restart(world):
    async def submit():
        receipts.append(await talk.call(wire.SubmitTurn, "go", command_id="once"))

    receipts = []
    async with world.daemon(), open_talk(world) as talk:
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(submit)
        await talk.until(events.Ending)
    async with world.daemon(), open_talk(world, talk) as talk:
        await submit()

    assert receipts == [receipts[0]] * 6
    assert receipts[0].command_id == "once"
    assert len(world.model.requests) == 1


async def test_a_run_goes_on_when_its_client_leaves(world, daemon):
    hold = Hold()
    async with open_talk(world) as talk:
        await talk.begin(["a", hold, "b"])
        await talk.until(events.AnswerDelta)
    hold.released.set()
    async with open_talk(world, talk) as talk:
        await talk.until(events.TurnCompleted)
    assert "".join(delta.text for delta in talk.seen(events.AnswerDelta)) == "ab"
