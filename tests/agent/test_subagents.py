"""Sub-agents, which the `task` tool starts: their rights, their limits and their ties to the parent."""

import threading

import pytest

from synapse.client import SessionRef, events, wire
from tests.harness.script import Hold, call, shell, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import PATIENCE_S, until

pytestmark = [pytest.mark.both_ports, pytest.mark.both_stores]


def task(prompt, **more):
    return call("task", prompt=prompt, **more)


def by_prompt(world, **first_replies):
    """Each agent makes the calls for its prompt, and then reports their results."""

    def reply(request):
        prompt = request.texts("user")[0]
        first = first_replies[prompt]
        results = request.texts("tool")
        if results:
            return " + ".join(results)
        return first() if callable(first) else first

    world.model.otherwise = reply


async def child_status(talk, item_id="t1"):
    ref = SessionRef(talk.ref.project_id, f"{talk.turn_id}-{item_id}")
    return (await talk.client.call(wire.sessions.GetSession(ref))).status


async def test_they_run_in_parallel_and_their_work_counts_as_the_parents(world, talk, sandbox):
    together = threading.Barrier(2, timeout=PATIENCE_S)

    def once_both_have_asked(step):
        def reply():
            together.wait()
            return [step]

        return reply

    a = once_both_have_asked(write("a", ""))
    b = once_both_have_asked(shell("touch b"))
    by_prompt(world, go=[task("a"), task("b")], a=a, b=b)
    ending = await talk.turn()

    assert ending.final_text == "Created a. + [Exit code 0]"
    assert ending.input_tokens == 600
    assert (await talk.view()).usage.input_tokens == 600
    assert {each.text for each in talk.seen(events.ToolOutput)} == {"• write_file a\n", "• shell touch b\n"}
    assert (await talk.client.call(wire.sessions.ListSessions(talk.ref.project_id))).total == 1
    assert (await talk.client.call(wire.workspace.Revert(talk.ref))).reverted_total == 2


async def test_a_grandchilds_approval_shows_on_the_root_and_survives_a_restart(world):
    by_prompt(world, go=[task("a"), task("c")], a=task("b"), b=shell("echo b >> ran"), c=write("c", ""))
    async with world.daemon(), open_talk(world) as talk:
        await talk.begin(mode="ask")
        actions = (await talk.until(events.ApprovalRequired)).actions
        await talk.until(events.TurnWaitingApproval)

    async with world.daemon(), open_talk(world, talk) as talk:
        assert sorted(action.subject for action in actions) == ["c", "echo b >> ran"]
        await talk.decide(*("allow_once" if action.name == "shell" else "reject_once" for action in actions))
        with refused("no_active_turn"):
            await talk.decide("allow_once", "allow_once")
        assert (await talk.until(events.Ending)).final_text == "[Exit code 0] + The user declined this call."

    assert {name: content for name, (_, content) in world.files().items()} == {"ran": b"b\n"}
    assert len(talk.seen(events.ToolStarted)) == 2


@pytest.mark.parametrize("paused", [False, True])
async def test_they_are_cancelled_with_their_parent(world, talk, paused):
    hold = Hold()
    by_prompt(world, go=task("a"), a=write("a", "") if paused else hold)
    await talk.begin(mode="ask")
    if paused:
        await talk.until(events.TurnWaitingApproval)
    else:
        await until(hold.reached.is_set)

    await talk.cancel()
    await talk.until(events.TurnCancelled)
    assert await child_status(talk) == "cancelled"


@pytest.mark.parametrize(("mode", "read_only"), [("read-only", False), ("full", True)])
async def test_they_never_have_more_rights(world, talk, mode, read_only):
    by_prompt(world, go=task("a", read_only=read_only), a=task("b"), b=write("a", ""))
    assert "The mode is read-only" in (await talk.turn(mode=mode)).final_text
    with refused("conflict", "sub-agent"):
        await talk.client.call(wire.turns.SubmitTurn(SessionRef(talk.ref.project_id, f"{talk.turn_id}-t1"), "hi"))


async def test_depth_and_number_are_bounded(world, talk):
    by_prompt(world, go=[task("deep"), *[task("leaf")] * 17], deep=task("deep"), leaf="ok")
    report = (await talk.turn()).final_text
    assert report.count("only 2 deep") == 1
    assert report.count("ok") == 15
    assert report.count("at most 16") == 2


async def test_they_are_erased_with_the_session(world):
    by_prompt(world, go=task("a"), a="ok")
    async with world.daemon(), open_talk(world) as talk:
        await talk.turn()
        await talk.call(wire.sessions.DeleteSession)
    assert not world.state_files_with(b"You are a sub-agent")
