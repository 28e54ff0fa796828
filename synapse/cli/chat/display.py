"""A session's events, as the chat shows them.

What is final is printed, and so goes to the terminal's scrollback. What may still change is kept as live lines, which
the screen redraws above the prompt. Those are the last block of the answer, and the tool calls that are running.
"""

import os
from dataclasses import dataclass

import click

from synapse.cli.chat.approval import ApprovalDialog
from synapse.cli.chat.messages import AskedAction
from synapse.cli.render.figures import describe_count, describe_failure
from synapse.cli.render.progress import (
    DIFF_HEADER_LINES,
    DIFF_LINES,
    FAILURE_LINES,
    LABEL_CHARS,
    Progress,
    show_diff_start,
)
from synapse.cli.render.terminal import as_last_drawn, styled, tell
from synapse.contract import events
from synapse.contract.values import clip, one_line

PROMPT_LINES = 20
PROMPT_LINE_CHARS = 2000
OUTPUT_LINES = 3
LIVE_OUTPUT_LINES = 6
KEPT_OUTPUT_CHARS = 4000


@dataclass
class _RunningCall:
    started: events.ToolStarted
    output: str = ""

    def headline(self, colour: str) -> str:
        name, _, subject = one_line(self.started.label, LABEL_CHARS).partition(" ")
        return f"{styled('●', fg=colour)} {styled(name, bold=True)} {styled(subject)}"


