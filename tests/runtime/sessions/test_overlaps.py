"""Requests that overlap: at random, and then in each way that has once gone wrong."""

import os
import threading
from contextlib import asynccontextmanager

import pytest
import trio.testing

from synapse.client import SessionRef, wire
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.git import Git
from tests.harness.overlap_checks import check_worktrees
from tests.harness.overlaps import run_overlaps
from tests.harness.script import shell, write
from tests.harness.talk import refused
from tests.harness.world import PATIENCE_S, until


@pytest.mark.parametrize("seed", range(1, 8))
async def test_overlapping_requests_misplace_no_write_lose_no_ending_and_leak_nothing(world, sandbox, seed):
    await run_overlaps(world, seed, rounds=15)


@pytest.fixture
def halfway(world, talk, monkeypatch):
    """Gives a block that runs while a request, on a connection of its own, is held up after a command of git."""
    world.commit()
    run_git = Git.run

    @asynccontextmanager
    async def block(request, git_command, *, client_leaves=False):
        reached = trio.Event()
        go_on = trio.Event()
        connection = trio.CancelScope()

        async def run_then_wait(git, *arguments, **options):
            output = await run_git(git, *arguments, **options)
            if arguments[0] == git_command:
                reached.set()
                await go_on.wait()
            return output

        async def send():
            async with world.connect() as client:
                with connection:
                    await client.call(request)

        monkeypatch.setattr(Git, "run", run_then_wait)
        with trio.fail_after(PATIENCE_S):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send)
                await reached.wait()
                if client_leaves:
                    connection.cancel()
                    await trio.testing.wait_all_tasks_blocked(0.05)
                try:
                    yield
                finally:
                    go_on.set()  # Otherwise a test that fails would wait for ever for a shielded request.

    return block


async def leave_halfway(halfway, talk, request, git_command):
    async with halfway(request, git_command, client_leaves=True):
        pass
    await talk.call(wire.sessions.CloseSession, cancel_active=True)  # This waits until the session's folder is free.


async def listed_sessions(talk):
    return (await talk.client.call(wire.sessions.ListSessions(talk.ref.project_id))).items


async def test_an_apply_that_has_written_nothing_ends_when_its_client_leaves(world, talk, halfway):
    await talk.result(write("new.txt", "new"), worktree=True)
    async with halfway(wire.workspace.ApplyWorktree(talk.ref), "diff-tree", client_leaves=True):
        await talk.call(wire.sessions.CloseSession, cancel_active=True)  # The folder is free, though git is held up.
    [session] = await listed_sessions(talk)
    assert session.worktree is not None
    assert not (world.work / "new.txt").exists()
    check_worktrees(world, [session])


async def test_an_apply_starts_no_git_for_each_file_that_the_user_has_left_alone(world, talk, monkeypatch):
    for number in range(30):
        world.write(f"old/{number}", f"{number}\n")
    world.commit()
    await talk.result(shell("mv old new"), worktree=True)
    commands = []
    run_git = Git.run

    async def note_then_run(git, *arguments, **options):
        commands.append(arguments[0])
        return await run_git(git, *arguments, **options)

    monkeypatch.setattr(Git, "run", note_then_run)
    assert (await talk.call(wire.workspace.ApplyWorktree)).files == 60
    assert len(commands) < 30


async def test_an_apply_is_finished_though_its_client_leaves_at_the_first_write(world, talk, monkeypatch):
    world.commit()
    await talk.result(write("new.txt", "new"), worktree=True)
    reached = threading.Event()
    go_on = threading.Event()
    place = Recorder.place

    def wait_then_place(*arguments):
        reached.set()
        go_on.wait(PATIENCE_S)
        place(*arguments)

    monkeypatch.setattr(Recorder, "place", wait_then_place)
    async with world.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(client.call, wire.workspace.ApplyWorktree(talk.ref))
        await until(reached.is_set)
        nursery.cancel_scope.cancel()
    await trio.testing.wait_all_tasks_blocked(0.05)
    go_on.set()
    await talk.call(wire.sessions.CloseSession, cancel_active=True)
    [session] = await listed_sessions(talk)
    assert session.worktree is None
    assert (world.work / "new.txt").read_text() == "new"
    check_worktrees(world, [session])


async def test_a_discard_is_finished_though_its_client_leaves(world, talk, halfway):
    await talk.turn(worktree=True)
    await leave_halfway(halfway, talk, wire.workspace.DiscardWorktree(talk.ref), "update-ref")
    [session] = await listed_sessions(talk)
    assert session.worktree is None


async def test_a_delete_is_finished_though_its_client_leaves(world, talk, halfway):
    await talk.turn(worktree=True)
    async with halfway(wire.sessions.DeleteSession(talk.ref), "update-ref", client_leaves=True):
        pass
    with trio.fail_after(PATIENCE_S):
        while await listed_sessions(talk):
            await trio.testing.wait_all_tasks_blocked()
    check_worktrees(world, [])


async def test_a_submit_whose_client_leaves_makes_no_worktree_that_nobody_owns(world, talk, halfway):
    await leave_halfway(halfway, talk, wire.turns.SubmitTurn(talk.ref, "go", worktree=True), "worktree")
    check_worktrees(world, await listed_sessions(talk))


async def test_a_diff_whose_client_leaves_removes_its_copy_of_the_index(world, talk, halfway):
    await talk.result(write("new.txt", "new"), worktree=True)
    await leave_halfway(halfway, talk, wire.workspace.GetWorktreeDiff(talk.ref), "update-index")
    await until(lambda: not list((world.state.path / "worktrees").glob("index-*")))


async def test_a_fork_cannot_take_the_id_of_a_session_whose_first_worktree_is_being_made(world, talk, halfway):
    new = SessionRef(talk.ref.project_id, "new")
    async with halfway(wire.turns.SubmitTurn(new, "go", worktree=True), "worktree"):
        with refused("conflict", "already exists"):
            await talk.call(wire.sessions.ForkSession, thread_id="new")
    check_worktrees(world, await listed_sessions(talk))


async def test_a_discard_leaves_alone_the_config_whose_replacement_would_stop_sandboxed_commands(world, talk):
    world.commit()
    await talk.turn(worktree=True)
    with (world.work / ".git/config").open() as config:
        await talk.call(wire.workspace.DiscardWorktree)
        assert os.fstat(config.fileno()).st_nlink == 1
    check_worktrees(world, await listed_sessions(talk))


async def test_a_discard_removes_the_settings_of_its_branch(world, talk):
    world.commit()
    await talk.turn(worktree=True)
    [session] = await listed_sessions(talk)
    world.git("branch", "--set-upstream-to=main", session.worktree.branch)
    await talk.call(wire.workspace.DiscardWorktree)
    assert session.worktree.branch not in world.git("config", "--list")
    check_worktrees(world, await listed_sessions(talk))


async def test_a_discard_keeps_a_branch_that_the_user_has_checked_out(world, talk):
    world.commit()
    await talk.turn(worktree=True)
    [session] = await listed_sessions(talk)
    world.git("checkout", "--ignore-other-worktrees", session.worktree.branch)
    await talk.call(wire.workspace.DiscardWorktree)
    assert session.worktree.branch in world.git("branch", "--list")
