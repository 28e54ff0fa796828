"""Whatever a model server sends gives a reply that can be stored, or a ModelError."""

import copy
import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synapse.contract.errors import ModelError
from synapse.models.client import codec_for
from synapse.models.sse import EventParser
from tests.harness import anthropic_api, chat_api, responses_api
from tests.harness.script import Counts, Think, call, raw_event

FAKES = {"chat": chat_api, "responses": responses_api, "anthropic": anthropic_api}
ODD_VALUES = st.sampled_from(
    [None, "", "\ud83d", 0, -1, 1e400, 10**30, True, [], {}, [None], [{}], {"type": []}, "{", ["x"]]
)


class EncodingListener:
    """Fails on text that could not be stored."""

    def answer(self, text):
        msgspec.json.encode(text)

    def reasoning(self, text):
        msgspec.json.encode(text)


def real_events(api):
    stream = FAKES[api].Stream({"model": "m", "stream_options": {"include_usage": True}}, 1)
    sent = stream.begin()
    for step in (Think("hm"), "text", call("glob", pattern="*")):
        sent += stream.step(step)
    sent += stream.end(None, Counts(input=3, output=2, cached=1))
    return [json.loads(data) for data in EventParser().feed(sent) if data != b"[DONE]"]


def places(value):
    """Yields (container, key) for each value within this one, at any depth."""
    if isinstance(value, dict):
        keys = list(value)
    elif isinstance(value, list):
        keys = range(len(value))
    else:
        return
    for key in keys:
        yield value, key
        yield from places(value[key])


def decode(api, chunks):
    parser = EventParser()
    decoder = codec_for(api).decoder(EncodingListener())
    with suppress(ModelError):
        for chunk in chunks:
            decoder.feed(*parser.feed(chunk))
        decoder.feed(*parser.finish(), b"[DONE]")
        assert msgspec.json.encode(decoder.finish())


@pytest.mark.parametrize("api", FAKES)
@settings(max_examples=300)
@given(data=st.data())
def test_real_streams_with_fields_garbled_and_events_lost_or_repeated(api, data):
    events = real_events(api)
    for _ in range(data.draw(st.integers(1, 4))):
        spots = list(places(events))
        container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        container[key] = copy.deepcopy(data.draw(ODD_VALUES))
    in_order = st.just(range(len(events)))
    any_order = st.lists(st.integers(0, len(events) - 1))
    order = data.draw(in_order | any_order)
    decode(api, [raw_event(events[index]).data for index in order])


@pytest.mark.parametrize("api", FAKES)
@given(st.lists(st.binary(max_size=20) | st.sampled_from([b"data: ", b"\n", b"\r\n", b"{}", b"[" * 5000, b'{"a":'])))
def test_any_bytes(api, chunks):
    decode(api, chunks)
