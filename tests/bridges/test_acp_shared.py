"""An editor and another client in one session of a daemon that stays."""

import signal
from contextlib import ExitStack

import pytest

from synapse.client import connect_blocking, events, wire
from tests.harness.editor import open_editor
from tests.harness.script import Hold, Refuse, write
from tests.harness.world import PATIENCE_S, wait_until


@pytest.fixture
def restart(world):
    """Run a daemon, and give a function that ends it with a signal and starts another on a new port."""

    def restart(number):
        daemons[-1].send_signal(number)
        daemons[-1].wait(PATIENCE_S)
        daemons.append(stack.enter_context(world.daemon_process("--port", 0)))

    with ExitStack() as stack:
        daemons = [stack.enter_context(world.daemon_process())]
        yield restart


@pytest.fixture
def other(world, restart):
    with connect_blocking(world.state.path) as client:
        yield client


@pytest.fixture
def ref(world, other):
    return other.new_session(world.work)


@pytest.fixture
def editor(world, needs, ref):
    with open_editor(world, needs) as editor:
        editor.load(ref.thread_id)
        yield editor


def test_another_clients_turn_is_shown_and_the_editors_waits_behind_it(world, other, ref, editor):
    hold = Hold()
    world.model.script(["theirs", hold], Refuse(400, "not today"), "ours")
    turn = other.call(wire.turns.SubmitTurn(ref, "from afar"))
    wait_until(lambda: editor.text() == "theirs")
    other.call(wire.turns.SteerTurn(ref, turn.turn_id, ", steered"))
    dropped = editor.begin("never mind")
    editor.cancel()
    assert editor.finish(dropped) == {"stopReason": "cancelled"}
    prompt = editor.begin("from here")
    wait_until(lambda: editor.text().count("Queued") == 2)
    hold.released.set()
    assert editor.finish(prompt) == {"stopReason": "end_turn"}
    assert editor.text("user_message") == "from afar, steered"
    assert "not today" in editor.text()
    assert editor.text().endswith("ours")


def test_a_model_that_another_client_chose_shows_in_the_menu(world, other, ref, editor):
    world.configure_each_api()
    other.call(wire.turns.SubmitTurn(ref, "go", model="responses"))
    [update] = wait_until(lambda: editor.updates("config_option_update"))
    assert update["configOptions"][1]["currentValue"] == "responses"


def test_a_question_is_withdrawn_when_another_client_answers_and_a_late_answer_is_ignored(world, other, ref, editor):
    world.model.script(write("a.txt", "one"), write("b.txt", "two"))
    editor.in_session("set_mode", modeId="ask")
    prompt = editor.begin("go")
    first = editor.question()
    turn_id = other.call(wire.sessions.GetSession(ref)).active_turn_id
    other.call(wire.turns.ResumeTurn(ref, turn_id, [events.Decision("allow_once")]))
    editor.wait_until_withdrawn(first)
    second = editor.question()
    editor.answer(first, "allow_once")
    editor.answer(second, "reject_once")
    assert editor.finish(prompt) == {"stopReason": "end_turn"}
    assert list(world.files()) == ["a.txt"]


@pytest.mark.parametrize("method", ["load", "resume"])
def test_a_turn_outlives_its_editor_and_the_next_is_asked_what_waits(world, needs, other, ref, method):
    world.model.script(write("a.txt", "one"), "done")
    with open_editor(world, needs, "--mode", "ask") as editor:
        editor.load(ref.thread_id)
        editor.begin("go")
        editor.question()
    with open_editor(world, needs) as editor:
        editor.load(ref.thread_id, method)
        editor.answer(editor.question(), "allow_once")
        wait_until(lambda: editor.text() == "done")
    assert [each["status"] for each in editor.tool_calls()] == ["completed"]
    assert list(world.files()) == ["a.txt"]
    lines = [each["line"] for each in editor.reports if "line" in each]
    sent = "\n".join(lines)
    assert sent.index("modes") < sent.index("request_permission")  # The reply, which lists the modes, comes first.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_prompt_and_its_question_ride_through_restarts(world, restart, editor, number):
    world.model.script(["half an ans", Hold()], ["wer", write("a.txt", "one")], ".")
    editor.in_session("set_mode", modeId="ask")
    prompt = editor.begin("go")
    wait_until(editor.text)
    restart(number)
    question = editor.question()
    restart(number)
    editor.answer(question, "allow_once")
    assert editor.finish(prompt) == {"stopReason": "end_turn"}
    assert editor.text() == "half an answer."
    assert list(world.files()) == ["a.txt"]


def test_a_session_that_another_client_closed_takes_the_next_prompt(world, other, ref, editor):
    hold = Hold()
    world.model.script(hold)
    prompt = editor.begin("go")
    wait_until(hold.reached.is_set)
    other.call(wire.sessions.CloseSession(ref, cancel_active=True))
    assert editor.finish(prompt) == {"stopReason": "cancelled"}
    assert editor.prompt("again") == "end_turn"
    assert editor.text() == "ok"
