"""Each method of wire v1, by its name and as plain JSON. Only our own client would follow a renamed field."""

import base64
from functools import partial

import pytest

from synapse.client import events
from tests.harness.pictures import PNG
from tests.harness.raw import error_of, open_raw
from tests.harness.script import Hold, Refuse, Think, write

PROJECT = "project_id workspace_name git_branch workspace_path"
VIEW = "project_id thread_id status active_turn_id latest_sequence usage last_error last_activity_at active_model model"
ITEM = "thread_id title model active_model created_at updated_at summary forked_from_thread_id"
ENTRY = """kind text tool_calls tool_results attachments changes changes_total reverted_paths turn_id elapsed_s
    collaboration"""
CHANGE = "path status insertions deletions binary"
ARTIFACT = "ref path kind size modified_at media_type revision"
ATTACHMENT = "ref size mime revision display_name created_at finalized"
CHUNK = "ref offset data_base64 byte_length next_offset eof metadata"
ACTIVITY = "phase detail reset_timer"
TEXT = "text message_id"
OUTCOME = (
    "status final_text error interrupted tool_calls input_tokens output_tokens cache_tokens compact_events elapsed_s"
)
PAYLOADS = {
    **dict.fromkeys(("activity_started", "activity_stopped"), ACTIVITY),
    **dict.fromkeys(("answer_delta", "answer_completed", "reasoning_delta", "reasoning_completed"), TEXT),
    **dict.fromkeys(("turn_completed", "turn_cancelled", "turn_failed", "turn_waiting_approval"), OUTCOME),
    "tool_batch_started": "calls parallel group_id items",
    "tool_started": """item_id call_id name category label path status preview error sub parent_id workspace_changed
        subagent_name subagent_model subagent_reasoning_effort subagent_model_inherited subagent_reasoning_inherited""",
    "tool_finished": "item_id status preview error",
    "tool_batch_finished": "group_id",
    "approval_required": "actions",
    "usage_updated": """turn_input turn_output turn_cache last_input last_output last_cache model_calls context_size
        output_tokens_per_second ttft_s rate_basis rate_estimated""",
    "turn_changes": "changes total",
}


def having(value, fields):
    """Check that the value has at least these fields, whose names are separated by spaces, and give it back."""
    assert set(fields.split()) - value.keys() == set()
    return value


def exactly(value, fields):
    """The existing web console refuses these results if they have a field more."""
    assert value.keys() == set(fields.split())
    return value


@pytest.fixture
def session(talk):
    return {"project_id": talk.ref.project_id, "thread_id": talk.ref.thread_id}


@pytest.fixture
async def raw(world, daemon):
    async with open_raw(world) as raw:
        yield raw


@pytest.fixture
def ask(raw):
    """A function that calls a method, checks the fields of its result, and gives the result."""

    async def ask(method, fields, shape=having, /, **params):
        return shape(having(await raw.call(method, **params), "result")["result"], fields)

    return ask


@pytest.fixture
def command(ask):
    """Like `ask`, for a command, whose result also echoes its `command_id` and names its session."""

    async def command(method, fields, **params):
        result = await ask(method, f"command_id session {fields}", command_id=method, **params)
        assert result["command_id"] == method
        return result

    return command


async def test_projects_and_sessions(world, talk, raw, ask, command, session):
    world.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidy up.\n---\nDo it.")
    project = {"project_id": session["project_id"]}
    agreed = await ask("protocol.negotiate", "wire_version supported_versions capabilities", versions=["2", "1"])
    assert all(agreed["capabilities"][name] for name in ("approval_resume", "legacy_v1", "raw_cursor", "watch_resume"))
    registered = await ask("project.register", PROJECT, workspace_path=str(world.work))
    assert (await ask("project.list", "projects next_offset total", limit=1, offset=0))["projects"] == [registered]
    having((await ask("skills.list", "skills", **project))["skills"][0], "name description path source")
    [model] = (await ask("models.list", "default thinking_levels models", session=session))["models"]
    having(
        model, "alias model provider base_url context_window reasoning_effort image_input has_api_key is_default extra"
    )

    await command("session.create", "created title", **project, title="t", thread_id=session["thread_id"])
    having((await command("session.open", "created view", session=session))["view"], VIEW)
    having((await ask("session.get", VIEW, session=session))["usage"], "input_tokens output_tokens cache_tokens")
    await talk.turn()
    await command("session.rename", "title renamed", session=session, title="named")
    for method, params in (("session.list", {}), ("session.search", {"text": "named"})):
        having((await ask(method, "items next_offset total", **project, **params))["items"][0], ITEM)
    having((await command("session.rebind", "model view", session=session, model="scripted"))["view"], VIEW)
    await command("session.fork", "forked_from boundary message_count", source=session, through_turn="1", thread_id="f")
    assert (await raw.call("session.goal", session=session))["result"] is None
    assert error_of(await raw.call("session.goal.set", session=session, objective="o")) == (-32601, "method_not_found")
    await command("session.close", "closed active_turn_id cancellation_requested", session=session, cancel_active=True)
    await command("session.delete", "deleted retained_history purge_failures", session=session)


