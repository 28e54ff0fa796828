"""What a client sees when a commit fails."""

import sqlite3
from contextlib import closing, contextmanager

from synapse.client import events, wire
from synapse.statedir import resolved_catalog_path
from tests.harness.script import Hold, shell
from tests.harness.talk import open_talk, refused


@contextmanager
def refusing_events(world):
    """Make every commit that holds an event fail, as a full disk would."""
    with closing(sqlite3.connect(resolved_catalog_path(world.state), isolation_level=None)) as db:
        db.execute("CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
        yield
        db.execute("DROP TRIGGER broken")


async def store_state(talk):
    found = await talk.client.call(wire.daemon.Diagnose())
    return next(each.state for each in found.capabilities if each.capability == "store")


async def test_what_cannot_be_stored_is_not_acknowledged(world, talk):
    with refusing_events(world):
        with refused("store_unavailable", "disk is full"):
            await talk.begin(text="lost", command_id="retry")
        assert await store_state(talk) == "unavailable"
    async with open_talk(world, talk) as talk:
        await talk.turn(text="kept", command_id="retry")
        assert await talk.history() == [("user", "kept"), ("answer", "ok")]
        assert await store_state(talk) == "ready"


async def test_a_run_stops_before_it_does_what_it_cannot_record(world, talk):
    hold = Hold()
    await talk.begin(["shown", hold, shell("touch ran")], mode="full")
    await talk.until(events.AnswerDelta)
    with refusing_events(world):
        hold.released.set()
        with refused("store_unavailable"):
            await talk.until(events.Ending)
        assert await talk.history() == [("user", "go"), ("answer", "shown")]
    async with open_talk(world, talk) as talk:
        assert (await talk.until(events.Ending)).reason == "interrupted"
        assert (await talk.turn("fine")).status == "completed"
    assert not (world.work / "ran").exists()
