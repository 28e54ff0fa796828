"""What must hold for a daemon that runs for months."""

import resource
import shutil
import sqlite3
import stat
from contextlib import AsyncExitStack, closing

import pytest
import trio.testing

from synapse.client import events, wire
from synapse.contract.values import now_us
from synapse.runtime.daemon.options import Profile
from synapse.statedir import resolved_catalog_path
from synapse.store.store import Store
from tests.harness.script import Hold, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until


def stored_bytes(world):
    return sum(path.stat().st_size for path in world.state.path.glob("catalog.sqlite*") if "shm" not in path.name)


async def diagnosis(talk):
    return await talk.client.call(wire.daemon.Diagnose())


async def test_runs_beyond_the_limit_wait_and_projects_take_turns(world):
    second_project = world.root / "second"
    second_project.mkdir()
    hold = Hold()
    world.model.script(hold)  # so the first run keeps the only place
    async with world.daemon(profile=Profile(64, 4, active_runs=1)), AsyncExitStack() as stack:
        talks = {}
        for folder, names in [(world.work, ["first", "a1", "a2", "a3"]), (second_project, ["b1", "b2"])]:
            world.work = folder
            for name in names:
                talks[name] = await stack.enter_async_context(open_talk(world))
                await talks[name].begin(text=name)
        assert (await talks["b2"].view()).status == "queued"

        await talks["a2"].cancel()
        hold.released.set()
        for talk in talks.values():
            await talk.until(events.Ending)
    assert [request.texts("user")[0] for request in world.model.requests] == ["first", "a1", "b1", "b2", "a3"]


async def test_a_queue_is_bounded_in_bytes(talk):
    await talk.begin(Hold())
    for _ in range(9):
        await talk.begin(text="x" * 1_000_000, queue=True)
    with refused("conflict", "full"):
        await talk.begin(queue=True)


async def test_idle_sessions_and_projects_leave_memory_and_come_back(world, daemon, monkeypatch):
    async with open_talk(world) as talk:
        await talk.turn("first")

    monkeypatch.setattr("synapse.runtime.sessions.router.IDLE_AFTER_S", 0)
    await trio.testing.wait_all_tasks_blocked(0.05)
    await daemon.router.sweep()
    assert set(daemon.router.gauges().values()) == {0}

    async with open_talk(world, talk) as talk:
        await talk.turn()
    assert world.model.requests[-1].texts("assistant") == ["first"]


async def test_disk_follows_final_content_and_deleting_gives_it_back(world, daemon, talk):
    async def prune():
        await daemon.capabilities[Store].prune(now_us() + 10**9)

    await talk.turn()
    await prune()
    empty = stored_bytes(world)

    await talk.turn(["word "] * 20_000)
    await prune()
    assert 100_000 < stored_bytes(world) - empty < 300_000

    await talk.turn(write("a", "a unique content"))
    await talk.call(wire.sessions.DeleteSession)
    assert stored_bytes(world) < empty + 40_000
    assert world.state_files_with(b"word word") == []
    snapshots_file = next((world.state.path / "snapshots").glob("*.sqlite"))
    with closing(sqlite3.connect(snapshots_file)) as snapshots:
        assert snapshots.execute("SELECT COUNT(*) FROM blobs").fetchone() == (0,)


async def test_a_full_disk_fails_loudly_and_it_recovers_when_space_returns(world):
    with world.daemon_process() as process:
        async with open_talk(world) as talk:
            await talk.turn()
            hold = Hold()
            await talk.begin([hold, "x" * 200_000])
            await until(hold.reached.is_set)

            # A limit on the size of files stands in for the full disk.
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
            hold.released.set()
            with refused("store_unavailable"):
                await talk.until(events.Ending)
            with refused("store_unavailable"):
                await talk.begin(text="never acknowledged")
            assert (await diagnosis(talk)).state == "unavailable"

        # Space returns.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        async with open_talk(world, talk) as talk:
            assert "the store failed" in (await talk.until(events.Ending)).error
            assert (await talk.turn()).status == "completed"
            assert (await diagnosis(talk)).state != "unavailable"
            assert ("user", "never acknowledged") not in await talk.history()


async def test_a_write_lock_that_another_program_holds_only_delays(world, talk):
    hold = Hold()
    await talk.begin([hold, "fine"])
    with closing(sqlite3.connect(resolved_catalog_path(world.state), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        hold.released.set()
        await trio.testing.wait_all_tasks_blocked(0.2)
    assert (await talk.until(events.Ending)).final_text == "fine"


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_database_is_reported_and_never_replaced_and_a_backup_restores_it(world, start):
    catalog = resolved_catalog_path(world.state)
    copy = world.root / "copy"
    with world.daemon_process() as process:
        world.synapse("run", "before the backup")
        assert world.synapse("backup", copy).returncode == 0
        assert world.synapse("backup", copy).returncode == 1  # it never overwrites a file
        process.terminate()
        process.wait()

    content = catalog.read_bytes()
    damaged = content[:start] + b"\xff" * (len(content) - start)
    catalog.write_bytes(damaged)
    done = world.synapse("run", "go")
    assert done.returncode > 0
    assert "database" in done.stderr
    assert catalog.read_bytes() == damaged

    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    shutil.copy(copy, catalog)
    assert "before the backup" in world.synapse("sessions").stdout
