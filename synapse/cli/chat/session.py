"""The session that the chat is in.

The chat shows only what it reads from the session's log. Its own prompts appear once they come back as events, just
as those of any other client do.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from synapse.cli.chat.display import ChatDisplay
from synapse.cli.chat.messages import AnswerGiven, ScreenState
from synapse.cli.render.figures import describe_cost, describe_fill, join_facts
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SessionRef, events, wire
from synapse.contract.values import new_id, one_line
from synapse.contract.wire.request import AnyRequest, R, Request

REPLAYED_RUNS = 3
REDRAW_PAUSE_S = 0.03  # Events gather for this long, and are then drawn together.

_KINDS_THAT_CHANGE_STATUS = {events.ActivityStarted.kind, events.UsageUpdated.kind, *events.ENDING_KINDS}
_TOO_LATE_CODES = ("no_active_turn", "turn_mismatch", "steering_unavailable")


class ChatSession:
    """Follows one session at a time, and does in it what the user asks. Call `enter` before anything else."""

    _view: wire.sessions.View

    def __init__(self, client: Client, workspace: Path, ref: SessionRef, options: dict[str, Any]) -> None:
        self.client = client
        self.workspace = workspace
        self.ref = ref
        self._options = dict(options)  # Fields of `SubmitTurn`, for every prompt.
        self.mode: str | None = self._options.pop("mode")
        self._chosen_model: str | None = self._options.pop("model")  # It follows the user from session to session.
        self._default_model: str | None = None
        self._display = ChatDisplay()
        self._following = trio.CancelScope()  # Cancelling it makes `follow` start again, with the current `ref`.

    @property
    def is_busy(self) -> bool:
        return self._display.run_id is not None

    @property
    def has_events(self) -> bool:
        return self._view.latest_sequence > 0

    async def call(self, request: Request[R]) -> R:
        return await self.client.call(request)

    async def enter(self, ref: SessionRef) -> None:
        """Go to this session. If the daemon refuses, the chat stays where it is."""
        view = (await self.call(wire.sessions.OpenSession(ref))).view
        if self._chosen_model:
            view = (await self.call(wire.sessions.RebindSession(ref, self._chosen_model))).view
        models = await self.call(wire.projects.ListModels(ref))
        self._following.cancel()
        self.ref = ref
        self._view = view
        self._default_model = models.default
        self._display = ChatDisplay()

    async def enter_new(self) -> None:
        await self.enter(SessionRef(self.ref.project_id, new_id()))

    async def choose_model(self, model: str) -> None:
        self._view = (await self.call(wire.sessions.RebindSession(self.ref, model))).view
        self._chosen_model = model

    async def follow(self, redraw: Callable[[ScreenState], None]) -> None:
        """Show the events of whichever session the chat is in, until this is cancelled."""
        while True:
            with trio.CancelScope() as self._following:
                await self._show_until_closed(redraw)
                await self.enter_new()
                tell("\nThe session was closed elsewhere. This is a new one.", fg="yellow")
            redraw(self.screen_state())

    def screen_state(self) -> ScreenState:
        return ScreenState(self._display.live_lines(), self._display.activity, self._display.asked, self._status())

    async def send(self, text: str) -> None:
        """Steer the run that is going on, or else start one."""
        run_id = (await self._fetch_view()).active_turn_id
        if run_id and await self._call_unless_too_late(wire.turns.SteerTurn(self.ref, run_id, text)):
            return
        await self.submit(text)

    async def submit(self, text: str, *, compact: bool = False) -> None:
        fields: dict[str, Any] = self._options | {"mode": self.mode, "title": one_line(text, 80)}
        await self.call(wire.turns.SubmitTurn(self.ref, text, queue=True, compact=compact, **fields))

    async def cancel(self) -> None:
        """Cancel the run that is going on, or else the first one that is queued."""
        view = await self._fetch_view()
        if view.active_turn_id:
            await self._call_unless_too_late(wire.turns.CancelTurn(self.ref, view.active_turn_id))
        elif view.queued_turn_ids:
            await self._call_unless_too_late(wire.turns.CancelTurn(self.ref, view.queued_turn_ids[0]))

    async def answer(self, answer: AnswerGiven) -> None:
        dialog = self._display.approval
        decisions = dialog.decide(answer)
        if not decisions:
            return
        asked = answer.asked
        try:
            await self._call_unless_too_late(wire.turns.ResumeTurn(self.ref, asked.run_id, decisions, asked.question))
        except ServiceError:
            dialog.start_over()  # The run still waits.
            raise

    async def _show_until_closed(self, redraw: Callable[[ScreenState], None]) -> None:
        cursor = await self._replay_cursor()
        async with self.client.watch(self.ref, cursor) as watch:
            while batch := await watch.next_batch():
                for event in batch:
                    self._display.show(event)
                redraw(self.screen_state())
                if any(event.kind in _KINDS_THAT_CHANGE_STATUS for event in batch):
                    await self._refresh_view()
                    redraw(self.screen_state())
                await trio.sleep(REDRAW_PAUSE_S)

    async def _replay_cursor(self) -> int:
        """Return the cursor just before the latest few runs. Queued ones do not count, so the active one is shown."""
        limit = min(100, REPLAYED_RUNS + len(self._view.queued_turn_ids))
        runs = (await self.call(wire.sessions.ListTurns(self.ref, limit=limit))).turns
        if not runs or runs[0].number == 1:
            return 0
        tell(f"\nEarlier turns: synapse sessions show {self.ref.thread_id[:8]}")
        return min(run.cursor for run in runs)

    def _status(self) -> str:
        view = self._view
        model = view.active_model or self._default_model or "no model"
        mode: str | None = view.mode
        if self.mode and not view.active_turn_id:  # The user's choice holds only from the next run.
            mode = self.mode
        cost_usd = view.usage.cost_usd
        cost = "cost unknown" if cost_usd is None else describe_cost(cost_usd)
        return join_facts(model, mode, describe_fill(view.context_tokens, view.context_size), cost)

    async def _call_unless_too_late(self, request: AnyRequest) -> bool:
        """Return False if the run that the request names has ended or moved on."""
        try:
            await self.call(request)
        except ServiceError as error:
            if error.code not in _TOO_LATE_CODES:
                raise
            return False
        return True

    async def _fetch_view(self) -> wire.sessions.View:
        return await self.call(wire.sessions.GetSession(self.ref))

    async def _refresh_view(self) -> None:
        try:
            self._view = await self._fetch_view()
        except ServiceError as error:
            if error.code != "not_found":  # The session has been closed, which the watch is about to report.
                raise
