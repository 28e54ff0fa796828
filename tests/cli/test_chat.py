"""The chat, on a real terminal."""

import os
import signal
import subprocess
import sys

import pytest

from synapse.client import SessionRef, connect_blocking, wire
from tests.harness import repair
from tests.harness.script import Hold, Refuse, shell, write
from tests.harness.terminal import on_terminal
from tests.harness.world import PATIENCE_S, wait_until

BUSY = "Esc cancels"  # The chat shows this while a run is going on.

ESC = "\x1b"
CTRL_D = "\x04"
ALT_ENTER = "\x1b\r"
UP = "\x1b[A"
PASTE_START = "\x1b[200~"
PASTE_END = "\x1b[201~"


@pytest.fixture
def running(world):
    with world.daemon_process() as process:
        yield process


@pytest.fixture
def chat(world, running):
    with on_terminal(world) as terminal:
        terminal.see("scripted · workspace")
        yield terminal


def converse(chat, prompt, answer):
    """Send a prompt, wait for the answer and for the run's end, and return all that is shown."""
    chat.type(prompt + "\r")
    return chat.see(answer, without=BUSY)


def latest_session(client, world):
    project = client.call(wire.projects.RegisterProject(str(world.work))).project_id
    return SessionRef(project, client.call(wire.sessions.ListSessions(project)).items[0].thread_id)


def test_with_no_daemon_it_hosts_one_and_repairs_a_test(world, sandbox):
    repair.prepare(world)
    with on_terminal(world) as chat:
        chat.see("\n>")  # It takes a prompt before it has a daemon.
        converse(chat, repair.PROMPT, "1 file changed, +1 -1")
        shown = chat.see("scripted · workspace · context 110 tokens")
        assert shown.count("subtracted the percentage") == 1
        assert "● edit_file prices.py" in shown
        assert chat.colour_of("-    return price") == "red"
        assert chat.colour_of("+    return price") == "green"
        chat.type(CTRL_D)
        chat.see("To come back: synapse --session")
        assert chat.process.wait(PATIENCE_S) == 0
    assert world.state.lease_holder() is None


def test_markdown_shows_as_it_streams_and_reaches_the_scrollback_once(world, chat):
    lines = [f"value_{number:03} = {number}" for number in range(100)]
    code = "```python\ndef first(): pass\n" + "\n".join(lines)
    hold = Hold()
    world.model.script(["A **List<T>** [here](http://x.test).\n\n", code, hold, "\n```\n\n- done"])
    chat.type("go\r")
    chat.see("A List<T> here (http://x.test).", lines[-1], BUSY)
    hold.released.set()
    shown = chat.see("• done", without=BUSY)
    assert [line for line in shown.split("\n") if line.startswith("value_")] == lines
    assert chat.colour_of("def first") != "default"


def test_a_command_shows_its_output_while_it_runs_and_esc_cancels(world, chat):
    world.model.script(shell("echo step-$((1 + 1)); sleep 600"))
    converse(chat, "/mode full", "scripted · full")
    chat.type("go\r")
    chat.see("│ step-2", BUSY)
    chat.type(ESC)
    chat.see("Cancelled.", without=BUSY)
    converse(chat, "again", "\nok\n")


def test_typing_during_a_turn_steers_it(world, chat):
    hold = Hold()
    world.model.script(["Looking.", hold], "Steered.")
    chat.type("go\r")
    chat.see("Looking.")
    chat.type("use tabs\r")
    chat.see("↳ use tabs")
    hold.released.set()
    chat.see("Steered.")
    assert "use tabs" in world.model.requests[-1].texts("user")[-1]
    assert world.sql("select count(*) from runs") == [(1,)]


def test_escape_sequences_from_the_model_or_a_command_never_reach_the_terminal(world, chat):
    title = "\x1b]0;taken\x07"
    world.model.script([f"{title} &#x202e; `{title}`", shell(r"printf '\033]0;taken\007\302\233'")], "Done.")
    converse(chat, "/mode full", "scripted · full")
    assert r"\x1b]0;taken\x07" in converse(chat, "go", "Done.")
    for unsafe in ("\x1b]", "\x07", "\u202e", "\x9b"):
        assert unsafe.encode() not in chat.written


def test_a_narrow_window_with_no_colour_keeps_every_wide_character(world, running):
    text = "日本語の長い文章" * 6
    world.model.script([f"{text}\n\n```python\nimport os\n```", write("a.txt", "new\n")], "Done.")
    with on_terminal(world, columns=25, rows=12, env={"NO_COLOR": "1"}) as chat:
        chat.see("scripted")
        assert text in converse(chat, "直して", "Done.").replace("\n", "")
        assert {(cell.fg, cell.bg) for row in chat.rows for cell in row} == {("default", "default")}


def test_several_lines_a_paste_and_history(world, chat):
    world.model.script("First.", "Second.")
    converse(chat, f"one{ALT_ENTER}two\\\r{PASTE_START}three\r/new{PASTE_END}", "First.")
    with on_terminal(world) as later:
        later.see("· workspace")
        later.type(UP)
        later.see("> one")
        converse(later, "", "Second.")
    assert [each.texts("user") for each in world.model.requests] == [["one\ntwo\nthree\n/new"]] * 2


def test_files_and_commands_are_completed(world, chat):
    for name in ("src/prices.py", "src/private.log"):
        world.write(name, "")
    world.write(".gitignore", "*.log\n")
    world.commit()
    chat.type("read @sr")
    chat.see("@src/")
    chat.type("\t\rpri")
    assert "private" not in chat.see("> read @src/pri", "@src/prices.py")
    converse(chat, "\t\r", "\nok\n")
    assert world.model.requests[0].texts("user") == ["read @src/prices.py"]
    chat.type("/mode re")
    chat.see("changes nothing")
    converse(chat, "\t\r", "scripted · read-only")


