"""The operations on a session: create, search, close, delete, fork, rebind and read its history."""

import pytest
import trio

from synapse.client import SessionRef, events
from synapse.contract.values import json_size
from synapse.contract.wire import sessions as wire
from synapse.contract.wire.connection import MAX_FRAME_BYTES
from tests.harness.script import Hold, Refuse, Think, call
from tests.harness.talk import open_talk, refused

pytestmark = pytest.mark.both_stores


async def titles(talk, text=""):
    found = await talk.client.call(wire.SearchSessions(talk.ref.project_id, text=text))
    return [item.title for item in found.items]


async def test_creating_twice_keeps_the_first_title(talk):
    first = await talk.client.call(wire.CreateSession(talk.ref.project_id, "  one ", "t"))
    again = await talk.client.call(wire.CreateSession(talk.ref.project_id, "two", "t"))
    assert first.created
    assert not again.created
    assert first.title == again.title == "one"
    with refused("not_found", "not open"):
        await talk.client.call(wire.GetSession(first.session))


async def test_a_session_that_was_only_opened_is_listed_after_its_first_turn(world, talk):
    async with open_talk(world, ref=SessionRef(talk.ref.project_id, "fresh")) as fresh:
        assert await titles(talk, "fresh") == []
        await fresh.turn("hi")
        assert await titles(talk, "fresh") == ["session fresh"]


async def test_search_ignores_case_in_any_script_and_takes_wildcards_literally(talk):
    for title in ("Größe ÄNDERN", "100% done", "1000 done"):
        await talk.client.call(wire.CreateSession(talk.ref.project_id, title))
    assert await titles(talk, "grösse ändern") == ["Größe ÄNDERN"]
    assert await titles(talk, "0%") == ["100% done"]
    await talk.call(wire.RenameSession, "well done")
    assert await titles(talk, "DONE") == ["well done", "1000 done", "100% done"]


async def test_renaming_an_unknown_session_is_not_found(talk):
    with refused("not_found"):
        await talk.client.call(wire.RenameSession(SessionRef(talk.ref.project_id, "none"), "x"))


async def test_closing_completes_watches_and_keeps_the_history(talk):
    await talk.turn("hello")
    async with talk.client.watch(talk.ref) as watch:
        assert (await talk.call(wire.CloseSession)).closed
        assert [event.sequence async for event in watch][-1] == talk.events[-1].sequence
    assert not (await talk.call(wire.CloseSession)).closed
    assert await talk.history() == [("user", "go"), ("answer", "hello")]


async def test_a_busy_session_closes_only_by_cancelling_and_is_never_deleted(talk):
    running = await talk.begin(Hold())
    await talk.begin(queue=True)
    for request in (wire.CloseSession, wire.DeleteSession):
        with refused("conflict", "busy"):
            await talk.call(request)

    closed = await talk.call(wire.CloseSession, cancel_active=True)
    assert closed.closed
    assert closed.active_turn_id == running
    assert closed.cancellation_requested
    assert (await talk.call(wire.OpenSession)).view.status == "cancelled"


async def test_deleting_erases_the_text_from_the_disk(world):
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn("a unique answer")
        assert (await talk.call(wire.DeleteSession)).deleted
        assert not (await talk.call(wire.DeleteSession)).deleted
        assert not (await talk.call(wire.ReadHistory)).available
    assert not world.state_files_with(b"unique answer")


async def test_a_fork_goes_its_own_way(world, talk):
    turn_ids = []
    for word in ("one", "two", "three"):
        await talk.turn(word, text=f"say {word}")
        turn_ids.append(talk.turn_id)

    # A boundary is a run's number or its id.
    for boundary in ("2", turn_ids[1]):
        fork = await talk.client.call(wire.ForkSession(talk.ref, boundary))
        assert fork.boundary == "through_turn"
        assert fork.message_count == 4
        assert fork.forked_from == talk.ref.thread_id

    async with open_talk(world, ref=fork.session) as child:
        await child.begin("four", text="say four")
        while child.kinds()[-1:] != ["turn_completed"]:  # the endings of the inherited runs come first
            await child.until(events.Ending)
        assert world.model.requests[-1].texts("user") == ["say one", "say two", "say four"]

        await talk.call(wire.DeleteSession)
        assert [text for kind, text in await child.history() if kind == "answer"] == ["one", "two", "four"]


async def test_a_fork_in_mid_turn_leaves_that_turn_out_and_never_takes_a_used_id(talk):
    await talk.turn("one")
    await talk.begin(Hold())
    assert (await talk.client.call(wire.ForkSession(talk.ref, thread_id="child"))).message_count == 2
    with refused("conflict"):
        await talk.client.call(wire.ForkSession(talk.ref, thread_id="child"))


async def test_rebinding_changes_later_turns_only(world, talk):
    world.configure(tables=f'[models.other]\nmodel = "openai:other"\nbase_url = "{world.model.url}"')
    hold = Hold()
    await talk.begin([hold, call("glob", pattern="*")], "done")
    assert (await talk.call(wire.RebindSession, "other")).view.model == "openai:other"
    with refused("invalid_request", "Unknown model"):
        await talk.call(wire.RebindSession, "nonsense")

    hold.released.set()
    await talk.until(events.Ending)
    await talk.turn("again")
    assert [request.body["model"] for request in world.model.requests] == ["scripted", "scripted", "other"]


async def test_history_shows_each_part_of_a_turn_and_how_it_ended(world, talk):
    world.write("a", "text")
    await talk.turn([Think("hm"), "Looking.", call("read_file", file_path="a")], "Found.")
    await talk.turn(Refuse(400, "no such model"))

    entries = (await talk.call(wire.ReadHistory)).events
    assert [entry.kind for entry in entries] == ["user", "thought", "answer", "tools", "answer", "user"]
    assert entries[3].tool_calls[0].args == {"file_path": "a"}
    assert entries[3].tool_results[0].content == "1\ttext"
    assert entries[0].status == "completed"
    assert entries[-1].status == "failed"
    assert "no such model" in entries[-1].error


async def test_history_pages_backwards(talk):
    for number in range(1, 6):
        await talk.turn(str(number))
    page = await talk.call(wire.ReadHistory, before_turn=5, limit=2)
    assert [entry.text for entry in page.events if entry.kind == "answer"] == ["3", "4"]
    assert page.start_turn == 3
    assert page.end_turn == 4
    assert page.total_turns == 5
    assert page.has_more


async def test_a_turn_too_large_for_a_page_is_abridged(talk):
    await talk.turn(["é" * 30_000] * 40)
    page = await talk.call(wire.ReadHistory)
    assert page.events[-1].kind == "meta"
    assert json_size(page) < MAX_FRAME_BYTES
    assert max(json_size(event) for event in talk.events) < MAX_FRAME_BYTES
    assert sum(len(message.text) for message in talk.seen(events.AnswerCompleted)) == 1_200_000


async def test_an_idle_session_leaves_memory_and_still_counts_as_open(world, daemon, monkeypatch):
    async with open_talk(world) as talk:
        await talk.turn("one")

    manager = await daemon.router.manager(talk.ref.project_id)
    monkeypatch.setattr("synapse.runtime.sessions.router.IDLE_AFTER_S", 0)
    with trio.fail_after(10):
        while manager.sessions:
            await daemon.router.sweep()

    async with world.connect() as client:
        assert (await client.call(wire.GetSession(talk.ref))).usage.input_tokens == 100

    async with open_talk(world, talk) as talk:
        await daemon.router.sweep()  # watched, so only its conversation goes
        await talk.turn("two")
    assert world.model.requests[-1].texts("assistant") == ["one"]
