"""`synapse run`, as a real process."""

import json
import os
import signal

from tests.harness import repair
from tests.harness.script import Hold, Refuse, read, shell
from tests.harness.terminal import on_terminal
from tests.harness.world import PATIENCE_S


def test_it_repairs_a_failing_test_and_continues_after_a_restart(world, sandbox):
    repair.prepare(world)
    with world.daemon_process():
        done = world.synapse("run", repair.PROMPT)
    assert done.returncode == 0
    assert done.stdout == repair.ANSWER + "\n"
    assert "• edit_file prices.py" in done.stderr
    assert world.git("status", "--porcelain") == " M prices.py\n"
    assert world.synapse("run", "--continue", "thanks").stdout == "ok\n"
    assert world.model.requests[-1].texts("user") == [repair.PROMPT, "thanks"]
    assert world.state.lease_holder() is None


def test_piped_input_joins_the_prompt_and_json_gives_the_events(world):
    done = world.synapse("run", "--json", "explain", input="a log\0")
    assert world.model.requests[0].texts("user") == ["explain\n\na log\ufffd"]
    kinds = [json.loads(line)["kind"] for line in done.stdout.splitlines()]
    assert kinds[0] == "activity_started"
    assert kinds[-1] == "turn_completed"


def test_a_failed_turn_exits_1_and_a_mistake_2(world):
    world.model.script(Refuse(400, "no such model"))
    with world.daemon_process():
        for arguments, status, cause in [
            (["hi"], 1, "no such model"),
            ([], 2, "Give a prompt"),
            (["--session", "none", "hi"], 2, "has no session"),
            (["--model", "what", "hi"], 2, "Unknown model"),
        ]:
            done = world.synapse("run", *arguments)
            assert done.returncode == status
            assert done.stdout == ""
            assert cause in done.stderr


def test_a_failure_among_parallel_calls_is_shown_under_its_own_call(world):
    names = ["one.txt", "two.txt", "three.txt"]
    world.model.script([read(name) for name in names], "None of them exists.")
    lines = world.synapse("run", "read them").stderr.splitlines()
    for name in names:
        failure = lines.index(f"  {name} does not exist. Find the right path with glob.")
        assert lines[failure - 1] == f"• read_file {name}"


def test_with_no_model_it_says_how_to_set_one(world):
    world.config.unlink()
    with world.daemon_process():
        done = world.synapse("run", "hi")
    assert done.returncode == 2
    for way in ("OPENAI_API_KEY", "OPENAI_BASE_URL", str(world.config)):
        assert way in done.stderr


def test_commands_see_the_callers_path(world, monkeypatch):
    world.write("bin/mine", "#!/bin/sh\necho found").chmod(0o755)
    world.model.script(shell("mine"))
    with world.daemon_process():
        monkeypatch.setenv("PATH", str(world.work / "bin"), prepend=":")
        world.synapse("run", "--mode", "full", "go")
    assert world.model.requests[-1].texts("tool") == ["found"]


def test_with_no_terminal_approvals_are_declined_and_the_model_is_told(world):
    world.model.script(shell("touch x"))
    assert world.synapse("run", "--mode", "ask", "go").returncode == 0
    assert "Nobody is at a terminal" in world.model.requests[-1].texts("tool")[0]
    assert not (world.work / "x").exists()


def test_a_terminal_shows_text_live_disarms_it_and_asks(world):
    hold = Hold()
    world.model.script(["early \x1b[2J", hold, shell("touch yes"), shell("touch no")])
    with on_terminal(world, "run", "--mode", "ask", "go") as terminal:
        terminal.expect("early \\x1b[2J")
        hold.released.set()
        for command, answer in (("touch yes", "y"), ("touch no", "not that")):
            terminal.expect(command)
            terminal.expect("Allow?")
            terminal.type(answer + "\n")
        terminal.expect("completed")
        assert terminal.process.wait(PATIENCE_S) == 0
    assert [path.name for path in world.work.iterdir()] == ["yes"]
    assert world.model.requests[-1].texts("tool")[1].endswith("not that")


def test_ctrl_c_cancels_only_its_own_run_and_a_host_waits_for_the_others(world):
    first = Hold()
    second = Hold()
    world.model.script(first, [second, "done"])
    with world.process("synapse", "run", "one") as host:
        assert first.reached.wait(PATIENCE_S)
        with world.process("synapse", "run", "two") as guest:
            assert second.reached.wait(PATIENCE_S)
            host.send_signal(signal.SIGINT)
            assert any("waits for 1 other run" in line for line in host.stderr)
            second.released.set()
            assert guest.communicate(timeout=PATIENCE_S)[0] == "done\n"
            assert host.wait(PATIENCE_S) == 130
            assert guest.returncode == 0


def test_when_its_host_dies_a_command_takes_over(world):
    first = Hold()
    second = Hold()
    world.model.script(first, ["half", second])
    with world.process("synapse", "run", "one") as host:
        assert first.reached.wait(PATIENCE_S)
        with world.process("synapse", "run", "--json", "two") as guest:
            assert second.reached.wait(PATIENCE_S)
            host.kill()
            stdout, _ = guest.communicate(timeout=PATIENCE_S)
    ending = json.loads(stdout.splitlines()[-1])
    assert guest.returncode == 0
    assert ending["payload"]["final_text"].endswith("ok")
    assert [request.texts("user")[0] for request in world.model.requests] == ["one", "two", "two"]


def test_a_session_keeps_its_model_and_a_stricter_mode(world):
    world.configure(tables=f'[models.other]\nmodel = "openai:other"\nbase_url = "{world.model.url}"')
    with world.daemon_process():
        world.synapse("run", "--model", "other", "--mode", "read-only", "look")
        world.model.script(shell("true"))
        world.synapse("run", "--continue", "go on")
    assert world.model.requests[-1].body["model"] == "other"
    assert "The mode is read-only" in world.model.requests[-1].texts("tool")[0]


def test_a_callers_address_is_never_silently_replaced_by_the_daemons(world, monkeypatch):
    with world.daemon_process():
        monkeypatch.setenv("OPENAI_BASE_URL", world.model.url)
        done = world.synapse("run", "--model", "openai:local", "private code")
    assert done.returncode == 2
    assert "OPENAI_" in done.stderr


def test_a_hosts_mode_is_not_that_of_its_guests(world):
    hold = Hold()
    world.model.script(hold, shell("touch ~/x"))
    with world.process("synapse", "run", "one", env=os.environ | {"SYNAPSE_MODE": "full"}):
        assert hold.reached.wait(PATIENCE_S)
        assert world.synapse("run", "two").returncode == 0
    assert not (world.home / "x").exists()
