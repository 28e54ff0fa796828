"""One editor, with the official TypeScript client, and the daemon that `synapse acp` hosts."""

import base64
import json
import os
import subprocess
import sys

import pytest

from tests.harness.editor import Refusal, open_editor
from tests.harness.pictures import PNG, count_in
from tests.harness.script import Hold, Refuse, Think, call, edit, read, shell, write
from tests.harness.world import wait_until

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def editor(world, needs):
    with open_editor(world, needs) as editor:
        editor.new_session()
        yield editor


def chosen(result):
    """Return what each of the editor's menus is set to."""
    return {option["id"]: option["currentValue"] for option in result["configOptions"]}


def texts(tool_call):
    return [each["content"]["text"] for each in tool_call["content"]]


def test_text_thoughts_plans_and_calls_stream_and_are_replayed(world, needs):
    file = str(world.write("a.txt", LINES))
    world.configure(tables="context_window = 100000\nprice = {input = 1000, output = 0}")
    changes = edit("a.txt", "line 10\n", "ten\n"), write("new.txt", "fresh"), read("absent")
    plan = call("plan", steps=["look", "change"], done=1)
    hold = Hold()
    world.model.script([Think("hmm"), "Look", hold, "ing.", plan, read("a.txt", offset=3)], [*changes], "Done.")
    with open_editor(world, needs) as live:
        live.new_session()
        prompt = live.begin("change it")
        wait_until(lambda: live.text() == "Look")
        hold.released.set()
        assert live.finish(prompt) == {"stopReason": "end_turn"}
        assert live.prompt("more") == "end_turn"
    assert live.text() == "Looking.Done.ok"
    assert live.text("agent_thought") == "hmm"
    assert live.text("user_message") == ""
    assert [each["status"] for each in live.updates("plan")[0]["entries"]] == ["completed", "in_progress"]
    usage = live.updates("usage_update")[-1]
    assert usage["size"] == 100000
    assert usage["cost"]["amount"] == pytest.approx(0.4)
    _, reading, editing, writing, failing = live.tool_calls()
    assert reading["kind"] == "read"
    assert reading["locations"] == [{"path": file, "line": 3}]
    before = "".join(f"line {number}\n" for number in range(7, 14))
    diff = {"type": "diff", "path": file, "oldText": before, "newText": before.replace("line 10", "ten")}
    assert editing["content"] == [diff]
    assert editing["locations"] == [{"path": file, "line": 10}]
    assert writing["content"] == [{"type": "diff", "path": str(world.work / "new.txt"), "newText": "fresh"}]
    assert editing["status"] == "completed"
    assert failing["status"] == "failed"

    world.sql("DELETE FROM events WHERE is_delta")  # The daemon does this after ten minutes.
    with open_editor(world, needs) as later:
        later.load(live.session_id)
        assert later.text() == live.text()
        assert later.text("user_message") == "change itmore"
        assert later.tool_calls() == live.tool_calls()


def test_sessions_are_listed_from_their_first_prompt_and_resumed_without_history(world, editor):
    editor.prompt("the first")
    first = editor.session_id
    empty = editor.new_session()["sessionId"]
    other = world.root / "other"
    other.mkdir()
    editor.session_id = editor.call("session/new", cwd=str(other), mcpServers=[])["sessionId"]
    editor.prompt("elsewhere")
    other.rmdir()
    [listed] = editor.call("session/list", cwd=str(world.work))["sessions"]
    assert listed["sessionId"] == first
    assert listed["title"] == "the first"
    assert [each["cwd"] for each in editor.call("session/list")["sessions"]] == [str(other), str(world.work)]
    assert editor.updates("session_info_update")[0]["title"] == "the first"
    editor.load(empty)
    editor.load(first, "resume")
    assert editor.prompt("again") == "end_turn"
    assert editor.text() == "ok" * 3
    assert "the first" in world.model.requests[-1].texts("user")[0]
    with pytest.raises(Refusal) as unknown:
        editor.load("no-such-session")
    assert unknown.value.code == -32002


