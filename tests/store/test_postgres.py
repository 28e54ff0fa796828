"""Opening and migrating a PostgreSQL database, and moving a local store into one."""

import pytest
import trio

from synapse.client import wire
from synapse.contract.errors import StoreError
from synapse.store.database import NewerSchema
from synapse.store.postgres.database import open_postgres
from tests.harness.http import issue, open_api
from tests.harness.pictures import PNG
from tests.harness.postgres import run_sql
from tests.harness.script import Refuse, read, write
from tests.harness.talk import open_talk

FIRST = ("CREATE TABLE t (a TEXT)", "INSERT INTO t VALUES ('kept')")


async def start(url, *migrations):
    async with open_postgres(url, migrations):
        pass


async def test_nodes_that_start_together_migrate_once_and_whole_or_not_at_all(new_database):
    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(start, new_database, FIRST)
    with pytest.raises(StoreError):
        await start(new_database, FIRST, ("ALTER TABLE t ADD b TEXT", "nonsense"))
    with pytest.raises(NewerSchema):
        await start(new_database)
    assert run_sql(new_database, "SELECT * FROM t") == [("kept",)]


@pytest.mark.parametrize("url", ["mysql://me:hunter2@host/db", "postgresql://me:hunter2@127.0.0.1:1/db"])
def test_a_bad_url_names_its_cause_and_not_its_password(world, monkeypatch, url):
    monkeypatch.setenv("SYNAPSE_DATABASE_URL", url)
    refusal = world.run("synapse-runtime")
    assert refusal.returncode == 2
    assert "SYNAPSE_DATABASE_URL" in refusal.stderr
    report = world.synapse("doctor")
    assert "is no PostgreSQL URL" in report.stdout or "Connection refused" in report.stdout
    assert "hunter2" not in refusal.stderr + report.stdout + world.state.log.read_text()


async def test_a_local_store_moves_whole(world, new_database, monkeypatch):
    def contents():
        return {table: sorted(world.sql(f"SELECT * FROM {table}"), key=repr) for table in tables}

    world.write("shot.png", PNG)
    async with world.daemon(), open_talk(world) as earlier:
        secret = await issue(earlier.client, None, "run.read")
        await earlier.results(write("made", "x"), read("shot.png"))
        await earlier.turn(Refuse(400, "bad\0byte"))
        history = await earlier.history()
        view = await earlier.view()
        monkeypatch.setenv("SYNAPSE_DATABASE_URL", new_database)
        assert "stop it first" in (await trio.to_thread.run_sync(world.synapse, "migrate")).stderr

    tables = [name for (name,) in world.sql("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    tables.remove("sessions")  # the move gives each session a node
    before = contents()
    assert before["attachment_parts"]
    assert "Copied 1 sessions, 2 runs" in world.synapse("migrate").stderr
    assert "give an empty one" in world.synapse("migrate").stderr
    world.env["SYNAPSE_DATABASE_URL"] = new_database
    assert contents() == before

    async with world.daemon(), open_talk(world, earlier) as talk, open_api(world, secret) as api:
        assert await talk.history() == history
        assert await talk.view() == view
        assert (await api.get("/projects")).status_code == 200
        await talk.client.call(wire.workspace.Revert(project_id=talk.ref.project_id))
        assert (await talk.turn("on")).final_text == "on"
    assert list(world.files()) == ["shot.png"]
