"""One run's tool calls and stages, as the editor's tool calls.

ACP announces a call once, and then sends only the fields that change. A set-up or a check has no form of its own
there, so it is shown as a call too.
"""

import os
from collections.abc import Iterator
from typing import Any

import msgspec
from acp import schema

from synapse.bridges.acp.content import Content, first_changed_line, hunks, prose, verbatim
from synapse.contract import events
from synapse.contract.values import one_line

CallUpdate = schema.ToolCallStart | schema.ToolCallProgress

KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read",
    "write_file": "edit",
    "edit_file": "edit",
    "grep": "search",
    "glob": "search",
    "shell": "execute",
    "job": "execute",
    "fetch": "fetch",
    "plan": "think",
}
TITLE_CHARS = 160
LIVE_OUTPUT_CHARS = 8000  # An update replaces a call's content, so each one repeats this much of its output.


class CallTracker:
    """Turns a run's events into updates of tool calls. Paths in the events are relative to `workspace`."""

    def __init__(self, run_id: str, workspace: str) -> None:
        self._run_id = run_id
        self._workspace = workspace
        self._stages_started = 0
        # Each of these is by item id.
        self._unfinished: dict[str, schema.ToolCallStart] = {}
        self._arguments: dict[str, str] = {}
        self._output: dict[str, str] = {}

    @property
    def unfinished(self) -> list[schema.ToolCallStart]:
        """The calls that have not ended, each with all its updates so far applied."""
        return list(self._unfinished.values())

    def apply(self, payload: events.Payload) -> Iterator[CallUpdate]:
        match payload:
            case events.ToolBatchStarted():
                self._arguments = {call.item_id: call.arguments for call in payload.calls}
            case events.ApprovalRequired():
                for action in payload.actions:
                    if action.item_id not in self._unfinished:
                        yield self._update(action.item_id, status="pending", **self._action_fields(action))
            case events.ApprovalResolved():
                # A sub-agent's question is shown in the place of its `task` call, so put that call back.
                for item_id, call in self._unfinished.items():
                    yield self._update(item_id, title=call.title, kind=call.kind, status=call.status)
            case events.ToolStarted():
                yield self._start_tool(payload)
            case events.ToolOutput():
                yield self._add_output(payload.item_id, payload.text)
            case events.ToolFinished():
                yield self._finish_tool(payload)
            case events.StageStarted(command=str(command)):
                self._stages_started += 1
                title = one_line(f"{payload.stage}: {command}", TITLE_CHARS)
                yield self._update(self._stage_item_id, status="in_progress", title=title, kind="execute")
            case events.StageOutput():
                yield self._add_output(self._stage_item_id, payload.text)
            case events.SetupFinished() | events.CheckFinished():
                failed = payload.status != "succeeded"
                yield self._finish(self._stage_item_id, failed=failed, content=verbatim(payload.output))
            case events.Ending():
                for item_id in list(self._unfinished):
                    yield self._finish(item_id, failed=True)

    def describe_action(self, action: events.Action) -> schema.ToolCallUpdate:
        """Describe an action for a permission request."""
        return schema.ToolCallUpdate(tool_call_id=self._call_id(action.item_id), **self._action_fields(action))

    @property
    def _stage_item_id(self) -> str:
        return f"stage{self._stages_started}"

    def _call_id(self, item_id: str) -> str:
        """Make an id that is unique in the session. An item's id is unique only in its run."""
        return f"{self._run_id}-{item_id}"

    def _start_tool(self, started: events.ToolStarted) -> CallUpdate:
        arguments = msgspec.json.decode(self._arguments[started.item_id])
        return self._update(
            started.item_id,
            status="in_progress",
            title=one_line(started.label, TITLE_CHARS),
            kind=KINDS.get(started.name, "other"),
            raw_input=arguments,
            locations=self._locations(started.path, line=arguments.get("offset")),
        )

    def _add_output(self, item_id: str, text: str) -> CallUpdate:
        output = self._output.get(item_id, "") + text
        self._output[item_id] = output[-LIVE_OUTPUT_CHARS:]
        return self._update(item_id, content=verbatim(self._output[item_id]))

    def _finish_tool(self, result: events.ToolFinished) -> CallUpdate:
        locations = self._unfinished[result.item_id].locations
        if result.diff is not None and locations:
            fields = self._diff_fields(locations[0].path, result.diff)
        else:
            fields = {"content": verbatim(result.output)}
        return self._finish(result.item_id, failed=result.error, **fields)

    def _update(self, item_id: str, **fields: Any) -> CallUpdate:
        """Announce a call that is new, or change the fields of one that the editor knows."""
        if known := self._unfinished.get(item_id):
            self._unfinished[item_id] = known.model_copy(update=fields)
            return schema.ToolCallProgress(tool_call_id=known.tool_call_id, **fields)
        call = schema.ToolCallStart(tool_call_id=self._call_id(item_id), **fields)
        self._unfinished[item_id] = call
        return call

    def _finish(self, item_id: str, *, failed: bool, **fields: Any) -> CallUpdate:
        self._output.pop(item_id, None)
        call = self._unfinished.pop(item_id)
        status: schema.ToolCallStatus = "failed" if failed else "completed"
        return schema.ToolCallProgress(tool_call_id=call.tool_call_id, status=status, **fields)

    def _action_fields(self, action: events.Action) -> dict[str, Any]:
        """Return all that the user must see to decide on an action."""
        fields = {"title": _action_title(action), "kind": KINDS.get(action.name, "other"), "raw_input": action.args}
        if action.diff:
            return fields | self._diff_fields(action.subject, action.diff)
        return fields | {"content": _action_content(action)}

    def _diff_fields(self, path: str, diff: str) -> dict[str, Any]:
        locations = self._locations(path, line=first_changed_line(diff))
        return {"content": hunks(locations[0].path, diff), "locations": locations}

    def _locations(self, path: str | None, line: object) -> list[schema.ToolCallLocation]:
        """Return the place for the editor to jump to. `line` comes from the model, and so may be anything."""
        if not path:
            return []
        number = line if isinstance(line, int) and 0 < line < 2**32 else None
        return [schema.ToolCallLocation(path=os.path.join(self._workspace, path), line=number)]


def _action_title(action: events.Action) -> str:
    title = action.description
    if action.outside:
        title = f"With no sandbox: {title}"
    if action.subagent:
        title = f"Sub-agent: {title}"
    return one_line(title, TITLE_CHARS)


def _action_content(action: events.Action) -> list[Content]:
    content = verbatim(action.subject)
    if action.name == "mcp":
        arguments = msgspec.json.encode(action.args.get("arguments", {})).decode()
        content += verbatim(arguments)
    if reason := action.args.get("outside_reason"):
        content.append(prose("Its reason:"))
        content += verbatim(str(reason))
    return content
