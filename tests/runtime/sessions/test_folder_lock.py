"""A run works in the folder that its session has, also when it is submitted while that folder is changing."""

from functools import partial
from pathlib import Path

import pytest

from synapse.client import events, wire
from synapse.contract import workspace_port as port
from tests.harness.script import write
from tests.harness.slow_folder import overlapping

pytestmark = pytest.mark.both_ports


@pytest.fixture(autouse=True)
def repository(world):
    """The model writes a file that is named after each prompt."""

    def reply(request):
        prompts = request.texts("user")
        name = [text for text in prompts if not text.startswith("[")][-1]
        return "done" if f"Created {name}." in request.texts("tool") else write(name, "x")

    world.model.otherwise = reply
    world.commit()


def worktree_folders(world):
    return list(world.state.path.glob("worktrees/*"))


async def test_a_prompt_that_is_queued_while_the_worktree_is_made_runs_in_it(world, talk):
    first = partial(talk.begin, text="first", worktree=True)
    second = partial(talk.begin, text="second", queue=True)
    async with overlapping(port.CreateWorktree, first, second):
        pass
    await talk.until(events.TurnCompleted)
    await talk.until(events.TurnCompleted)

    root = Path((await talk.call(wire.sessions.ListTurns)).worktree.root)
    assert sorted(path.name for path in root.glob("[!.]*")) == ["first", "second"]
    assert world.files() == {}


@pytest.mark.parametrize("closing", [wire.workspace.ApplyWorktree, wire.workspace.DiscardWorktree])
async def test_a_prompt_that_is_submitted_while_the_worktree_goes_runs_in_the_project(world, talk, closing):
    await talk.turn(text="first", worktree=True)
    async with overlapping(port.RemoveWorktree, partial(talk.call, closing), partial(talk.begin, text="second")):
        pass
    await talk.until(events.TurnCompleted)
    assert "second" in world.files()
    assert worktree_folders(world) == []


async def test_a_prompt_that_waits_for_a_delete_leaves_no_worktree_without_a_session(world, talk):
    """It is refused as `closed`. The client then sends it again, which makes a new session."""
    await talk.turn(text="first")
    submit = partial(talk.begin, text="second", worktree=True)
    async with overlapping(port.EndSession, partial(talk.call, wire.sessions.DeleteSession), submit):
        pass
    new_session = await talk.call(wire.sessions.ListTurns)
    assert len(new_session.turns) == 1
    assert worktree_folders(world) == [Path(new_session.worktree.path)]


async def test_a_session_is_not_unloaded_in_the_middle_of_a_request(world, daemon, client, monkeypatch):
    monkeypatch.setattr("synapse.runtime.sessions.router.IDLE_AFTER_S", 0)
    ref = await client.new_session(world.work)
    opening = partial(client.call, wire.sessions.OpenSession(ref))
    async with overlapping(port.DescribeFolder, opening, daemon.router.sweep):
        manager = await daemon.router.manager(ref.project_id)
        assert ref.thread_id in manager.sessions
    await daemon.router.sweep()
    assert ref.thread_id not in manager.sessions
