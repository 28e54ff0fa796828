"""Showing a run as it happens. The model's answer goes to stdout, and all else to stderr."""

import sys

import msgspec

from synapse.cli.render.figures import describe_count, describe_failure, describe_fill, describe_usage, join_facts
from synapse.cli.render.terminal import as_last_drawn, show_diff, tell, write_output
from synapse.contract import events
from synapse.contract.values import clip, one_line

FAILURE_LINES = 6
DIFF_LINES = 20
DIFF_HEADER_LINES = 2
LINE_CHARS = 200
LABEL_CHARS = 160
UNFINISHED_LINE_CHARS = 1000
LISTED_CHANGES = 10
PLAN_MARKS = {"completed": "✓", "in_progress": "→", "pending": "·"}
STAGE_STREAM = "stage"  # The `stream` of a set-up's or a check's output. That of a tool call is its item id.


class JsonLines:
    """The display for `--json`: each event as it is on the wire, one a line."""

    def show(self, event: events.Event, payload: events.Payload | None) -> None:
        write_output(msgspec.json.encode(event).decode() + "\n")

    def end_line(self) -> None:
        pass


class Progress:
    """The display for people.

    A terminal gets all the model's text as it streams. A pipe gets the final answer alone, so that scripts can use
    it. Text is known not to be final only once another step follows, so for a pipe it is held back until then.
    """

    def __init__(self) -> None:
        self._streams_text = sys.stdout.isatty()
        self._step_text: dict[str, str] = {}  # The text of the current step, by message id.
        self._is_mid_line = False
        self._has_noted_thinking = False
        self._usage = events.UsageUpdated()
        self._labels: dict[str, str] = {}  # Those of the running tool calls, by item id.
        self._last_named_call = ""  # The item id of the call whose label was printed last.
        self._unfinished_lines: dict[str, str] = {}  # By stream, for each running command that has printed.

    def show(self, event: events.Event, payload: events.Payload | None) -> None:
        match payload:
            case events.AnswerDelta():
                self._add_text(payload.message_id, payload.text)
            case events.AnswerCompleted():  # Its deltas may have been pruned, so add whatever has not arrived.
                arrived = self._step_text.get(payload.message_id, "")
                self._add_text(payload.message_id, payload.text[len(arrived) :])
            case events.ReasoningDelta() if not self._has_noted_thinking:
                self._has_noted_thinking = True
                self._note("thinking…")
            case events.ContextCompacted():
                what = "Dropped old tool output" if payload.summary is None else "Summarised the conversation"
                self._note(f"{what}: about {payload.tokens_before:,} tokens are now {payload.tokens_after:,}.")
            case events.PlanUpdated():
                self._note("\n".join(f"  {PLAN_MARKS[entry.status]} {entry.content}" for entry in payload.entries))
            case events.UsageUpdated():
                self._usage = payload
            case events.ToolBatchStarted() | events.ModelCallStarted(purpose="answer", continues=False):
                text = self._end_step()
                if text and not self._streams_text:  # The run goes on, so this was not the final answer.
                    tell(text.strip(), reset=True)
            case events.ToolStarted():
                self._labels[payload.item_id] = payload.label
                self._name_call(payload.item_id, payload.label)
            case events.StageStarted(command=str(command)):
                self._note(f"• {payload.stage}: {one_line(command, LABEL_CHARS)}", fg="cyan")
            case events.ToolOutput() | events.StageOutput():
                self._show_output(payload)
            case events.ToolFinished():
                self._show_tool_result(payload)
            case events.SetupFinished() | events.CheckFinished():
                self._show_stage_result(payload)
            case events.TurnChanges():
                self._show_changes(event.turn_id, payload)
            case events.Notice():
                self._note(payload.text, fg="yellow")
            case events.TurnQueued():
                self._note("Queued, behind the session's current turn or the daemon's limit of runs.")
            case events.TurnResumed():
                self._note("The daemon was restarted, and the run goes on.", fg="yellow")
            case events.Ending():
                self._show_ending(event.turn_id, payload)

    def end_line(self) -> None:
        """End the answer's current line, so that whatever is printed next starts on its own."""
        if self._is_mid_line:
            write_output("\n")
            self._is_mid_line = False

    def _add_text(self, message_id: str, text: str) -> None:
        earlier = self._step_text.pop(message_id, "")
        self._step_text[message_id] = earlier + text
        if self._streams_text:
            self._write(text)

    def _end_step(self) -> str:
        """Return the text of the step that has ended."""
        text = "".join(self._step_text.values())
        self._step_text = {}
        self._has_noted_thinking = False
        self.end_line()
        return text

    def _write(self, text: str) -> None:
        if text:
            write_output(text)
            self._is_mid_line = not text.endswith("\n")

    def _note(self, text: str, **style: object) -> None:
        self.end_line()
        tell(text, **style)

    def _name_call(self, item_id: str, label: str) -> None:
        self._last_named_call = item_id
        self._note(f"• {one_line(label, LABEL_CHARS)}", fg="cyan")

    def _show_output(self, output: events.Fragment) -> None:
        text = self._unfinished_lines.get(output.stream, "") + output.text
        *lines, unfinished = text.split("\n")
        self._unfinished_lines[output.stream] = unfinished[-UNFINISHED_LINE_CHARS:]
        for line in lines:
            self._note(_indented([as_last_drawn(line)]))

    def _end_output(self, stream: str) -> bool:
        """Forget a command that has ended, and tell whether its output was shown as it came."""
        return self._unfinished_lines.pop(stream, None) is not None

    def _show_tool_result(self, result: events.ToolFinished) -> None:
        label = self._labels.pop(result.item_id, "")
        lines = result.output.strip().splitlines()
        was_shown = self._end_output(result.item_id)
        if was_shown:
            lines = lines[-1:]
        if result.diff:
            diff_lines = result.diff.split("\n")[DIFF_HEADER_LINES:]
            show_diff_start(diff_lines)
        elif result.error:
            # Parallel calls end in any order, and a failure must not stand under another call's label.
            if label and result.item_id != self._last_named_call:
                self._name_call(result.item_id, label)
            self._note(_indented(lines[-FAILURE_LINES:]), fg="red")
        elif label.startswith("shell") and lines:
            self._note(_indented(lines[-1:]))

    def _show_stage_result(self, result: events.StageFinished) -> None:
        was_shown = self._end_output(STAGE_STREAM)
        if result.status == "failed" and not was_shown:
            self._note(_indented(result.output.splitlines()[-FAILURE_LINES:]))
        colour = "green" if result.status == "succeeded" else "red"
        self._note(f"  {result.stage}: {result.status}", fg=colour)

    def _show_changes(self, run_id: str, changed: events.TurnChanges) -> None:
        for change in changed.changes[:LISTED_CHANGES]:
            self._note(f"{change.status} {change.path} +{change.insertions} -{change.deletions}")
        self._note(f"{describe_count(changed.total, 'file')} changed; `synapse undo {run_id[:8]}` puts that back")

    def _show_ending(self, run_id: str, ending: events.Ending) -> None:
        answer = self._end_step()
        if not self._streams_text:
            self._write(answer)
        if ending.error:
            self._note(describe_failure(ending.error), fg="red")

        spent = describe_usage(self._usage.turn)
        if self._usage.rate_estimated:
            spent = f"about {spent}"
        outcome = f"{ending.status} in {ending.elapsed_s:.1f} s"
        fill = describe_fill(self._usage.context_tokens, self._usage.context_size)
        self._note(join_facts(outcome, f"{ending.tool_calls} tool calls", spent, fill))

        if isinstance(ending, events.TurnFailed) and ending.reason == "interrupted":
            self._note(f"To go on: synapse runs continue {run_id[:8]}")


def show_diff_start(lines: list[str]) -> None:
    show_diff("\n".join(clip(line, LINE_CHARS) for line in lines[:DIFF_LINES]))


def _indented(lines: list[str]) -> str:
    return "\n".join(f"  {clip(line, LINE_CHARS)}" for line in lines)
