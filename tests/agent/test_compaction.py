"""Long conversations: keeping within the window, and stopping a model that goes round in circles."""

import itertools

import pytest

from synapse.agent.sizes import DROPPED
from synapse.client import events, wire
from tests.harness.script import call, read, write
from tests.harness.talk import open_talk


def script_long_turn(world, steps, first_calls=()):
    """The model makes these calls, and then reads one big file again and again, for this many steps in all."""
    numbers = itertools.count()

    def reply(request):
        if request.asks_for_summary:
            return "the note " * 500
        number = next(numbers)
        if number == steps:
            return "done"
        next_call = first_calls[number] if number < len(first_calls) else read("big")
        return [f"Step {number}, going well.", next_call]

    world.model.otherwise = reply
    world.write("big", "a line of some length, as source code has them\n" * 60)


async def test_500_steps_finish_in_8000_tokens(world, api, talk):
    world.configure_each_api(api, "context_window = 8000")
    world.model.window = 8000
    script_long_turn(world, 500, [write("made", "x"), call("plan", steps=["survey", "report"])])
    ending = await talk.turn(text="the goal, word for word")
    assert (ending.status, ending.tool_calls) == ("completed", 500)
    assert world.model.overflows == 0
    compactions = talk.seen(events.ContextCompacted)
    assert compactions[0].summary is None
    assert ending.compact_events == len(compactions)
    assert len([request for request in world.model.requests if request.asks_for_summary]) < 40
    start = world.model.requests[-1].texts("user")[0]
    for fact in ("the note", "the goal, word for word", "first: made", "survey (in_progress)"):
        assert fact in start
    assert DROPPED not in str([result.output for result in talk.seen(events.ToolFinished)])


async def test_a_refusal_as_too_long_compacts_and_retries(world, api, talk):
    world.model.window = 6000
    script_long_turn(world, 30)
    assert (await talk.turn()).status == "completed"
    assert 0 < world.model.overflows < 4


@pytest.mark.parametrize("huge", [read("huge"), write("new", "x" * 100_000), [read("huge")] * 40])
async def test_one_step_that_exceeds_the_window_is_cut_to_fit(world, talk, huge):
    world.configure(tables="context_window = 8000")
    world.model.window = 8000
    world.write("huge", ("x" * 100 + "\n") * 1000)
    assert (await talk.turn(huge)).status == "completed"
    assert world.model.overflows == 0


@pytest.mark.parametrize(
    ("instructions", "prompt", "cause"),
    [("x" * 60_000, "go", "instructions and tools"), ("", "x" * 60_000, "message")],
    ids=["instructions", "prompt"],
)
async def test_what_can_never_fit_is_named_and_ruins_nothing(world, talk, instructions, prompt, cause):
    world.configure(tables="context_window = 8000")
    world.write("AGENTS.md", instructions)
    assert f"the {cause}" in (await talk.turn(text=prompt)).error
    assert world.model.requests == []
    world.write("AGENTS.md", "")
    assert (await talk.turn()).status == "completed"


async def test_a_user_can_ask_for_a_summary_and_the_history_stays(world):
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn("an old answer", text="an old prompt")
        await talk.turn("the note", text="keep the names", compact=True)
        assert "an old answer\nUSER: keep the names" in world.model.requests[-1].texts("user")[0]
    async with world.daemon(), open_talk(world, talk) as talk:
        await talk.turn(text="next")
        summary, prompt = world.model.requests[-1].texts("user")
        assert summary.endswith("the note")
        assert prompt == "next"
        assert world.model.requests[-1].texts("assistant") == []
        history = await talk.call(wire.sessions.ReadHistory)
    assert [entry.text for entry in history.events[:2]] == ["an old prompt", "an old answer"]


async def test_a_model_that_repeats_a_failing_call_is_warned_and_then_stopped(world, talk):
    world.model.otherwise = read("none")
    assert "repeated a failing call 5 times: read_file" in (await talk.turn()).error
    assert ["keeps failing" in text for text in world.model.requests[-1].texts("tool")] == [False, False, True, True]


async def test_failing_again_after_a_change_is_no_repetition(talk):
    attempts = ([write(f"try{number}", "x"), read("none")] for number in range(8))
    assert (await talk.turn(*attempts)).status == "completed"
