"""The prompt's own thread. While it runs, whatever the process prints goes to the scrollback above the prompt."""

import asyncio
import io
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from queue import SimpleQueue

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from synapse.cli.chat.guard import AnswerGuard
from synapse.cli.chat.intents import Frame, Intent
from synapse.cli.chat.keys import bind_keys
from synapse.cli.chat.layout import STYLE, lay_out

TICK_S = 0.1
CLOSING_S = 2
# A terminal that knows these shows a redraw only once it is whole. Others ignore them.
BEGIN_UPDATE, END_UPDATE = "\x1b[?2026h", "\x1b[?2026l"


class _Scrollback(io.StringIO):
    def __init__(self, on_write: Callable[[], None]) -> None:
        super().__init__()
        self._on_write = on_write
        self._waiting: deque[str] = deque()

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._waiting.append("" + text)  # click takes a stream for binary unless bytes make it fail
        self._on_write()
        return len(text)

    def take(self) -> str:
        return "".join(self._waiting.popleft() for _ in range(len(self._waiting)))


class Screen:
    def __init__(self) -> None:
        self.intents: SimpleQueue[Intent | None] = SimpleQueue()  # None comes last
        self.closed, self._drawn = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._frame = self._next_frame = Frame([], "", None, ["connecting…"])
        self._guard = AnswerGuard(time.monotonic)
        self._draft = Buffer(complete_while_typing=True)
        self._history = self._draft.history
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # nothing here depends on where the cursor is
        self._app: Application[None] = Application(
            lay_out(self._draft, self._guard, lambda: self._frame),
            STYLE,
            include_default_pygments_style=False,
            key_bindings=bind_keys(self._draft, self._guard, lambda: bool(self._frame.activity), self.intents.put),
            erase_when_done=True,
            min_redraw_interval=0.015,
            before_render=self._before_render,
            after_render=self._after_render,
            output=output,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.1  # how long Esc may be the start of another key
        self._draft.on_text_changed += lambda _: self._guard.disturb()
        self._scrollback = _Scrollback(self._app.invalidate)
        self._leaving = self._has_printed = False

    def show(self, frame: Frame) -> None:
        self._next_frame = frame
        self._app.invalidate()

    def equip(self, history: Path, completer: Completer) -> None:
        history.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        history.touch(mode=0o600)
        self._draft.completer, self._history = ThreadedCompleter(completer), FileHistory(history)

    def __enter__(self) -> "Screen":
        self._thread.start()
        self._close_before(signal.SIGTERM)
        self._close_before(signal.SIGINT)
        self._drawn.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._leaving = True
        self._thread.join(CLOSING_S)

    def _close_before(self, number: signal.Signals) -> None:
        """Close the screen before this signal ends the process, or the terminal would stay raw."""

        def close_and_resend(*_: object) -> None:
            self.close()
            signal.signal(number, previous)
            signal.raise_signal(number)

        previous = signal.getsignal(number)
        if previous != signal.SIG_IGN:
            signal.signal(number, close_and_resend)

    def _run(self) -> None:
        try:
            with redirect_stdout(self._scrollback), redirect_stderr(self._scrollback), suppress(EOFError):
                self._app.run(self._start_ticking, handle_sigint=False)
            print(self._scrollback.take(), end="", flush=True)
        finally:
            self._drawn.set()
            self.intents.put(None)
            self.closed.set()

    def _start_ticking(self) -> None:
        self._app.create_background_task(self._tick())

    async def _tick(self) -> None:
        while not self._leaving:
            await asyncio.sleep(TICK_S)
            if answer := self._guard.take_answer(self._draft.text):
                self._draft.reset()
                self.intents.put(answer)
            if self._frame.activity:
                self._app.invalidate()
        if not self._app.is_done:
            self._app.exit()

    def _before_render(self, app: Application[None]) -> None:
        self._frame = self._next_frame  # taken first, so that a question is never ahead of what it is about
        if self._draft.history is not self._history:
            self._draft.history = self._history
            self._draft.reset(self._draft.document)  # which loads it
        app.output.write_raw(BEGIN_UPDATE)
        if text := self._scrollback.take():
            app.renderer.erase()
            app.output.write_raw(text)
        self._has_printed = bool(text)
        self._guard.show(self._frame.question)

    def _after_render(self, app: Application[None]) -> None:
        app.output.write_raw(END_UPDATE)
        app.output.flush()
        self._drawn.set()
        if self._has_printed:  # a slow terminal shows it only now
            self._guard.disturb()
