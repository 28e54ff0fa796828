"""A session's events on the screen. What is final is printed, and what may still change is kept as live lines."""

import os
from dataclasses import dataclass

import click

from synapse.cli.chat.approval import Approval
from synapse.cli.render.figures import describe_failure
from synapse.cli.render.progress import DIFF_LINES, FAILURE_LINES, Progress
from synapse.cli.render.terminal import show_diff, styled, tell
from synapse.contract import events
from synapse.contract.values import clip, one_line

PROMPT_LINES = 20
OUTPUT_LINES = 3
LIVE_OUTPUT_LINES = 6
KEPT_OUTPUT = 4000


@dataclass
class _Call:
    started: events.ToolStarted
    output: str = ""

    def headline(self, colour: str) -> str:
        name, _, subject = one_line(self.started.label, 160).partition(" ")
        return f"{styled('●', fg=colour)} {styled(name, bold=True)} {styled(subject)}"


class Feed(Progress):
    """Plans, stages, notices and retries read as they do in `synapse run`."""

    def __init__(self) -> None:
        super().__init__()
        self.turn_id: str | None = None
        self.approval = Approval()
        self._doing = ""
        self._messages: dict[str, int] = {}  # how much of each unfinished one has arrived
        self._markdown = ""  # what has arrived and is not printed yet
        self._calls: dict[str, _Call] = {}
        self._after_call = False

    @property
    def activity(self) -> str:
        return self._doing if self.turn_id else ""

    def show(self, event: events.Event, payload: events.Payload | None) -> None:
        self.approval.notice(event, payload)
        match payload:
            case events.ActivityStarted():
                self.turn_id, self._doing = event.turn_id, "Working"
            case events.UserMessage():
                self._show_prompt(payload)
            case events.TurnQueued():
                self._note(f"Queued: {one_line(payload.text, 160)}")
            case events.ModelCallStarted():
                self._doing = "Summarising" if payload.purpose == "summary" else "Working"
            case events.ReasoningDelta():
                self._doing = "Thinking"
            case events.AnswerDelta():
                self._doing = "Writing"
                self._messages[payload.message_id] = self._messages.get(payload.message_id, 0) + len(payload.text)
                self._markdown += payload.text
            case events.AnswerCompleted():  # its deltas may have been pruned
                self._markdown += payload.text[self._messages.pop(payload.message_id, 0) :]
                self._print_answer()
            case events.ToolStarted():
                self._calls[payload.item_id], self._doing = _Call(payload), "Working"
            case events.ToolOutput() if call := self._calls.get(payload.item_id):
                call.output = (call.output + payload.text)[-KEPT_OUTPUT:]
            case events.ToolFinished() if call := self._calls.pop(payload.item_id, None):
                self._show_result(call, payload)
            case events.ToolOutput() | events.ToolFinished():
                pass  # of a call that was declined, or began before the replay did
            case events.TurnChanges():
                _show_changes(payload)
            case events.CancelRequested() if event.turn_id == self.turn_id:
                self._doing = "Cancelling"
            case events.TurnSuspended():
                self._doing = "Waiting for the daemon"
            case events.Ending():
                self._end(event.turn_id, payload)
            case _:
                super().show(event, payload)

    def live_lines(self) -> list[str]:
        """Also prints the blocks of Markdown that have become final."""
        lines = []
        if self._markdown:
            from synapse.cli.chat import markdown  # rich takes a third of the time that the prompt may take to appear

            final, self._markdown = markdown.split_final(self._markdown)
            self._print_markdown(final)
            lines += ["", *markdown.render(markdown.abridged(self._markdown), _width())]
        lines += [""] * bool(self._calls and not self._after_call)
        for call in self._calls.values():
            lines += [call.headline("yellow"), *_tail(call.output, LIVE_OUTPUT_LINES)]
        return lines

    def _print_answer(self) -> None:
        self._print_markdown(self._markdown)
        self._markdown = ""

    def _print_markdown(self, text: str) -> None:
        if text.strip():
            from synapse.cli.chat import markdown

            click.echo("\n".join(["", *markdown.render(text, _width())]))
            self._after_call = False

    def _show_prompt(self, message: events.UserMessage) -> None:
        lines = message.text.strip().split("\n")
        shown = "\n  ".join(clip(line, 2000) for line in lines[:PROMPT_LINES])
        click.echo(f"\n{styled('↳' if message.steering else '>', fg='cyan', bold=True)} {styled(shown, bold=True)}")
        _tell_of_more(len(lines) - PROMPT_LINES)
        for image in message.images:
            tell(f"  [picture {one_line(image.name, 80)}]")
        self._after_call = False

    def _show_result(self, call: _Call, result: events.ToolFinished) -> None:
        click.echo("\n" * (not self._after_call) + call.headline("red" if result.error else "green"))
        self._after_call = True
        if result.diff and result.item_id not in self.approval.shown:
            lines = result.diff.removesuffix("\n").split("\n")[2:]
            show_diff("\n".join(clip(line, 200) for line in lines[:DIFF_LINES]))
            _tell_of_more(len(lines) - DIFF_LINES)
        elif result.error or call.started.category in ("run", "task"):
            for line in _tail(result.output, FAILURE_LINES if result.error else OUTPUT_LINES):
                click.echo(line)

    def _end(self, turn_id: str, ending: events.Ending) -> None:
        if turn_id == self.turn_id:  # and not one that was cancelled in the queue
            self._print_answer()
            self.turn_id, self._calls, self._messages = None, {}, {}
        if isinstance(ending, events.TurnCancelled):
            tell("\nCancelled.", fg="yellow")
        elif ending.error:
            tell(f"\n{describe_failure(ending.error)}", fg="red")


def _show_changes(turn: events.TurnChanges) -> None:
    added, removed = sum(each.insertions for each in turn.changes), sum(each.deletions for each in turn.changes)
    tell(
        f"\n{turn.total} file{'s' * (turn.total > 1)} changed, +{added} -{removed} · /diff shows it, /undo puts it back"
    )


def _tail(output: str, count: int) -> list[str]:
    """A progress bar that redraws its line shows as it last stood."""
    lines = [line.rstrip().rpartition("\r")[2] for line in output.split("\n") if line.strip()][-count:]
    return [styled(f"  │ {clip(line.expandtabs(4), max(20, _width() - 5))}", dim=True) for line in lines]


def _tell_of_more(count: int) -> None:
    if count > 0:
        tell(f"  … {count} more line{'s' * (count > 1)}")


def _width() -> int:
    return os.get_terminal_size().columns or 80
