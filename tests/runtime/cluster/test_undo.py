"""Undo's records stay on the node that made them."""

from synapse.client import wire
from tests.harness.script import write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until


async def undo(talk, **options):
    return await talk.client.call(wire.workspace.Revert(project_id=talk.ref.project_id, **options))


async def test_undo_and_redo_take_the_projects_latest_on_whichever_node(both, a, b):
    async with open_talk(a) as here, open_talk(b) as there:
        await there.result(write("one", "1"))
        await here.result(write("two", "2"))
        steps = [(False, ["one"]), (True, ["one", "two"]), (False, ["one"]), (False, []), (True, ["one"])]
        for redo, files_left in steps:
            await undo(there, redo=redo)
            assert sorted(a.files()) == files_left
        await here.turn("only words")
        assert (await undo(there, conversation=True)).turn_id == here.turn_id


async def test_an_applied_worktree_is_undone_through_another_node(both, a, b):
    a.commit()
    async with open_talk(a) as here, open_talk(b) as there:
        await here.result(write("made", "x"), worktree=True)
        applied = await here.call(wire.workspace.ApplyWorktree)
        await undo(there)
        await undo(there, redo=True)
        assert list(a.files()) == ["made"]
        await undo(there, turn_id=applied.undo_id[:8])
        assert list(a.files()) == []


async def test_a_record_on_a_stopped_node_is_not_passed_over_and_goes_with_its_session(a, b):
    async with b.daemon(), open_talk(b) as there:
        await there.result(write("one", "1"))
        async with a.daemon(), open_talk(a) as here:
            await here.result(write("two", "2"))
        with refused("revert_record_expired", "the node a"):
            await undo(there)
        await there.client.call(wire.sessions.DeleteSession(here.ref))
    name = here.ref.thread_id.encode()
    assert a.state_files_with(name)
    async with a.daemon():
        await until(lambda: a.sql("SELECT node FROM undo_records") == [("b",)])
    assert a.state_files_with(name) == []
    assert sorted(a.files()) == ["one", "two"]
