"""Sessions that work in a git worktree of their own, and how their work is applied or discarded."""

import json
import stat
from contextlib import AsyncExitStack

import pytest

from synapse.client import events, wire
from tests.harness.script import edit, shell, write
from tests.harness.talk import open_talk, refused

pytestmark = pytest.mark.both_ports


@pytest.fixture(autouse=True)
def repository(world, sandbox):
    world.write("a", "one\n")
    world.commit()


async def test_ten_sessions_work_on_one_repository_at_once(world, daemon):
    def reply(request):
        [name] = request.texts("user")
        if request.texts("tool"):
            return "done"
        return shell(f"echo > {name} && git add . && git commit -qm {name} && ls")

    world.model.otherwise = reply
    async with AsyncExitStack() as stack:
        talks = [await stack.enter_async_context(open_talk(world)) for _ in range(10)]
        for number, talk in enumerate(talks):
            await talk.begin(text=f"f{number}", worktree=True)
        for number, talk in enumerate(talks):
            await talk.until(events.TurnCompleted)
            assert talk.seen(events.ToolFinished)[0].output == f"a\nf{number}"
        assert world.git("status", "--porcelain") == ""

        for talk in talks:
            applied = await talk.call(wire.workspace.ApplyWorktree)

    assert sorted(world.files()) == ["a", *(f"f{number}" for number in range(10))]
    assert world.git("log", "-1", "--format=%s", applied.kept_branch) == "f9\n"
    assert len(world.git("worktree", "list").splitlines()) == 1


async def test_a_worktree_reaches_neither_the_project_nor_the_state_around_it(world, talk):
    commands = f"touch {world.work}/x", f"cat {world.state.token}", f"echo x > {world.work}/.git/HEAD", "echo x > .git"
    results = await talk.results(*map(shell, commands), write(f"{world.work}/x", ""), worktree=True)
    assert all(result.error for result in results)


async def test_a_conflict_changes_nothing_and_unmerged_work_is_never_removed_unasked(world, talk):
    await talk.results(edit("a", "one", "theirs"), write("b", "new"), worktree=True)
    world.write("a", "mine\n")
    before = world.files()

    with refused("conflict", "Nothing was changed"):
        await talk.call(wire.workspace.ApplyWorktree)
    with refused("conflict", "holds work"):
        await talk.call(wire.sessions.DeleteSession)
    assert world.files() == before
    assert "+theirs" in (await talk.call(wire.workspace.GetWorktreeDiff)).text

    await talk.call(wire.workspace.DiscardWorktree)
    assert world.git("branch") == "* main\n"
    assert list((world.state.path / "worktrees").iterdir()) == []


def test_the_commands(world):
    world.model.script(shell("echo two >> a; printf '\\0' > binary"))
    with world.daemon_process():
        assert world.synapse("run", "--worktree", "go").returncode == 0
        assert len(json.loads(world.synapse("worktree", "--json").stdout)) == 1
        assert " one\n+two\n" in world.synapse("worktree", "diff").stdout

        assert world.synapse("worktree", "apply").returncode == 0
        assert world.git("status", "--porcelain") == " M a\n?? binary\n"
        assert world.synapse("worktree", "discard").returncode == 2

        world.synapse("undo")
    assert world.git("status", "--porcelain") == ""


async def test_a_folder_with_no_commit_gets_a_clear_refusal(world, talk):
    world.git("update-ref", "-d", "HEAD")
    with refused("git_unavailable", "needs a git repository with a commit"):
        await talk.begin(worktree=True)


async def test_apply_merges_with_nearby_edits_and_keeps_what_a_file_is(world, talk):
    file = world.write("a", "1\n2\n3\n4\n")
    world.write("gone/x", "")
    world.write("tool", "")
    world.commit()

    # The session changes the first line of `a` in its worktree, and the user changes the last.
    changes = "sed -i s/1/one/ a; rm -r gone; ln -s a gone; chmod +x tool; echo > new"
    await talk.result(shell(changes), worktree=True)
    world.write("a", "1\n2\n3\nfour\n").chmod(0o600)
    twin = world.root / "twin"
    twin.hardlink_to(file)

    assert (await talk.call(wire.workspace.ApplyWorktree)).files == 5
    assert twin.read_text() == "one\n2\n3\nfour\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    files = world.files()
    assert files.pop("gone") == "a"  # a link now
    owners_rights = {name: mode & 0o700 for name, (mode, _) in files.items()}
    assert owners_rights == {"a": 0o600, "tool": 0o700, "new": 0o600}


@pytest.mark.parametrize(("work", "name"), [(write(".env", "x"), ".env"), (shell("git init -q in; touch in/x"), "in/")])
async def test_work_that_git_does_not_show_keeps_the_worktree(world, talk, work, name):
    world.write(".gitignore", ".env")
    world.commit()
    await talk.result(work, worktree=True)
    assert (await talk.call(wire.workspace.ApplyWorktree)).not_applied == [name]
    with refused("conflict", "holds work"):
        await talk.call(wire.sessions.DeleteSession)


async def test_the_users_stash_is_out_of_reach(world, talk):
    world.write("a", "stashed")
    world.git("stash", "-q")
    await talk.results(shell("git stash pop"), shell("git stash drop"), worktree=True)
    assert "+stashed" in world.git("stash", "show", "-p")
