"""The agent's loop: the order of calls, what each mode allows, and what the first request holds."""

import pytest

from synapse.client import events
from tests.harness.script import call, shell


async def test_reads_run_together_and_never_pass_a_change(world, talk):
    world.write("a", "old")
    read = call("read_file", file_path="a")
    results = await talk.results(read, read, call("edit_file", file_path="a", old_string="old", new_string="new"), read)
    assert [results[index].output for index in (0, 1, 3)] == ["1\told", "1\told", "1\tnew"]

    order = [kind.removeprefix("tool_") for kind in talk.kinds() if kind in ("tool_started", "tool_finished")]
    two_together = ["started", "started", "finished", "finished"]
    one_alone = ["started", "finished"]
    assert order == two_together + one_alone + one_alone


@pytest.mark.parametrize(
    ("mode", "change", "expected"),
    [
        ("read-only", call("write_file", file_path="a", content=""), "rejected"),
        ("read-only", shell("touch a"), "rejected"),
        ("ask", call("write_file", file_path="a", content=""), "asked"),
        ("ask", shell("touch a"), "asked"),
        ("workspace", call("write_file", file_path="a", content=""), "completed"),
        ("workspace", call("write_file", file_path=".git/hooks/pre-commit", content=""), "asked"),
        ("workspace", call("write_file", file_path=".synapse/config.toml", content=""), "asked"),
        ("full", shell("touch a"), "completed"),
    ],
)
async def test_modes(world, talk, mode, change, expected):
    await talk.begin(change, "done", mode=mode)
    outcome = await talk.until(events.ToolFinished | events.ApprovalRequired)
    status = "asked" if isinstance(outcome, events.ApprovalRequired) else outcome.status
    assert status == expected
    if expected == "completed":
        assert list(world.work.iterdir())
    else:
        assert not list(world.work.iterdir())


async def test_bad_arguments_are_explained_and_harmless_slips_forgiven(world, talk):
    world.write("a", "one\ntwo")
    bad, slip = await talk.results(
        call("read_file", path="a"), call("read_file", file_path="a", offset="2", limit=None)
    )
    assert "read_file takes file_path" in bad.output
    assert slip.output == "2\ttwo"


async def test_the_first_request_is_small(world, talk):
    await talk.turn()
    assert len(world.model.requests[0].raw) < 8000


@pytest.mark.parametrize(
    ("files", "used"),
    [
        ({"AGENTS.md": "agents-rule", "CLAUDE.md": "claude-rule"}, "agents"),
        ({"CLAUDE.md": "\ufeffclaude-rule"}, "claude"),
    ],
)
async def test_project_instructions(world, talk, files, used):
    for name, text in files.items():
        world.write(name, text)
    await talk.turn()
    [system] = world.model.requests[0].texts("system")
    assert system.endswith(f".md\n{used}-rule")
    assert system.count("-rule") == 1


async def test_instructions_cannot_link_to_a_file_outside(world, talk):
    (world.work / "AGENTS.md").symlink_to(world.state.token)
    await talk.turn()
    assert world.token.encode() not in world.model.requests[0].raw
