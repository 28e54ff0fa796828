"""What holds for all three APIs."""

import itertools
import random
from contextlib import suppress

import pytest

from synapse.client import ServiceError, events
from synapse.tasks import open_background
from tests.harness import pictures
from tests.harness.script import Call, Cut, Hold, Raw, Refuse, Stop, Think, call, read, shell, write
from tests.harness.talk import open_talk
from tests.harness.world import APIS, until

pytestmark = pytest.mark.usefixtures("no_waiting")


async def test_a_turn_with_reasoning_calls_and_a_price(world, api, talk):
    world.configure_each_api(api, "price = {input = 1000, output = 10000, cache_read = 100}")
    world.write("a", "content")
    ending = await talk.turn([Think("hm"), "looking", read("a"), read("a")], ["do", "ne"], effort="high")
    assert [each.text for each in talk.seen(events.Completed)] == ["hm", "looking", "done"]
    assert world.model.requests[1].texts("tool") == ["1\tcontent"] * 2
    assert b'effort":"high"' in world.model.requests[0].raw
    assert (ending.input_tokens, ending.output_tokens, ending.cache_tokens) == (200, 20, 80)
    assert ending.cost_usd == (await talk.view()).usage.cost_usd == pytest.approx(2 * (0.06 + 0.1 + 0.004))
    assert len(world.model.requests[0].raw) < 8000


async def test_an_unknown_price_stays_unknown(talk):
    assert (await talk.turn()).cost_usd is None
    assert (await talk.view()).usage.cost_usd is None


async def test_reasoning_goes_back_only_to_its_own_model_also_after_a_restart(world, api):
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn([Think("my own thought"), call("glob", pattern="*")], "done")
    async with world.daemon(), open_talk(world, talk) as talk:
        for model in (api, f"{api}2", *APIS):
            await talk.turn(model=model)
            assert (b"my own thought" in world.model.requests[-1].raw) == (model == api)


async def test_refused_reasoning_is_dropped_and_the_turn_goes_on(world, api, talk):
    refusal = Refuse(400, "Invalid signature in thinking block, or invalid_encrypted_content")
    assert (await talk.turn([Think("stale"), call("glob", pattern="*")], refusal, "fine")).final_text == "fine"
    assert [b"stale" in request.raw for request in world.model.requests] == [False, True, False]


async def test_each_request_extends_the_last_whatever_changes_around_it(world, api):
    world.write("AGENTS.md", "first rule")
    world.write("a.png", pictures.PNG)
    world.write("sub/AGENTS.md", "inner rule")
    world.write("sub/x", "")
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn([Think("hm"), "a", read("a.png"), read("sub/x")], ["half", Cut()], "rest")
        world.write("AGENTS.md", "second rule")
        hold = Hold()
        await talk.begin(["cut", hold], mode="ask")
        await until(hold.reached.is_set)
        await talk.cancel()
        await talk.until(events.Ending)
    async with world.daemon(), open_talk(world, talk) as talk:
        await talk.turn()
    for earlier, later in itertools.pairwise(request.raw for request in world.model.requests):
        assert later.startswith(earlier.removesuffix(b"]}"))
    for rule in (b"first rule", b"inner rule", b"second rule"):
        assert world.model.requests[-1].raw.count(rule) == 1


@pytest.mark.parametrize("ending", [Cut(), Stop("length")])
@pytest.mark.parametrize("rest", [[" and the rest"], ["the st", "art and", " the rest"]])
async def test_a_reply_that_was_cut_goes_on_and_shows_nothing_twice(api, talk, ending, rest):
    assert (await talk.turn(["the start", ending], rest)).final_text == "the start and the rest"
    assert "".join(each.text for each in talk.seen(events.AnswerDelta)) == "the start and the rest"


