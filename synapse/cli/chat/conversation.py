"""The session that the chat is in. Its own prompts show only once they come back as events, like anyone's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from synapse.cli.chat.feed import Feed
from synapse.cli.chat.intents import Answer, Frame
from synapse.cli.render.figures import describe_cost, describe_fill
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SessionRef, events, wire
from synapse.contract.values import new_id, one_line
from synapse.contract.wire.request import AnyRequest

REPLAYED_TURNS = 3
FRAME_S = 0.03
_CHANGES_STATUS = {events.ActivityStarted.kind, events.UsageUpdated.kind, *events.ENDING_KINDS}
_TURN_HAS_MOVED_ON = ("no_active_turn", "turn_mismatch", "steering_unavailable")


class Conversation:
    view: wire.sessions.View
    models: wire.projects.Models

    def __init__(self, client: Client, workspace: Path, session: SessionRef, options: dict[str, Any]) -> None:
        self.client, self.workspace, self.session = client, workspace, session
        self._options = options
        self._model: str | None = self._options.pop("model")
        self.mode: str | None = self._options.pop("mode")
        self.feed = Feed()
        self._following = trio.CancelScope()

    async def enter(self, session: SessionRef) -> None:
        view = (await self.client.call(wire.sessions.OpenSession(session))).view
        if self._model:
            view = (await self.client.call(wire.sessions.RebindSession(session, self._model))).view
        self.models = await self.client.call(wire.projects.ListModels(session))
        self._following.cancel()
        self.session, self.view, self.feed = session, view, Feed()

    async def start_anew(self) -> None:
        await self.enter(SessionRef(self.session.project_id, new_id()))

    async def choose_model(self, model: str) -> None:
        self.view = (await self.client.call(wire.sessions.RebindSession(self.session, model))).view
        self._model = model

    async def follow(self, show: Callable[[Frame], None]) -> None:
        while True:
            with trio.CancelScope() as self._following:
                async with self.client.watch(self.session, await self._replay_cursor()) as watch:
                    while batch := await watch.next_batch():
                        for event in batch:
                            self.feed.show(event, event.decode())
                        show(self.frame())
                        if any(event.kind in _CHANGES_STATUS for event in batch):
                            await self._refresh_status()
                            show(self.frame())
                        await trio.sleep(FRAME_S)
                await self.start_anew()
                tell("\nThe session was closed elsewhere. This is a new one.", fg="yellow")
            show(self.frame())

    def frame(self) -> Frame:
        view = self.view
        status = [
            view.active_model or self.models.default or "no model",
            view.mode if view.active_turn_id else self.mode or view.mode,
            describe_fill(view.context_tokens, view.context_size),
            describe_cost(view.usage.cost_usd).replace("unknown", "cost unknown"),
        ]
        return Frame(self.feed.live_lines(), self.feed.activity, self.feed.approval.question, [*filter(None, status)])

    async def say(self, text: str) -> None:
        """Steers the turn that runs, or else starts one."""
        if turn_id := (await self._look()).active_turn_id:
            try:
                await self.client.call(wire.turns.SteerTurn(self.session, turn_id, text))
                return
            except ServiceError as error:
                if error.code not in _TURN_HAS_MOVED_ON:
                    raise
        await self.submit(text)

    async def submit(self, text: str, *, compact: bool = False) -> None:
        options: dict[str, Any] = self._options | {"mode": self.mode, "title": one_line(text, 80)}
        await self.client.call(wire.turns.SubmitTurn(self.session, text, queue=True, compact=compact, **options))

    async def cancel(self) -> None:
        view = await self._look()
        if turn_id := view.active_turn_id or next(iter(view.queued_turn_ids), None):
            await self._unless_too_late(wire.turns.CancelTurn(self.session, turn_id))

    async def answer(self, answer: Answer) -> None:
        if decisions := self.feed.approval.decide(answer):
            asked = answer.question
            try:
                await self._unless_too_late(wire.turns.ResumeTurn(self.session, asked.turn_id, decisions, asked.number))
            except ServiceError:
                self.feed.approval.ask_again()
                raise

    async def _unless_too_late(self, request: AnyRequest) -> None:
        try:
            await self.client.call(request)
        except ServiceError as error:
            if error.code not in _TURN_HAS_MOVED_ON:
                raise

    async def _look(self) -> wire.sessions.View:
        return await self.client.call(wire.sessions.GetSession(self.session))

    async def _refresh_status(self) -> None:
        try:
            self.view = await self._look()
        except ServiceError as error:
            if error.code != "not_found":  # closed meanwhile, which the watch is about to report
                raise

    async def _replay_cursor(self) -> int:
        """Just before the latest few turns, and always before the one that runs."""
        limit = min(100, REPLAYED_TURNS + len(self.view.queued_turn_ids))
        turns = (await self.client.call(wire.sessions.ListTurns(self.session, limit=limit))).turns
        if not turns or turns[0].number == 1:
            return 0
        tell(f"\nEarlier turns: synapse sessions show {self.session.thread_id[:8]}")
        return min(turn.cursor for turn in turns)