def test_diff_undo_and_compact(world, chat):
    world.commit()
    world.model.script(write("a.txt", "fresh\n"), "Written.")
    converse(chat, "go", "1 file changed")
    converse(chat, "/diff", "+++ b/a.txt")
    converse(chat, "/undo", "removed a.txt")
    assert not (world.work / "a.txt").exists()
    converse(chat, "/compact", "Summarised the conversation")


def test_model_fork_new_and_sessions(world, chat):
    world.configure_each_api()
    world.model.script(*(f"Answer {number}." for number in range(7)))
    converse(chat, "/model chat2", "chat2 · workspace")
    for number in range(4):
        converse(chat, f"prompt {number}", f"Answer {number}.")
    with connect_blocking() as client:
        first = latest_session(client, world).thread_id[:8]
    converse(chat, "/fork", "Earlier turns")
    shown = converse(chat, "in the fork", "Answer 4.")
    assert shown.count("Answer 0.") == 1
    assert shown.count("Answer 1.") == 2  # Entering the fork showed the last three runs again.
    converse(chat, "/new", "This is a new session.")
    converse(chat, "afresh", "Answer 5.")
    converse(chat, "/sessions", f"{first}  prompt 0")
    converse(chat, f"/sessions {first}\rback", "Answer 6.")
    earlier = [f"prompt {number}" for number in range(4)]
    asked = [each.texts("user") for each in world.model.requests[4:]]
    assert asked == [[*earlier, "in the fork"], ["afresh"], [*earlier, "back"]]
    assert {each.body["model"] for each in world.model.requests} == {"c2"}


def test_mistakes_and_failures_leave_it_usable(world, chat):
    world.model.script(Refuse(400, "no such model"))
    for typed, answer in [
        ("/what", "There is no /what"),
        ("/mode loose", "The modes are"),
        ("/model what", "Unknown model"),
        ("/sessions none", "has no session"),
        ("/help", "Alt-Enter"),
        ("/etc/hosts is wrong", "no such model"),
        ("again", "\nok\n"),
    ]:
        converse(chat, typed, answer)


def test_it_shows_what_other_clients_do_and_rides_through_a_restart(world, running, chat):
    world.model.script("Hello.", ["Half", Hold()], "The rest.")
    converse(chat, "hi", "Hello.")
    with connect_blocking() as client:
        session = latest_session(client, world)
        turn = client.call(wire.turns.SubmitTurn(session, "from the editor", mode="read-only"))
        chat.see("> from the editor", "Half", "scripted · read-only")
        client.call(wire.turns.SteerTurn(session, turn.turn_id, "from the browser"))
    chat.see("↳ from the browser")
    running.kill()
    running.wait()
    with world.daemon_process():
        shown = chat.see("The daemon was restarted", "The rest.", without=BUSY)
        assert shown.count("Hello.") == 1
        assert shown.count("Half") == 1
        converse(chat, "still there?", "\nok\n")


def test_leaving_lets_the_turn_go_on_and_continue_picks_it_up(world, chat):
    hold = Hold()
    world.model.script(["Begun,", hold, " and ended."])
    chat.type("go\r")
    chat.see("Begun,")
    chat.type(CTRL_D)
    chat.see("The turn goes on in the daemon.")
    assert chat.process.wait(PATIENCE_S) == 0
    with on_terminal(world, "--continue", "-w", world.work) as later:
        later.see("> go", "Begun,", BUSY)
        hold.released.set()
        later.see("Begun, and ended.", without=BUSY)


def test_a_session_that_is_deleted_elsewhere_gives_way_to_a_new_one(world, chat):
    world.model.script("Hello.")
    converse(chat, "hi", "Hello.")
    with connect_blocking() as client:
        client.call(wire.sessions.DeleteSession(latest_session(client, world)))
    chat.see("closed elsewhere", "· workspace")
    chat.type("anew\r")
    wait_until(lambda: len(world.model.requests) > 1)
    assert world.model.requests[1].texts("user") == ["anew"]


@pytest.mark.parametrize(("arguments", "cause"), [(["--what"], "No such option"), (["-c"], "no session to continue")])
def test_a_mistake_in_usage_ends_it_and_gives_the_terminal_back(world, arguments, cause):
    with on_terminal(world, *arguments, columns=300) as chat:
        chat.see(cause, without="connecting")
        assert chat.process.wait(PATIENCE_S) == 2
        assert chat.echoes


def test_sigterm_gives_the_terminal_back(chat):
    assert not chat.echoes
    chat.process.terminate()
    assert chat.process.wait(PATIENCE_S) == -signal.SIGTERM
    assert chat.echoes


def test_the_prompt_waits_for_no_import_that_it_can_do_without():
    code = "import sys, synapse.cli.main, synapse.cli.group, synapse.cli.chat.screen; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trio", "rich", "synapse.client"} & set(imported)


def test_it_needs_a_terminal(world):
    done = world.synapse()
    assert done.returncode == 2
    assert "synapse run" in done.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [("", "doctor"), ("--con", "--continue"), ("--mode re", "read-only"), ("run --wo", "--workspace")],
)
def test_the_shell_completes_commands_and_options(world, line, offered):
    last_word = line.count(" ") + 1
    asking = {"_SYNAPSE_COMPLETE": "bash_complete", "COMP_WORDS": f"synapse {line}", "COMP_CWORD": str(last_word)}
    done = world.synapse(env=os.environ | asking)
    assert f"plain,{offered}" in done.stdout.split()
