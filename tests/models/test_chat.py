"""What is particular to Chat Completions, and to the servers that imitate it."""

import threading

import pytest
import trio

from synapse.agent.replies import SummaryCollector
from synapse.client import events
from synapse.models.chat import ChatDecoder
from tests.harness.script import Call, Cut, Raw, Refuse, Stop, Think, call, raw_event, read
from tests.harness.talk import open_talk
from tests.harness.world import PATIENCE_S


def delta(**fields):
    return raw_event({"choices": [{"delta": fields}]})


def whole_call(call_id, path):
    function = {"name": "read_file", "arguments": f'{{"file_path": "{path}"}}'}
    return delta(tool_calls=[{"index": 0, "id": call_id, "function": function}])


async def test_a_new_id_starts_a_new_call_whatever_its_index(world, talk):
    for name in "ab":
        world.write(name, name)
    results = await talk.results(whole_call("1", "a"), whole_call("2", "b"), Stop("stop"))
    assert [result.output for result in results] == ["1\ta", "1\tb"]


async def test_the_loop_goes_on_exactly_when_there_are_calls(world, talk):
    assert (await talk.turn(["all done", Stop("tool_calls")])).status == "completed"
    assert len(world.model.requests) == 1


async def test_broken_arguments_are_neither_run_nor_replayed(talk):
    result = await talk.result(Call("write_file", '{"file_path": "a'))
    assert result.status == "failed"
    assert "not a whole JSON object" in result.output


async def test_a_name_that_no_server_takes_back_does_not_ruin_the_session(talk):
    assert "There is no tool" in (await talk.result(call("multi tool.use"))).output


async def test_usage_is_read_from_any_chunk(talk):
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 5}}
    ending = await talk.turn([raw_event({"usage": usage}), "hi", Raw(b"data: [DONE]\n\n"), Cut()])
    assert (ending.input_tokens, ending.output_tokens, ending.cache_tokens) == (7, 3, 5)


async def test_reasoning_streams_under_either_name(talk):
    await talk.turn([delta(reasoning="a"), delta(reasoning_content="b"), "c"])
    assert [each.text for each in talk.seen(events.Completed)] == ["ab", "c"]


def piece(**fields):
    return delta(tool_calls=[fields])


READ_A = {"name": "read_file", "arguments": '{"file_path": "a"}'}


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        ([piece(function=READ_A), piece(function=READ_A)], 2),
        ([piece(id=7, function=READ_A | {"arguments": {"file_path": "a"}})], 1),
        ([piece(index=0, id="x", function=READ_A), piece(index=0, id="x", function=READ_A)], 1),
        (
            [
                piece(id="1", function=READ_A | {"arguments": '{"file_'}),
                piece(id="2", function={"arguments": 'path": "a"}'}),
            ],
            1,
        ),
        ([piece(index=0, id="same", function=READ_A), piece(index=1, id="same", function=READ_A)], 2),
        ([Raw(b"\xef\xbb\xbf" + piece(function=READ_A).data[:-1] * 2)], 2),
    ],
    ids=[
        "no id or index",
        "arguments as an object",
        "one call sent twice",
        "a new id for each piece",
        "one id for two calls",
        "a byte order mark and no blank lines",
    ],
)
async def test_garbled_calls_are_taken_by_their_content(world, talk, steps, calls):
    world.write("a", "a")
    assert [result.output for result in await talk.results(*steps)] == ["1\ta"] * calls


@pytest.mark.parametrize("maker", ["google", "vertex"])
async def test_a_thought_signature_goes_back_in_its_place(world, talk, maker):
    extra = {maker: {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    await talk.results(
        delta(reasoning_details=[detail | {"text": "a", "signature": " "}]),
        delta(reasoning_details=[detail | {"text": "b", "signature": "s"}]),
        piece(function=READ_A, extra_content=extra),
    )
    message = world.model.requests[-1].body["messages"][2]
    assert message["tool_calls"][0]["extra_content"] == extra
    assert message["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}]


@pytest.mark.parametrize(("setting", "sent"), [("true", ["hm", ""]), ("false", [None, None])])
async def test_a_setting_says_whether_reasoning_is_replayed(world, talk, setting, sent):
    world.configure(tables=f"replay_reasoning = {setting}")
    await talk.turn([Think("hm"), read("a")], read("b"))
    messages = world.model.requests[-1].body["messages"]
    assert [each.get("reasoning_content") for each in messages if "tool_calls" in each] == sent


async def test_a_server_that_gives_no_counts_gets_estimates_marked_as_such(world, talk):
    ending = await talk.turn(Refuse(400, "Unrecognized request argument: stream_options"), "word " * 70)
    assert talk.seen(events.UsageUpdated)[0].rate_estimated
    assert ending.output_tokens == 100
    assert 0.7 < ending.input_tokens / (len(world.model.requests[-1].raw) / 4) < 1.3


async def test_calls_that_meet_the_same_quirk_together_all_avoid_it(world, daemon):
    def reply(request):
        if "stream_options" not in request.body:
            return "fine"
        both_have_asked.wait(PATIENCE_S)
        return Refuse(400, "Unrecognized request argument: stream_options")

    async def converse():
        async with open_talk(world) as talk:
            statuses.append((await talk.turn()).status)

    both_have_asked = threading.Barrier(2)
    statuses = []
    world.model.otherwise = reply
    async with trio.open_nursery() as nursery:
        nursery.start_soon(converse)
        nursery.start_soon(converse)
    assert statuses == ["completed", "completed"]


async def test_a_quirk_that_is_avoided_already_ends_the_turn(world, talk):
    world.model.otherwise = Refuse(400, "Unrecognized request argument: stream_options")
    assert (await talk.turn()).status == "failed"
    assert len(world.model.requests) == 2


async def test_a_template_that_needs_roles_to_alternate_gets_them(world, talk):
    await talk.turn(Refuse(400))
    await talk.turn(Refuse(500, "Conversation roles must alternate user/assistant"), "fine")
    roles = [each["role"] for each in world.model.requests[-1].body["messages"]]
    assert roles == ["system", "user", "assistant", "user"]


def test_a_reply_that_is_not_streamed_is_read_all_the_same():
    heard = SummaryCollector()
    decoder = ChatDecoder(heard)
    decoder.feed(b'{"choices": [{"message": {"content": [{"type": "text", "text": "hi"}]}, "finish_reason": "stop"}]}')
    assert decoder.finish().calls == []
    assert heard.text == "hi"


@pytest.mark.usefixtures("no_waiting")
async def test_a_reply_that_the_server_broke_off_is_no_success(talk):
    assert (await talk.turn(["half ", Stop("insufficient_system_resource")], "whole")).final_text == "half whole"


async def test_call_ids_take_the_form_that_a_server_demands(world, talk):
    await talk.turn(read("a"), Refuse(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9."))
    assert len(world.model.requests[-1].body["messages"][-1]["tool_call_id"]) == 9