def test_a_prompt_holds_pictures_files_and_links(world, editor):
    picture = base64.b64encode(PNG).decode()
    editor.prompt(
        "compare",
        {"type": "resource", "resource": {"uri": "file:///p/my%20notes.md", "text": "```\nunsaved\0\n```"}},
        " with ",
        {"type": "resource_link", "uri": "file:///p/b.py", "name": "b.py"},
        {"type": "image", "mimeType": "image/png", "data": picture},
        {"type": "resource", "resource": {"uri": "file:///p/c.png", "blob": picture}},
    )
    [request] = world.model.requests
    [text] = (part["text"] for part in request.texts("user")[-1] if part["type"] == "text")
    assert "compare /p/my notes.md with /p/b.py /p/c.png" in text
    assert "````\n```\nunsaved\ufffd\n```\n````" in text
    assert count_in(request) == 2


def test_a_bad_request_or_a_failed_turn_says_why_and_the_next_prompt_works(world, editor):
    world.model.script(Refuse(400, "not today"))
    attempts = {
        "not today": lambda: editor.prompt("go"),
        "blank": lambda: editor.prompt(" "),
        "no PNG": lambda: editor.prompt({"type": "image", "mimeType": "image/png", "data": "AAAA"}),
        "no audio": lambda: editor.prompt({"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}),
        "no mode": lambda: editor.in_session("set_mode", modeId="wild"),
        "nonesuch": lambda: editor.in_session("set_config_option", configId="model", value="nonesuch"),
        "absolute": lambda: editor.call("session/new", cwd="here", mcpServers=[]),
    }
    for reason, attempt in attempts.items():
        with pytest.raises(Refusal, match=reason):
            attempt()
    assert editor.prompt("go") == "end_turn"
    assert editor.text() == "ok"


def test_each_action_is_asked_about_with_its_diff_or_whole_command(world, editor):
    command = f"echo {'long ' * 100}\ntouch made"
    world.model.script([write("a.txt", "one\n"), shell(command, outside_reason="to show it")])
    editor.in_session("set_mode", modeId="ask")
    prompt = editor.begin("go")
    question = editor.question()
    assert question["toolCall"]["content"][0]["newText"] == "one\n"
    editor.answer(question, "allow_once")
    question = editor.question()
    asked = question["toolCall"]
    assert asked["title"].startswith("With no sandbox: shell echo long")
    assert texts(asked) == [f"```\n{command}\n```", "Its reason:", "```\nto show it\n```"]
    editor.answer(question, "reject_once")
    assert editor.finish(prompt) == {"stopReason": "end_turn"}
    assert list(world.files()) == ["a.txt"]
    assert [each["status"] for each in editor.tool_calls()] == ["completed", "failed"]


def test_a_sub_agent_asks_on_its_task(world, editor):
    world.model.script(call("task", prompt="write it"), write("a.txt", "one"), "written", "done")
    editor.in_session("set_mode", modeId="ask")
    prompt = editor.begin("go")
    question = editor.question()
    assert question["toolCall"]["title"] == "Sub-agent: write_file a.txt"
    editor.answer(question, "allow_always")
    editor.finish(prompt)
    [task] = editor.tool_calls()
    assert task["toolCallId"] == question["toolCall"]["toolCallId"]
    assert task["status"] == "completed"
    assert list(world.files()) == ["a.txt"]


def test_modes_and_models_are_chosen_and_the_settings_hold_until_then(world, needs):
    world.configure_each_api()
    world.config.write_text(f'mode = "read-only"\n{world.config.read_text()}')
    world.model.script(write("a.txt", "one"), "refused", write("b.txt", "two"), "done")
    with open_editor(world, needs, "--model", "chat2") as editor:
        assert chosen(editor.new_session()) == {"mode": "default", "model": "chat2"}
        editor.prompt("go")
        editor.in_session("set_config_option", configId="mode", value="workspace")
        result = editor.in_session("set_config_option", configId="model", value="anthropic")
        assert chosen(result) == {"mode": "workspace", "model": "anthropic"}
        editor.prompt("go")
    assert [each.body["model"] for each in world.model.requests] == ["c2"] * 2 + ["claude-sonnet-5"] * 2
    assert list(world.files()) == ["b.txt"]
    assert editor.updates("current_mode_update")[0]["currentModeId"] == "workspace"


def test_cancel_stops_a_command_a_question_and_a_prompt_that_has_barely_begun(world, editor):
    world.model.script(shell("echo started; sleep 600"), write("a.txt", "one"))
    world.model.otherwise = lambda request: Hold()
    editor.in_session("set_mode", modeId="full")
    prompt = editor.begin("go")
    wait_until(lambda: any("started" in str(each.get("content")) for each in editor.tool_calls()))
    editor.cancel()
    assert editor.finish(prompt) == {"stopReason": "cancelled"}
    editor.in_session("set_mode", modeId="ask")
    prompt = editor.begin("go")
    question = editor.question()
    editor.cancel()
    editor.dismiss(question)
    assert editor.finish(prompt) == {"stopReason": "cancelled"}
    assert [each["status"] for each in editor.tool_calls()] == ["failed", "failed"]
    assert world.files() == {}
    for _ in range(10):
        prompt = editor.begin("go")
        editor.cancel()
        assert editor.finish(prompt) == {"stopReason": "cancelled"}


def test_withdrawing_a_prompt_or_closing_its_session_cancels_it(world, editor):
    withdrawn = Hold()
    closed = Hold()
    world.model.script(withdrawn, closed)
    prompt = editor.begin("go")
    wait_until(withdrawn.reached.is_set)
    editor.withdraw(prompt)
    wait_until(withdrawn.abandoned.is_set)
    prompt = editor.begin("go")
    wait_until(closed.reached.is_set)
    editor.in_session("close")
    assert editor.finish(prompt) == {"stopReason": "cancelled"}
    with pytest.raises(Refusal, match="not open"):
        editor.prompt("go")


def test_options_of_the_command_hold_for_each_prompt(world, needs):
    world.commit()
    world.model.script(write("a.txt", "one"))
    options = "--mode", "full", "--worktree", "--setup", "echo ready", "--max-steps", "1"
    with open_editor(world, needs, *options) as editor:
        assert editor.new_session()["modes"]["currentModeId"] == "full"
        assert editor.prompt("go") == "max_turn_requests"
    setup, writing = editor.tool_calls()
    assert setup["title"] == "setup: echo ready"
    assert setup["status"] == "completed"
    assert "ready" in texts(setup)[0]
    assert os.path.isfile(writing["locations"][0]["path"])
    assert world.files() == {}


def test_the_editors_mcp_server_is_used_after_asking(world, needs, editor):
    env = [{"name": "GREETING", "value": "from the editor"}]
    editor.new_session([{"name": "all", "command": needs("mcp-server-everything"), "args": ["stdio"], "env": env}])
    world.model.script(call("mcp", server="all", tool="get-env", arguments={}))
    prompt = editor.begin("go")
    editor.answer(editor.question(), "allow_once")
    editor.finish(prompt)
    assert "from the editor" in texts(editor.tool_calls()[0])[0]


def test_the_editors_http_server_reaches_the_spec_with_its_headers(world, editor):
    headers = [{"name": "X-Editor", "value": "yes"}]
    editor.new_session([{"type": "http", "name": "web", "url": world.model.url, "headers": headers}])
    editor.prompt("go")
    [(spec,)] = world.sql("SELECT plan FROM runs")
    assert json.loads(spec)["mcp"] == {"web": {"url": world.model.url, "headers": {"X-Editor": "yes"}}}


def test_without_the_extra_or_an_editor_it_says_so(world):
    program = "import sys; sys.modules['acp'] = None; from synapse.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "acp"], capture_output=True, text=True, input="")
    assert done.returncode == 2
    assert done.stdout == ""
    assert done.stderr == "synapse: this needs an extra: pip install 'synapse-runtime[acp]'\n"
    with world.process("synapse", "acp") as process:
        assert "for an editor to start" in process.communicate()[1]
        assert process.returncode == 2