async def test_turns_with_their_events_and_history(world, talk, raw, ask, command, session):
    world.configure('mode = "ask"')
    world.model.script([Think("hm"), write("a", "1\n")], "done")
    unused = {"attachment_refs": [], "config_overrides": {}, "attachments": []}
    turn_id = (await command("turn.submit", "turn_id accepted", session=session, text="go", **unused))["turn_id"]
    turn = {"session": session, "expected_turn_id": turn_id}
    await talk.until(events.TurnWaitingApproval)
    having((await ask("turn.approval.get", "turn_id actions", **turn))["actions"][0], "index name args")
    await command("turn.approval.resume", "turn_id accepted", **turn, decisions=[{"kind": "allow_once", "message": ""}])
    await talk.until(events.TurnCompleted)

    page = await ask("session.history", "events start_turn end_turn total_turns has_more available", session=session)
    entries = {entry["kind"]: having(entry, ENTRY) for entry in page["events"]}
    assert entries.keys() == {"user", "thought", "tools", "answer", "meta"}
    having(entries["tools"]["tool_calls"][0], "id name args")
    having(entries["tools"]["tool_results"][0], "id name content status")
    having(entries["meta"]["changes"][0], CHANGE)
    await ask("workspace.revert", "turn_id path action bytes_written", session=session, turn_id=turn_id, path="a")

    await talk.turn(Refuse(400))
    turn["expected_turn_id"] = await talk.begin(Hold())
    await command("turn.steer", "turn_id accepted pending_count", **turn, text="also")
    await command("turn.cancel", "turn_id cancellation_requested", **turn, reason="user")
    await talk.until(events.TurnCancelled)

    fields = "session events cursor scanned_through latest_sequence has_more"
    wanted = {"session": session, "after": 0, "filter": {"kinds": [], "turn_ids": []}, "max_event_bytes": 2**20}
    stored = (await ask("events.read", fields, **wanted, limit=1024, scan_limit=4096))["events"]
    payloads = {having(each, "version sequence turn_sequence turn_id")["kind"]: each["payload"] for each in stored}
    for kind, fields in PAYLOADS.items():
        having(payloads[kind], fields)
    having(payloads["approval_required"]["actions"][0], "name args description allowed_decisions")
    having(payloads["tool_batch_started"]["calls"][0], "call_id name args_preview")

    wanted["after"] = stored[-2]["sequence"]
    name = (await ask("events.watch", "subscription_id cursor", **wanted, queue_size=1))["subscription_id"]
    assert (await raw.receive())["params"] == {"subscription_id": name, "event": stored[-1], "cursor": len(stored)}
    assert (await ask("events.unwatch", "removed", subscription_id=name))["removed"]


async def test_files_and_git(world, ask, session):
    world.commit()
    world.write("a", "1\n")
    ref = {"session": session, "path": "a"}
    found = await ask("artifacts.stat", ARTIFACT, exactly, ref=ref)
    page = await ask(
        "artifacts.list", "session path entries next_cursor", exactly, session=session, path=".", cursor=None
    )
    chunk = await ask("artifacts.read", CHUNK, exactly, ref=ref, offset=0, limit=1024, expected_revision=None)
    assert (page["entries"], chunk["metadata"]) == ([found], found)
    fields = "branch upstream ahead behind dirty files truncated insertions deletions"
    exactly(
        (await ask("git.status", fields, exactly, session=session))["files"][0], "path index_status worktree_status"
    )
    await ask("git.diff", "path text binary truncated empty", exactly, **ref, staged=False)


async def test_attachments(talk, ask, session):
    fields = "ref chunk_bytes chunk_base64_chars expires_at next_offset"
    begin = partial(ask, "attachments.begin", fields, exactly, session=session, size=len(PNG), mime="image/png")
    ref = (await begin(display_name=""))["ref"]
    data = base64.b64encode(PNG).decode()
    part = {"expected_offset": 0, "data_base64": data}
    whole = {"expected_size": len(PNG), "expected_mime": "image/png"}
    await ask("attachments.append", "ref received_bytes next_offset", exactly, ref=ref, **part)
    await ask("attachments.finish", "ref size mime revision", exactly, ref=ref, **whole)
    found = await ask("attachments.stat", ATTACHMENT, exactly, ref=ref)
    chunk = await ask("attachments.read", CHUNK, exactly, ref=ref, offset=0, limit=1024)
    assert (chunk["metadata"], chunk["data_base64"]) == (found, data)
    assert (await ask("attachments.abort", "ref removed", exactly, ref=(await begin())["ref"]))["removed"]
    await talk.turn(attachment_refs=[ref["attachment_id"]])
    [attached] = (await ask("session.history", "events", session=session))["events"][0]["attachments"]
    assert having(attached, "attachment_id image_id name mime size revision")["name"]
