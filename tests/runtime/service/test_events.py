"""Reading and watching a session's log: pages, filters, cursors and pruning."""

import pytest
import trio

from synapse.client import events
from synapse.contract.values import now_us
from synapse.contract.wire.events import EventFilter, ReadEvents
from synapse.store.store import KEEP_DELTAS_US, Store
from tests.harness.script import Hold
from tests.harness.talk import open_talk, refused

pytestmark = pytest.mark.both_stores


async def test_reading_in_pages_gives_what_watching_gave(talk):
    await talk.turn("one")
    await talk.turn("two")

    page = await talk.call(ReadEvents, 0, limit=3)
    found = list(page.events)
    while page.has_more:
        page = await talk.call(ReadEvents, page.cursor.sequence, limit=3)
        found += page.events
    assert found == talk.events


async def test_a_filter_moves_the_cursor_past_what_it_skips(talk):
    await talk.turn("one")
    await talk.turn("two")
    only = EventFilter(["answer_completed"], [talk.turn_id])
    assert [event.decode().text for event in (await talk.call(ReadEvents, filter=only)).events] == ["two"]

    page = await talk.call(ReadEvents, filter=only, scan_limit=4)
    assert page.events == []
    assert page.cursor.sequence == 4
    assert page.has_more


async def test_a_cursor_beyond_the_log_and_an_oversized_event_are_refused(talk):
    await talk.turn("ok", text="x" * 2000)
    with refused("invalid_cursor"):
        await talk.call(ReadEvents, 1000)
    assert len((await talk.call(ReadEvents, max_event_bytes=1024)).events) == 1
    with refused("event_too_large"):
        await talk.call(ReadEvents, 1, max_event_bytes=1024)


async def test_watchers_that_join_at_any_moment_see_the_same_log(world, talk):
    async def watch():
        async with open_talk(world, ref=talk.ref) as other:
            await other.until(events.Ending)
            logs.append(other.events)

    logs = []
    words = [f"{number} " * 40 for number in range(400)]
    holds = [Hold() for _ in range(5)]
    reply = []
    for hold in holds:
        reply += [*words, hold]
    await talk.begin(reply)

    # One more watcher joins for each stretch of the reply.
    async with trio.open_nursery() as nursery:
        for hold in holds:
            nursery.start_soon(watch)
            await talk.until(events.AnswerDelta)
            hold.released.set()
        await talk.until(events.Ending)

    assert logs == [talk.events] * 5
    assert "".join(delta.text for delta in talk.seen(events.AnswerDelta)) == "".join(words) * 5


async def test_pruning_drops_old_deltas_and_nothing_else(world):
    async with world.daemon() as daemon, open_talk(world) as talk:
        await talk.turn(["Hel", "lo"])
        await talk.begin(["in progress", Hold()])
        await talk.until(events.AnswerDelta)
        await daemon.capabilities[Store].prune(now_us() + KEEP_DELTAS_US + 1)

    async with world.daemon(), open_talk(world, ref=talk.ref) as later:
        found = (await later.call(ReadEvents, limit=1024)).events
    kept = [event for event in talk.events if event.kind != "answer_delta" or event.turn_id == talk.turn_id]
    assert found[: len(kept)] == kept
