"""The parser of server-sent events."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synapse.contract.errors import ModelError
from synapse.models.sse import MAX_EVENT_BYTES, EventParser

STREAM = b": hello\n\ndata: one\n\nevent: x\ndata:two\ndata: lines\n\ndata: \xc3\xa9\n\ndata: unfinished"


@given(st.lists(st.integers(0, 100)), st.sampled_from([b"\n", b"\r\n"]))
def test_where_chunks_end_makes_no_difference(cuts, newline):
    stream = STREAM.replace(b"\n", newline)
    parser = EventParser()
    found = []
    for start, end in pairwise([0, *sorted(cuts), None]):
        found += parser.feed(stream[start:end])
    found += parser.finish()
    assert found == [b"one", b"two\nlines", "é".encode(), b"unfinished"]


def test_an_endless_event_is_refused():
    parser = EventParser()
    parser.feed(b"data: " + b"x" * (MAX_EVENT_BYTES - 6))
    with pytest.raises(ModelError, match="16 MiB"):
        parser.feed(b"x")
