import random
import shutil

import pytest

from synapse.client import events, wire
from synapse.workspace.changes.listing import Lister
from tests.harness.script import Hold, edit, read, shell, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]


async def undo(talk, **options):
    done = await talk.client.call(wire.workspace.Revert(project_id=talk.ref.project_id, **options))
    return {file.path: file.action for file in done.files}


def random_change(chance):
    a, b = (chance.choice(["a", "b", "é f", "d", "d/x", "d/y", "d/e/z", "n/new"]) for _ in "ab")
    commands = [
        f"printf '\\377\\0%s' {chance.random()} >> '{a}'",
        f"rm -rf '{a}'",
        f"mv '{a}' '{b}'",
        f"cp -r '{a}' '{b}'",
        f"test -f '{a}' && chmod 700 '{a}'",
        f"ln -sfT nowhere '{a}'",
        f"rm -f '{a}'; mkdir -p '{a}' && echo in > '{a}/inner'",
        f"sed -i s/line/LINE/ '{a}'",
    ]
    return chance.choice([*([shell(each)] for each in commands), [read(a), write(a, "new")], [edit(a, "line", "L")]])


@pytest.mark.parametrize("seed", range(24))
async def test_undo_and_redo_restore_every_byte_with_or_without_git(world, talk, seed):
    chance = random.Random(seed)
    for name in ("a", "b", "é f", "d/x", "d/y", "d/e/z"):
        world.write(name, b"line\r\n" + chance.randbytes(chance.choice([0, 20])))
    if seed % 2:
        world.commit()
        world.write("a", "a line that is not committed")
    states = [world.files()]
    for _ in range(2):
        await talk.results(*(call for _ in range(6) for call in random_change(chance)))
        states += [world.files()] * (world.files() != states[-1])
    for expected in reversed(states[:-1]):
        await undo(talk)
        assert world.files() == expected
    for expected in states[1:]:
        await undo(talk, redo=True)
        assert world.files() == expected


async def test_it_never_touches_gits_own_files_and_reports_the_changes(world, talk):
    world.write("a", "one\n"), world.write("b", "gone\n")
    world.commit()
    before = {path: path.read_bytes() for path in (world.work / ".git").rglob("*") if path.is_file()}
    await talk.results(edit("a", "one", "1\n2"), shell("rm b; echo new > c"))
    [changes] = talk.seen(events.TurnChanges)
    found = [(each.path, each.status, each.insertions, each.deletions) for each in changes.changes]
    assert found == [("a", "modified", 2, 1), ("b", "deleted", 0, 1), ("c", "added", 1, 0)]
    assert await undo(talk, path="b") == {"b": "restore"}
    assert await undo(talk) == {"a": "restore", "c": "delete"}
    assert {path: path.read_bytes() for path in (world.work / ".git").rglob("*") if path.is_file()} == before
    with refused("not_found", "nothing to undo"):
        await undo(talk)


async def test_other_peoples_later_work_is_left_alone(world, talk):
    x, y, z = (world.write(name, "old") for name in "xyz")
    await talk.results(edit("x", "old", "A"), shell("echo A > z"))
    async with open_talk(world) as other:
        await other.result(shell("echo B > y"))
    x.write_text("the user's")
    assert await undo(talk, turn_id=talk.turn_id) == {"x": "left_alone", "z": "restore"}
    assert [path.read_text() for path in (x, y, z)] == ["the user's", "B\n", "old"]
    assert await undo(talk, turn_id=talk.turn_id, path="x", force=True) == {"x": "restore"}
    await undo(talk, redo=True)
    assert x.read_text() == "the user's"


async def test_what_the_user_does_during_a_run_is_left_alone(world, talk):
    world.write("theirs", "old"), world.write("both", "one two")
    async with talk.between([shell("echo > mine"), edit("both", "one", "1")], edit("both", "two", "2")):
        world.write("theirs", "edited"), world.write("fresh", "made"), world.write("both", "1 two three")
    assert await undo(talk) == {"mine": "delete", **dict.fromkeys(("theirs", "fresh", "both"), "left_alone")}
    assert {name: content for name, (_, content) in world.files().items()} == {
        "theirs": b"edited",
        "fresh": b"made",
        "both": b"1 2 three",
    }