class ChatDisplay:
    """Shows the events of one session.

    It imports `markdown` on first use, because loading rich takes a third of the time in which the chat should start.
    """

    def __init__(self) -> None:
        self.run_id: str | None = None  # The run that is going on.
        self.approval = ApprovalDialog()
        self._progress = Progress()
        self._activity = ""
        self._arrived_chars: dict[str, int] = {}  # By message id, for each unfinished answer.
        self._unprinted_markdown = ""
        self._running_calls: dict[str, _RunningCall] = {}
        self._printed_call_last = False  # Calls that follow one another have no blank line between them.

    @property
    def activity(self) -> str:
        return self._activity if self.run_id else ""

    @property
    def asked(self) -> AskedAction | None:
        return self.approval.asked

    def show(self, event: events.Event) -> None:
        payload = event.decode()
        self.approval.observe(event, payload)
        match payload:
            case events.ActivityStarted():
                self.run_id = event.turn_id
                self._activity = "Working"
            case events.UserMessage():
                self._show_prompt(payload)
            case events.TurnQueued():
                tell(f"Queued: {one_line(payload.text, LABEL_CHARS)}")
            case events.ModelCallStarted():
                self._activity = "Summarising" if payload.purpose == "summary" else "Working"
            case events.ReasoningDelta():
                self._activity = "Thinking"
            case events.AnswerDelta():
                self._activity = "Writing"
                arrived = self._arrived_chars.get(payload.message_id, 0)
                self._arrived_chars[payload.message_id] = arrived + len(payload.text)
                self._unprinted_markdown += payload.text
            case events.AnswerCompleted():  # Its deltas may have been pruned, so add whatever has not arrived.
                arrived = self._arrived_chars.pop(payload.message_id, 0)
                self._unprinted_markdown += payload.text[arrived:]
                self._print_rest_of_answer()
            case events.ToolStarted():
                self._running_calls[payload.item_id] = _RunningCall(payload)
                self._activity = "Working"
            # A call is not among the running ones if it was declined, or if it began before the replay did.
            case events.ToolOutput():
                if call := self._running_calls.get(payload.item_id):
                    call.output = (call.output + payload.text)[-KEPT_OUTPUT_CHARS:]
            case events.ToolFinished():
                if call := self._running_calls.pop(payload.item_id, None):
                    self._show_result(call, payload)
            case events.TurnChanges():
                _show_changes(payload)
            case events.CancelRequested() if event.turn_id == self.run_id:
                self._activity = "Cancelling"
            case events.TurnSuspended():
                self._activity = "Waiting for the daemon"
            case events.Ending():
                self._show_ending(event.turn_id, payload)
            case _:  # Plans, stages, notices and retries read as they do in `synapse run`.
                self._progress.show(event, payload)

    def live_lines(self) -> list[str]:
        """Return the lines that may still change. First print the blocks of the answer that have become final."""
        lines = []
        if self._unprinted_markdown:
            from synapse.cli.chat import markdown

            final, self._unprinted_markdown = markdown.split_final(self._unprinted_markdown)
            self._print_markdown(final)
            lines.append("")
            lines += markdown.render(markdown.abridged(self._unprinted_markdown), _terminal_width())
        if self._running_calls and not self._printed_call_last:
            lines.append("")
        for call in self._running_calls.values():
            lines.append(call.headline("yellow"))
            lines += _last_lines(call.output, LIVE_OUTPUT_LINES)
        return lines

    def _print_rest_of_answer(self) -> None:
        self._print_markdown(self._unprinted_markdown)
        self._unprinted_markdown = ""

    def _print_markdown(self, text: str) -> None:
        if text.strip():
            from synapse.cli.chat import markdown

            click.echo("\n" + "\n".join(markdown.render(text, _terminal_width())))
            self._printed_call_last = False

    def _show_prompt(self, message: events.UserMessage) -> None:
        lines = message.text.strip().split("\n")
        shown = "\n  ".join(clip(line, PROMPT_LINE_CHARS) for line in lines[:PROMPT_LINES])
        mark = "↳" if message.steering else ">"
        click.echo(f"\n{styled(mark, fg='cyan', bold=True)} {styled(shown, bold=True)}")
        _tell_of_more_lines(len(lines) - PROMPT_LINES)
        for image in message.images:
            tell(f"  [picture {one_line(image.name, 80)}]")
        self._printed_call_last = False

    def _show_result(self, call: _RunningCall, result: events.ToolFinished) -> None:
        if not self._printed_call_last:
            click.echo()
        click.echo(call.headline("red" if result.error else "green"))
        self._printed_call_last = True

        if result.diff and not self.approval.has_shown(result.item_id):
            lines = result.diff.removesuffix("\n").split("\n")[DIFF_HEADER_LINES:]
            show_diff_start(lines)
            _tell_of_more_lines(len(lines) - DIFF_LINES)
        elif result.error or call.started.category in ("run", "task"):
            count = FAILURE_LINES if result.error else OUTPUT_LINES
            for line in _last_lines(result.output, count):
                click.echo(line)

    def _show_ending(self, run_id: str, ending: events.Ending) -> None:
        if run_id == self.run_id:  # Otherwise it is a run that was cancelled in the queue.
            self._print_rest_of_answer()
            self.run_id = None
            self._running_calls = {}
            self._arrived_chars = {}
        if isinstance(ending, events.TurnCancelled):
            tell("\nCancelled.", fg="yellow")
        elif ending.error:
            tell(f"\n{describe_failure(ending.error)}", fg="red")


def _show_changes(changed: events.TurnChanges) -> None:
    files = describe_count(changed.total, "file")
    added = sum(change.insertions for change in changed.changes)
    removed = sum(change.deletions for change in changed.changes)
    tell(f"\n{files} changed, +{added} -{removed} · /diff shows it, /undo puts it back")


def _last_lines(output: str, count: int) -> list[str]:
    """Return the end of a command's output without its blank lines, styled and cut to the terminal's width."""
    lines = [line for line in output.split("\n") if line.strip()]
    styled_lines = []
    for line in lines[-count:]:
        room = max(20, _terminal_width() - 5)
        shown = clip(as_last_drawn(line).expandtabs(4), room)
        styled_lines.append(styled(f"  │ {shown}", dim=True))
    return styled_lines


def _tell_of_more_lines(count: int) -> None:
    if count > 0:
        tell(f"  … {describe_count(count, 'more line')}")


def _terminal_width() -> int:
    return os.get_terminal_size().columns or 80
