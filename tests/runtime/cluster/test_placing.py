"""Runs go where the workspace is, and where there is room."""

import shutil
import time
from dataclasses import replace

from synapse.client import events, wire
from synapse.runtime.daemon.options import PROFILES
from tests.harness.script import Hold, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until


def reach_nothing(world):
    """Make the node that starts next reach no project."""
    world.configure(tables=f'[cluster]\nworkspaces = ["{world.root / "elsewhere"}"]')


async def test_a_node_that_does_not_reach_the_project_sends_its_runs_to_one_that_does(world, a, b):
    async with a.daemon():
        reach_nothing(world)
        async with b.daemon(), open_talk(a), open_talk(b) as talk:
            await talk.turn()
            assert world.sql("SELECT node FROM sessions WHERE turns = 1") == [("a",)]
            assert (await talk.call(wire.workspace.ListArtifacts)).entries == []


async def test_with_no_such_node_a_run_waits_says_why_and_keeps_the_projects_settings(world, a, b):
    world.write(".synapse/config.toml", 'mode = "read-only"')
    async with a.daemon(), open_talk(a) as earlier:
        pass
    reach_nothing(world)
    async with b.daemon(), open_talk(b, earlier) as talk:
        await talk.begin([write("made", "x")], "done")
        assert str(world.work) in (await talk.until(events.Notice)).text
        run = await talk.client.call(wire.runs.GetRun(talk.ref.project_id, talk.turn_id))
        assert (run.status, run.reason, run.mode) == ("queued", "no_node", "read-only")
        assert (await talk.client.call(wire.daemon.Diagnose())).state == "degraded"
        world.configure()
        async with a.daemon():
            await talk.until(events.TurnCompleted)
    assert not (world.work / "made").exists()


async def test_a_full_node_passes_a_run_on(world, a, b):
    one_run = replace(PROFILES["edge"], active_runs=1)
    async with a.daemon(profile=one_run), b.daemon(), open_talk(a) as first, open_talk(a) as second:
        hold = Hold()
        await first.begin([hold])
        await until(hold.reached.is_set)
        await second.turn("meanwhile")
        await second.turn("again")
        hold.released.set()
        await first.until(events.TurnCompleted)
    assert world.sql("SELECT node, turns FROM sessions ORDER BY node") == [("a", 1), ("b", 2)]


async def test_an_idle_session_goes_back_to_the_node_that_it_was_on(world, a, b):
    async with b.daemon():
        async with a.daemon(), open_talk(a) as earlier:
            await earlier.turn()
        async with a.daemon(), open_talk(b, earlier) as talk:
            await talk.turn()
    assert world.sql("SELECT node, turns FROM sessions") == [("a", 2)]


async def test_no_run_is_planned_without_the_projects_settings(world, b):
    reach_nothing(world)
    async with b.daemon(), open_talk(b) as talk:
        with refused("invalid_settings", "No node has read"):
            await talk.begin()


async def test_a_projects_broken_settings_stop_no_node(world, a):
    async with a.daemon(), open_talk(a) as earlier:
        world.write(".synapse/config.toml", f"x = {'9' * 5000}")
    async with a.daemon(), open_talk(a, earlier) as talk:
        with refused("invalid_settings", "not valid TOML"):
            await talk.begin()


async def test_a_worktree_that_is_gone_is_not_waited_for(world, a):
    world.commit()
    async with a.daemon(), open_talk(a) as talk:
        await talk.turn(worktree=True)
        shutil.rmtree(a.state.path / "worktrees")
        with refused("invalid_request", "folder is gone"):
            await talk.begin()


async def test_a_slot_that_needs_a_worktree_waits_for_a_node(world, a, b):
    world.commit()
    async with a.daemon(), open_talk(a) as talk:
        run = wire.runs.StartRun(talk.ref.project_id, "go", worktree=True)
        await talk.client.call(wire.unattended.AddSchedule("0 0 1 1 *", "UTC", run))
    world.sql("UPDATE schedules SET next_us = ?", time.time_ns() // 1000)
    reach_nothing(world)
    async with b.daemon():
        await until(lambda: world.sql("SELECT 1 FROM audit WHERE outcome = 'no_node'"))
        world.configure()
        async with a.daemon():
            assert await until(lambda: world.sql("SELECT outcome FROM slots")) == [("started",)]


async def test_a_host_resumes_only_the_run_that_it_is_asked_about(world, a):
    async with a.daemon(), open_talk(a) as asked, open_talk(a) as other:
        for talk in (asked, other):
            hold = Hold()
            await talk.begin([hold])
            await until(hold.reached.is_set)
    async with a.daemon(hosted=True), open_talk(a, asked) as talk:
        await talk.until(events.TurnCompleted)
    assert sorted(world.sql("SELECT status FROM runs")) == [("running",), ("succeeded",)]
