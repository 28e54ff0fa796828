"""The part of the screen that is redrawn: live lines, what the turn does or asks, the draft, and the status."""

import time
from collections.abc import Callable

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.styles import Style

from synapse.cli.chat.guard import AnswerGuard
from synapse.cli.chat.messages import ScreenState

DRAFT_ROWS = 10
RESERVED_ROWS = 8  # The live lines leave this many rows of the terminal to the rest.
ANSWER_KEYS = {"y": "yes", "a": "always", "n": "no", "Tab": "say what to do instead"}
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
STYLE = Style.from_dict(
    {
        "faint": "ansibrightblack",
        "accent": "ansicyan bold",
        "question": "ansiyellow bold",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:ansicyan reverse",
        "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default fg:default",
        "scrollbar.background": "bg:default",
        "scrollbar.button": "bg:default",
    }
)


def lay_out(draft: Buffer, guard: AnswerGuard, current_state: Callable[[], ScreenState]) -> Layout:
    """Build the layout once. prompt_toolkit calls the functions in it at each redraw."""

    def live_lines() -> ANSI:
        terminal_rows = get_app().output.get_size().rows
        room = max(1, terminal_rows - RESERVED_ROWS)
        return ANSI("".join(f"{line}\n" for line in current_state().live_lines[-room:]))

    def activity_or_question() -> StyleAndTextTuples:
        if guard.asked:
            return _question(guard, draft.text)
        return _activity(current_state().activity)

    is_busy = Condition(lambda: bool(current_state().activity))
    draft_window = Window(
        BufferControl(draft),
        height=Dimension(1, DRAFT_ROWS),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=_draft_margin,
    )
    rows = [
        Window(FormattedTextControl(live_lines), dont_extend_height=True),
        ConditionalContainer(_wrapping(FormattedTextControl(activity_or_question)), is_busy),
        _rule(),
        draft_window,
        _rule(),
        CompletionsMenu(max_height=10),
        _wrapping(FormattedTextControl(lambda: current_state().status, "class:faint")),
    ]
    return Layout(HSplit(rows, align=VerticalAlign.TOP), focused_element=draft_window)


def _activity(activity: str) -> StyleAndTextTuples:
    tenths_of_a_second = int(time.monotonic() * 10)
    spinner = SPINNER[tenths_of_a_second % len(SPINNER)]
    return [("class:accent", spinner), ("", f" {activity}"), ("class:faint", " · type to steer · Esc cancels")]


def _question(guard: AnswerGuard, draft: str) -> StyleAndTextTuples:
    """Offer the keys that answer only while they would work."""
    if guard.explaining:
        return [("class:question", "What should it do instead?"), ("class:faint", " Enter declines · Esc goes back")]
    parts: StyleAndTextTuples = [("class:question", "Allow?")]
    if guard.is_ready(draft) or guard.is_pressed(draft):
        for key, meaning in ANSWER_KEYS.items():
            parts += [("class:accent", f"  {key}"), ("", f" {meaning}")]
    elif draft:
        parts.append(("class:faint", " To answer, send or clear your text. Tab declines with it."))
    else:
        parts.append(("class:faint", " …"))
    return parts


def _draft_margin(line_number: int, wrap_count: int) -> StyleAndTextTuples:
    is_first_row = line_number == 0 and wrap_count == 0
    return [("class:accent", "> " if is_first_row else "  ")]


def _wrapping(control: FormattedTextControl) -> Window:
    return Window(control, dont_extend_height=True, wrap_lines=True)


def _rule() -> Window:
    return Window(char="─", height=1, style="class:faint")
