"""Showing a turn as it happens: the answer on stdout, all else on stderr."""

import sys

import msgspec

from synapse.cli.render.figures import describe_failure, describe_fill, describe_usage
from synapse.cli.render.terminal import show_diff, tell, write_output
from synapse.contract import events
from synapse.contract.values import clip, one_line

FAILURE_LINES = 6
DIFF_LINES = 20
LISTED_CHANGES = 10
PLAN_MARKS = {"completed": "✓", "in_progress": "→", "pending": "·"}


class JsonLines:
    def show(self, event: events.Event, payload: events.Payload | None) -> None:
        write_output(msgspec.json.encode(event).decode() + "\n")

    def end_line(self) -> None:
        pass


class Progress:
    """A terminal gets all text as it streams. A pipe gets the final answer alone, so that scripts can use it."""

    def __init__(self) -> None:
        self._live = sys.stdout.isatty()
        self._said: dict[str, str] = {}  # by message, since the last model call
        self._mid_line = self._thinking = False
        self._usage = events.UsageUpdated()
        self._labels: dict[str, str] = {}
        self._printing: dict[str, str] = {}  # by running command: its unfinished line

    def show(self, event: events.Event, payload: events.Payload | None) -> None:
        match payload:
            case events.AnswerDelta():
                self._say(payload.message_id, payload.text)
            case events.AnswerCompleted():  # its deltas may have been pruned
                self._say(payload.message_id, payload.text[len(self._said.get(payload.message_id, "")) :])
            case events.ReasoningDelta() if not self._thinking:
                self._thinking = True
                self._note("thinking…")
            case events.ContextCompacted():
                what = "Dropped old tool output" if payload.summary is None else "Summarised the conversation"
                self._note(f"{what}: about {payload.tokens_before:,} tokens are now {payload.tokens_after:,}.")
            case events.PlanUpdated():
                self._note("\n".join(f"  {PLAN_MARKS[each.status]} {each.content}" for each in payload.entries))
            case events.UsageUpdated():
                self._usage = payload
            case events.ToolBatchStarted() | events.ModelCallStarted(purpose="answer", continues=False):
                if (narration := self._take_text()) and not self._live:
                    tell(narration.strip(), reset=True)
            case events.ToolStarted():
                self._labels[payload.item_id] = payload.label
                self._note(f"• {one_line(payload.label, 160)}", fg="cyan")
            case events.StageStarted(command=str(command)):
                self._note(f"• {payload.stage}: {one_line(command, 160)}", fg="cyan")
            case events.SetupFinished() | events.CheckFinished():
                if self._printing.pop("stage", None) is None and payload.status == "failed":
                    self._note(
                        "\n".join(f"  {clip(line, 200)}" for line in payload.output.splitlines()[-FAILURE_LINES:])
                    )
                self._note(
                    f"  {payload.stage}: {payload.status}", fg="green" if payload.status == "succeeded" else "red"
                )
            case events.ToolOutput() | events.StageOutput():
                *lines, rest = (self._printing.get(payload.stream, "") + payload.text).split("\n")
                self._printing[payload.stream] = rest[-1000:]
                for line in lines:
                    self._note(f"  {clip(line.rstrip().rpartition(chr(13))[2], 200)}")
            case events.TurnChanges():
                for change in payload.changes[:LISTED_CHANGES]:
                    self._note(f"{change.status} {change.path} +{change.insertions} -{change.deletions}")
                count = f"{payload.total} file{'s' * (payload.total > 1)}"
                self._note(f"{count} changed; `synapse undo {event.turn_id[:8]}` puts that back")
            case events.ToolFinished():
                self._finished(payload)
            case events.Notice():
                self._note(payload.text, fg="yellow")
            case events.TurnQueued():
                self._note("Queued, behind the session's current turn or the daemon's limit of runs.")
            case events.TurnResumed():
                self._note("The daemon was restarted, and the run goes on.", fg="yellow")
            case events.Ending():
                self._ended(payload)
                if isinstance(payload, events.TurnFailed) and payload.reason == "interrupted":
                    self._note(f"To go on: synapse runs continue {event.turn_id[:8]}")

    def end_line(self) -> None:
        if self._mid_line:
            write_output("\n")
            self._mid_line = False

    def _say(self, message_id: str, text: str) -> None:
        self._said[message_id] = self._said.pop(message_id, "") + text
        if self._live:
            self._write(text)

    def _write(self, text: str) -> None:
        if text:
            write_output(text)
            self._mid_line = not text.endswith("\n")

    def _take_text(self) -> str:
        text, self._said, self._thinking = "".join(self._said.values()), {}, False
        self.end_line()
        return text

    def _note(self, text: str, **style: object) -> None:
        self.end_line()
        tell(text, **style)

    def _finished(self, result: events.ToolFinished) -> None:
        label = self._labels.pop(result.item_id, "")
        lines = result.output.strip().splitlines()
        if self._printing.pop(result.item_id, None) is not None:
            lines = lines[-1:]  # the rest has been shown as it came
        if result.diff:
            show_diff("\n".join(clip(line, 200) for line in result.diff.split("\n")[2 : 2 + DIFF_LINES]))
        elif result.error:
            self._note("\n".join(f"  {clip(line, 200)}" for line in lines[-FAILURE_LINES:]), fg="red")
        elif label.startswith("shell") and lines:
            self._note(f"  {clip(lines[-1], 200)}")

    def _ended(self, ending: events.Ending) -> None:
        if (answer := self._take_text()) and not self._live:
            self._write(answer)
        if ending.error:
            self._note(describe_failure(ending.error), fg="red")
        usage = self._usage
        spent = "about " * usage.rate_estimated + describe_usage(usage.turn)
        facts = [f"{ending.status} in {ending.elapsed_s:.1f} s", f"{ending.tool_calls} tool calls", spent]
        self._note(" · ".join(filter(None, [*facts, describe_fill(usage.context_tokens, usage.context_size)])))