async def test_ignored_files_are_covered_only_for_file_tools_and_never_deleted(world, talk):
    world.write(".gitignore", "*.env\n"), world.write("a.env", "old"), world.write("b.env", "old")
    await talk.results(edit("a.env", "old", "new"), shell("echo new > b.env; rm .gitignore"))
    assert await undo(talk) == {".gitignore": "restore", "a.env": "restore"}
    assert (world.work / "b.env").read_text() == "new\n"


async def test_with_no_snapshot_nothing_changes(world):
    async with world.daemon(), open_talk(world) as talk:
        await talk.result(write("a", "new"))
    shutil.rmtree(world.state.path / "snapshots")
    async with world.daemon(), open_talk(world, talk) as talk:
        with refused("revert_record_expired"):
            await undo(talk, turn_id=talk.turn_id)
    assert list(world.files()) == ["a"]


async def test_a_run_that_the_daemon_died_in_can_be_undone(world, monkeypatch):
    file = world.write("a", "old")
    with world.daemon_process():
        async with open_talk(world) as talk:
            await talk.begin(shell("echo new > a"), hold := Hold())
            await until(hold.reached.is_set)
    monkeypatch.setattr("synapse.runtime.sessions.session.MAX_CRASHES", 1)
    async with world.daemon(), open_talk(world, talk) as talk:
        assert await undo(talk) == {"a": "restore"}
    assert file.read_text() == "old"


async def test_the_model_is_told_of_an_undo_or_forgets_the_turn(world, talk):
    await talk.result(write("a", ""), text="first")
    await undo(talk)
    await talk.result(write("b", ""), text="second")
    await undo(talk, conversation=True)
    await talk.turn(text="third")
    assert world.model.requests[-1].texts("user") == ["first", "[I undid that turn's changes to: a]", "third"]
    assert [text for kind, text in await talk.history() if kind == "user"] == ["first", "second", "third"]


async def test_a_running_turn_cannot_be_undone(talk):
    await talk.begin(write("a", ""), hold := Hold())
    await until(hold.reached.is_set)
    with refused("revert_turn_running"):
        await undo(talk)
    with refused("revert_turn_running"):  # wire v1 clients expect this before any word of the turn that they name
        await talk.call(wire.workspace.Revert, turn_id="unknown", path="a")


async def test_only_commands_cause_scans_and_two_at_most(talk, monkeypatch):
    scans, real = [], Lister.list_files
    monkeypatch.setattr(Lister, "list_files", lambda *arguments: scans.append(1) or real(*arguments))
    await talk.results(write("a", "x"), read("a"))
    assert len(scans) == 0
    await talk.turn(shell("true"), write("b", "x"), shell("true"), shell("true"))
    assert len(scans) == 2


def test_the_command(world):
    world.write("a", "old")
    world.model.script(shell("echo new | tee a b"))
    with world.daemon_process():
        assert "2 files changed" in world.synapse("run", "go").stderr
        world.write("b", "mine")
        done = world.synapse("undo")
        assert (done.returncode, done.stdout) == (1, "restored a\nleft alone b: it has changed since\n")
        assert world.synapse("undo", "--redo").stdout == "restored a\n"
    assert (world.work / "a").read_text() == "new\n"


async def test_a_deletion_with_no_sure_author_is_reported_and_a_rename_is_undone_whole(world, talk):
    for name in ("agents", "users", "moved"):
        world.write(f"d/{name}", name)
    async with talk.between(shell("rm d/agents; mv d/moved here"), write("d/new", "")):
        (world.work / "d/users").unlink()
    unsure = dict.fromkeys(("d/agents", "d/users"), "left_alone")
    assert await undo(talk) == {"d/moved": "restore", "here": "delete", "d/new": "delete", **unsure}


async def test_what_was_there_before_is_never_removed(world, talk):
    world.write(".gitignore", ".env"), world.write(".env", "the only copy"), (world.work / "uploads").mkdir()
    await talk.result(shell("mv .env app.env; mkdir made; touch uploads/a made/a"))
    assert (await undo(talk))["app.env"] == "left_alone"
    assert sorted(path.name for path in world.work.iterdir()) == [".gitignore", "app.env", "uploads"]


async def test_the_default_run_is_the_one_that_a_person_means(world, talk):
    world.commit()
    await talk.result(write("first", "")), await talk.result(write("second", ""))
    await talk.turn("only talk")
    assert await undo(talk, conversation=True) == {}
    async with open_talk(world) as other:
        await other.result(write("apart", ""), worktree=True)
    world.write("second", "mine")
    assert [await undo(talk), await undo(talk)] == [{"second": "left_alone"}, {"first": "delete"}]
