"""What each release stored opens whole. `tools/keep_state.py` wrote the folders, and they never change."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import trio

from synapse.client import events, wire
from tests.harness.http import open_api
from tests.harness.talk import open_talk


def within(old, new):
    """Tell whether `new` holds all of `old`. A later release may add fields."""
    if isinstance(old, dict):
        return all(within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def unpack(release, world):
    """Copy the release's state into the world, and point it at this world's folder and model server."""
    facts = json.loads((release / "facts.json").read_text())
    shutil.copytree(release / "state", world.state.path)
    world.state.path.chmod(0o700)
    world.state.pepper.chmod(0o600)
    world.write("notes.txt", "after\n")
    moved = facts["work"], str(world.work)
    world.sql("UPDATE projects SET path = replace(path, ?, ?)", *moved)
    world.sql("UPDATE runs SET plan = replace(replace(plan, ?, ?), ?, ?)", *moved, facts["model"], world.model.url)
    [ledger] = world.state.path.glob("snapshots/*.sqlite")
    with closing(sqlite3.connect(ledger, isolation_level=None)) as db:
        for table, column in (("records", "root"), ("changes", "path"), ("seen", "path")):
            db.execute(f"UPDATE {table} SET {column} = CAST(replace({column}, ?, ?) AS BLOB)", moved)
    return facts


@pytest.fixture(params=["in place", "into postgres"])
def store_to_move_to(request):
    return request.getfixturevalue("new_database") if request.param == "into postgres" else None


@pytest.mark.parametrize("release", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
async def test_it_opens_whole_and_goes_on(world, release, store_to_move_to, monkeypatch):
    facts = unpack(release, world)
    if store_to_move_to:
        monkeypatch.setenv("SYNAPSE_DATABASE_URL", store_to_move_to)
        assert world.synapse("migrate").returncode == 0
    refs = {name: wire.request.SessionRef(**facts[name]) for name in ("talk", "asking", "cut_off")}
    async with world.daemon(), open_talk(world, ref=refs["asking"]) as asking, open_api(world, facts["secret"]) as api:
        client = asking.client
        for method, params, answer in facts["answers"]:
            now = await client.call(msgspec.convert(params, wire.METHODS[method]))
            assert within(answer, json.loads(msgspec.json.encode(now))), method
        assert (await api.get("/projects")).status_code == 200
        await client.call(wire.workspace.Revert(refs["talk"]))
        asking.turn_id = (await asking.view()).active_turn_id
        await asking.decide("allow_once")
        await asking.until(events.TurnCompleted)
        assert [(world.work / name).read_text() for name in ("notes.txt", "asked.txt")] == ["before\n", "allowed"]
        async with open_talk(world, ref=refs["cut_off"]) as cut_off:
            while (await cut_off.view()).active_turn_id:
                await trio.sleep(0.01)
            _, answer = (await cut_off.history())[1]
            assert answer.startswith("half")
        async with client.run(wire.turns.SubmitTurn(refs["talk"], "more")) as turn:
            assert [event async for event in turn][-1].kind == "turn_completed"
        assert "Grüße, 世界" in world.model.requests[-1].texts("assistant")
