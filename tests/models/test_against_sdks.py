"""The makers' SDKs read our fake servers, and their types accept our requests. So both follow the real APIs."""

import json
from collections.abc import Iterator

import anthropic
import openai
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.harness import pictures
from tests.harness.script import Think, call, read

REPLY = [Think("hm"), "one ", "two", call("glob", pattern="*")]
ASKED = [{"role": "user", "content": "hi"}]
STRICTLY = {"api_key": "x", "_strict_response_validation": True}


def test_the_anthropic_sdk_reads_the_fake(model):
    model.script(REPLY)
    with (
        anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), **STRICTLY) as client,
        client.messages.stream(model="m", max_tokens=9, messages=ASKED) as stream,
    ):
        thought, text, used = stream.get_final_message().content
    assert (thought.thinking, text.text, used.input) == ("hm", "one two", {"pattern": "*"})


def test_the_openai_sdk_reads_the_fakes(model):
    model.script(REPLY, REPLY)
    with openai.OpenAI(base_url=model.url, **STRICTLY) as client:
        with client.responses.stream(model="m", store=False, input=ASKED) as stream:
            response = stream.get_final_response()
        with client.chat.completions.stream(model="m", messages=ASKED) as stream:
            message = stream.get_final_completion().choices[0].message
    assert response.output_text == message.content == "one two"
    assert response.output[-1].arguments == message.tool_calls[0].function.arguments == '{"pattern": "*"}'


def unfolded(value):
    """Turns each iterator within a value into a list, because pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: unfolded(each) for key, each in value.items()}
    if isinstance(value, list | Iterator):
        return [unfolded(each) for each in value]
    return value


# Pydantic warns of qualifiers in the SDKs' types that it does not enforce.
@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_their_types_accept_our_requests_with_no_field_left_over(world, api, talk):
    world.write("a.png", pictures.PNG)
    thought = [] if api == "chat" else [Think("hm")]  # Its field is no part of OpenAI's own Chat Completions.
    await talk.turn([*thought, "looking", read("a.png")], effort="high")
    params = {
        "chat": CompletionCreateParamsStreaming,
        "responses": ResponseCreateParamsStreaming,
        "anthropic": MessageCreateParamsStreaming,
    }
    body = json.loads(world.model.requests[-1].raw)
    adapter = pydantic.TypeAdapter(params[api])
    assert unfolded(adapter.validate_python(body)) == body
