"""The prompt, which prompt_toolkit runs under asyncio in a thread of its own.

While it runs, stdout and stderr are replaced. Whatever any thread prints waits until the next redraw, which erases the
prompt, writes that text, and draws the prompt again below it. So the conversation stays in the normal scrollback.
"""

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
from synapse.cli.chat.keys import bind_keys
from synapse.cli.chat.layout import STYLE, lay_out
from synapse.cli.chat.messages import ScreenState, UserInput

TICK_S = 0.1
CLOSE_TIMEOUT_S = 2
# A terminal that knows these sequences shows a redraw only once it is whole. Others ignore them.
BEGIN_UPDATE = "\x1b[?2026h"
END_UPDATE = "\x1b[?2026l"


class _PendingOutput(io.StringIO):
    """Stands in for stdout and stderr, and keeps what is written until the screen takes it."""

    def __init__(self, on_write: Callable[[], None]) -> None:
        super().__init__()
        self._on_write = on_write
        self._pieces: deque[str] = deque()

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # click writes bytes to find out whether a stream is binary.
            raise TypeError("this stream takes only text")
        self._pieces.append(text)
        self._on_write()
        return len(text)

    def take(self) -> str:
        """Take what has been written so far. Another thread may be adding more."""
        count = len(self._pieces)
        return "".join(self._pieces.popleft() for _ in range(count))


class Screen:
    """The bottom of the terminal, for as long as a `with` block lasts. Its public methods are for other threads."""

    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._first_drawn = threading.Event()
        self._closed = threading.Event()
        self._should_close = False
        self._inputs: SimpleQueue[UserInput | None] = SimpleQueue()

        # Other threads set the "next" values, and a redraw takes them over.
        self._state = ScreenState(live_lines=[], activity="", asked=None, status="connecting…")
        self._next_state = self._state
        self._draft = Buffer(complete_while_typing=True)
        self._next_history = self._draft.history

        self._guard = AnswerGuard(time.monotonic)
        self._draft.on_text_changed += lambda _: self._guard.disturb()
        self._app = self._build_application()
        self._pending_output = _PendingOutput(on_write=self._app.invalidate)
        self._redraw_has_printed = False

    def __enter__(self) -> "Screen":
        self._thread.start()
        self._close_before(signal.SIGTERM)
        self._close_before(signal.SIGINT)
        self._first_drawn.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, state: ScreenState) -> None:
        self._next_state = state
        self._app.invalidate()

    def enable_history(self, file: Path) -> None:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        self._next_history = FileHistory(file)

    def enable_completion(self, completer: Completer) -> None:
        self._draft.completer = ThreadedCompleter(completer)

    def next_input(self) -> UserInput | None:
        """Block until the user does something. None follows the last input, once the screen has closed."""
        return self._inputs.get()

    def wait_until_closed(self) -> None:
        self._closed.wait()

    def close(self) -> None:
        """Give the terminal back. It is safe to call this twice."""
        self._should_close = True
        self._thread.join(CLOSE_TIMEOUT_S)

    def _close_before(self, number: signal.Signals) -> None:
        """Close the screen before this signal ends the process, or the terminal would stay raw."""

        def close_and_resend(*_: object) -> None:
            self.close()
            signal.signal(number, previous)
            signal.raise_signal(number)

        previous = signal.getsignal(number)
        if previous != signal.SIG_IGN:
            signal.signal(number, close_and_resend)

    def _build_application(self) -> Application[None]:
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # Do not ask the terminal where its cursor is, as nothing here depends on that.
        keys = bind_keys(self._draft, self._guard, is_busy=lambda: bool(self._state.activity), post=self._inputs.put)
        app: Application[None] = Application(
            lay_out(self._draft, self._guard, lambda: self._state),
            STYLE,
            include_default_pygments_style=False,
            key_bindings=keys,
            erase_when_done=True,
            min_redraw_interval=0.015,
            before_render=self._before_redraw,
            after_render=self._after_redraw,
            output=output,
        )
        app.ttimeoutlen = 0.05  # For this long, Esc may be the start of an escape sequence, such as an arrow key's.
        app.timeoutlen = 0.1  # For this long, it may be the first of two keys, as in Alt-Enter.
        return app

    # The rest runs in the screen's own thread.

    def _run(self) -> None:
        try:
            with redirect_stdout(self._pending_output), redirect_stderr(self._pending_output), suppress(EOFError):
                self._app.run(pre_run=self._start_ticking, handle_sigint=False)
            print(self._pending_output.take(), end="", flush=True)
        finally:
            self._first_drawn.set()  # If it failed before its first redraw, `__enter__` must not wait for ever.
            self._inputs.put(None)
            self._closed.set()

    def _start_ticking(self) -> None:
        self._app.create_background_task(self._tick())

    async def _tick(self) -> None:
        """Do what depends on time: take a letter that has stood alone as an answer, turn the spinner, and close."""
        while not self._should_close:
            await asyncio.sleep(TICK_S)
            if answer := self._guard.take_answer(self._draft.text):
                self._draft.reset()
                self._inputs.put(answer)
            if self._state.activity:
                self._app.invalidate()
        if not self._app.is_done:
            self._app.exit()

    def _before_redraw(self, app: Application[None]) -> None:
        # Take the state before the output, so that a question never appears before the action that it is about.
        self._state = self._next_state
        if self._draft.history is not self._next_history:
            self._draft.history = self._next_history
            self._draft.reset(self._draft.document)  # This makes it load the history, and keeps what was typed.
        app.output.write_raw(BEGIN_UPDATE)
        text = self._pending_output.take()
        if text:
            app.renderer.erase()
            app.output.write_raw(text)
        self._redraw_has_printed = bool(text)
        self._guard.show(self._state.asked)

    def _after_redraw(self, app: Application[None]) -> None:
        app.output.write_raw(END_UPDATE)
        app.output.flush()
        self._first_drawn.set()
        if self._redraw_has_printed:  # A slow terminal shows the text only now, so the quiet time starts now.
            self._guard.disturb()
