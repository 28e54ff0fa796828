"""What new users get wrong. Each mistake gets one message, which names the next step."""

import shlex
import socket

import pytest
from click.testing import CliRunner

from synapse.cli.group import synapse
from tests.harness.script import Refuse

ALIAS = '[models.a]\nmodel = "openai:x"\n'

# The command, the settings (None keeps ones that work), and the next step.
MISTAKES = [
    ("fix the bug", None, 'synapse run "PROMPT"'),
    ("session", None, "Did you mean `synapse sessions`?"),
    ("login", None, "`synapse doctor`"),
    ("start", None, "`synapse-runtime`"),
    ("--mode ask run hi", None, "Options go after the command"),
    ("", None, "In a script, use `synapse run PROMPT`"),
    ("run", None, "Give a prompt"),
    ("run --mode yolo hi", None, "'read-only', 'ask', 'workspace', 'full'"),
    ("run -m gpt-4o hi", None, "PROVIDER:NAME"),
    ("run -m anthropic hi", None, "ANTHROPIC_API_KEY is not set"),
    ("run --continue hi", None, "leave out --continue"),
    ("run --detach hi", None, "start one with `synapse-runtime`"),
    ("run --worktree hi", None, "needs a git repository with a commit"),
    ("run --max-cost 2 hi", None, "Set its `price`"),
    ("worktree apply", None, "`synapse run --worktree` makes one"),
    ("sessions show 0f", None, "see `synapse sessions`"),
    ("schedule add daily hi", None, "like '30 2 * * 1-5'"),
    ("backup missing/copy.sqlite", None, "in a folder that exists"),
    ("runs --url localhost:PORT --token-file token", None, "an address like wss://"),
    ("runs --url ws://localhost:PORT --token-file token", None, "an address like wss://"),
    ("run hi", "", "set one of ANTHROPIC_API_KEY"),
    ("run hi", "model = gpt-4o", 'key = "text"'),
    ("run hi", "[model]\nname = 'x'", 'model = "PROVIDER:NAME"'),
    ("run hi", ALIAS + "api_key = 'sk-pasted'", "name that as `api_key_env`"),
    ("run hi", ALIAS + "api_key_env = 'sk-pasted'", "the name of the variable"),
    ("run hi", ALIAS + "mode = 'ask'", "above the first [table]"),
    ("run hi", ALIAS + "url = 'x'", "the keys here are model, base_url"),
    ("run hi", ALIAS + "base_url = 'localhost'", "must look like http://"),
    ("run hi", "[models.gpt-4.1]\nmodel = 'openai:x'", "needs quotes"),
    ("run hi", "[sandbox]\ninternet = true", "the keys here are network, writable"),
    ("run hi", "[mcp.a]\ncommand = 'npx server'", 'command = ["program", "argument"]'),
]


@pytest.fixture
def complaint(world, monkeypatch):
    """Run a command that must fail, and return its stderr. It runs in this process, which is much quicker."""
    monkeypatch.chdir(world.work)
    monkeypatch.setattr("synapse.cli.host.tune_process", lambda: None)
    monkeypatch.setattr("synapse.cli.commands.run._read_input", bytes)

    def run(command):
        done = CliRunner().invoke(synapse, shlex.split(command), catch_exceptions=False)
        assert done.exit_code in (1, 2)
        assert done.stdout == ""
        assert "sk-pasted" not in done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize(("command", "settings", "step"), MISTAKES)
def test_a_mistake_names_the_next_step(world, complaint, command, settings, step):
    if settings is not None:
        world.config.write_text(settings)
    assert complaint(command).count(step) == 1


@pytest.mark.parametrize(("status", "step"), [(401, "Check the API key"), (404, "Check the model's name")])
def test_a_wrong_key_or_model(world, complaint, status, step):
    world.model.script(Refuse(status))
    assert step in complaint("run hi")


def test_a_model_server_that_is_not_running(world, complaint, no_waiting):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        world.config.write_text(f'{ALIAS}base_url = "http://127.0.0.1:{closed.getsockname()[1]}"')
        assert "Check that the model's server is running" in complaint("run hi")


def test_the_home_folder_as_the_project(world, complaint):
    assert "Name one with -w" in complaint(f"run -c -w {world.home} hi")
    assert "Name one with -w" not in complaint("run -c hi")


def test_a_shell_in_a_deleted_folder(world):
    done = world.synapse("sessions", preexec_fn=world.work.rmdir)
    assert done.returncode == 2
    assert "cd to another" in done.stderr