@pytest.mark.parametrize(
    ("first", "second", "whole"),
    [
        (["one ", Think("hm")], ["two"], "one two"),
        (["all of it"], ["all of it"], "all of it"),
        (["```\ncode\n"], ["```"], "```\ncode\n```"),
        (["The bug is in parse(). It dro"], ["The bug is in parse(). It loses"], "The bug is in parse(). It droloses"),
    ],
)
async def test_awkward_continuations(api, talk, first, second, whole):
    ending = await talk.turn([*first, Cut()], second)
    assert (ending.status, ending.final_text) == ("completed", whole)


async def test_a_call_that_the_output_limit_cut_is_told_so(api, talk):
    await talk.turn([Call("write_file", '{"content": "abc'), Stop("length")])
    assert "output limit" in talk.seen(events.ToolFinished)[0].output


@pytest.mark.parametrize("ending", [Cut(), Stop("length")])
async def test_one_that_is_always_cut_fails_and_keeps_its_text(world, api, talk, ending):
    world.model.otherwise = ["some text", ending]
    failed = await talk.turn()
    assert (failed.status, failed.final_text) == ("failed", "some text")
    assert len(world.model.requests) == 4


async def test_a_character_that_is_split_between_events_is_whole(api, talk):
    assert (await talk.turn(["a\ud83d", "\ude00b\ud83d", "c"])).final_text == "a😀b\ufffdc"


async def test_pictures_reach_the_model_and_one_that_it_refuses_ruins_nothing(world, api, talk):
    world.write("a.png", pictures.PNG)
    attached = await talk.client.attach(talk.ref, pictures.PNG, "shot.png")
    await talk.turn(read("a.png"), text="", attachment_refs=[attached])
    no_images = Refuse(500, "image input is not supported")
    await talk.turn(Refuse(503, "llama-vision is over capacity"), no_images, no_images)
    assert [pictures.count_in(request) for request in world.model.requests] == [1, 2, 2, 2, 1, 0]


@pytest.mark.parametrize("seed", range(12))
async def test_no_turn_ruins_a_session(world, talk, seed):
    """After any run of odd replies, cancellations and changes of model, each API still accepts the conversation."""
    chance = random.Random(seed)
    world.configure_each_api()
    world.write("a.png", pictures.PNG)
    for _ in range(12):
        world.model.replies.clear()
        hold = Hold()
        replies = [random_reply(chance, hold) for _ in range(4)]
        model = chance.choice(list(APIS)) + chance.choice(["", "2"])
        await talk.begin(*replies, model=model, mode=chance.choice(["ask", "full"]))
        stop_at = chance.choice([events.ToolStarted, events.Completed, events.ApprovalRequired, events.Ending])
        async with open_background() as nursery:
            nursery.start_soon(cancel_when_held, talk, hold)
            seen = await talk.until(stop_at | events.Outcome)
            if not isinstance(seen, events.Ending):
                await cancel(talk)
                await talk.until(events.Ending)
    world.model.replies.clear()
    for model in APIS:
        assert (await talk.turn(model=model)).status == "completed"
    assert world.model.violations == []


def random_reply(chance, hold):
    usual_steps = [Think("hm"), "text", read("a.png"), write("a", "x"), shell("true")]
    odd_steps = [Call("no such tool", "{}"), Call("read_file", '{"file_pa'), Call("glob", ""), " \n", "", Think("")]
    endings = [[], [], [Cut()], [Stop("length")], [Raw(b"data: {oops\n\n")], [hold]]
    refusals = [Refuse(400), Refuse(503), Refuse(400, "prompt is too long")]
    if chance.random() < 1 / 3:
        return chance.choice(refusals)
    steps = chance.choices(usual_steps + odd_steps, k=chance.randrange(4))
    return steps + chance.choice(endings)


async def cancel_when_held(talk, hold):
    await until(hold.reached.is_set)
    await cancel(talk)


async def cancel(talk):
    with suppress(ServiceError):  # The turn may just have ended.
        await talk.cancel()
