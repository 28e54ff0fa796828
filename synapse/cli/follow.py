"""Seeing one turn through to its end, across approvals and Ctrl-C."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import trio

from synapse.cli import approvals
from synapse.cli.command import CANCELLED, FAILED
from synapse.cli.keyboard import has_keyboard
from synapse.cli.render.progress import JsonLines, Progress
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SynapseError, events, wire
from synapse.contract.values import one_line
from synapse.contract.wire.turns import Submitted
from synapse.tasks import open_background


async def see_through(client: Client, submit: Callable[[], Awaitable[Submitted]], *, as_json: bool) -> int:
    """Start a turn and follow it. From before it exists, a Ctrl-C cancels it rather than leaving it behind."""
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        turn = await submit()
        async with open_background() as nursery:
            nursery.start_soon(_cancel_on_interrupt, client, turn, interrupts, nursery)
            return await Follower(client, turn, as_json=as_json, is_ours=True).follow()


async def _cancel_on_interrupt(
    client: Client, turn: Submitted, interrupts: AsyncIterator[int], nursery: trio.Nursery
) -> None:
    async def cancel() -> None:
        with suppress(SynapseError):  # it has just ended, or the watch will report the loss
            await client.call(wire.turns.CancelTurn(turn.session, turn.turn_id))

    await anext(interrupts)
    nursery.start_soon(cancel)
    await anext(interrupts)
    raise KeyboardInterrupt


class Follower:
    """With nobody at a terminal, it declines what its own turn asks, and leaves any other's question waiting."""

    def __init__(self, client: Client, turn: Submitted, *, as_json: bool, is_ours: bool) -> None:
        self._client, self._turn, self._is_ours = client, turn, is_ours
        self._display = JsonLines() if as_json else Progress()
        self._question = trio.CancelScope()

    async def follow(self) -> int:
        """Gives the exit status."""
        async with open_background() as nursery, self._client.watch(self._turn.session, self._turn.cursor) as watch:
            known = await self._ask_what_is_pending(nursery)
            async for event in watch:
                payload = event.decode()
                if event.turn_id == self._turn.turn_id:
                    self._display.show(event, payload)
                    if isinstance(payload, events.Ending):
                        return {events.TurnCompleted: 0, events.TurnCancelled: CANCELLED}.get(type(payload), FAILED)
                elif isinstance(payload, events.ToolStarted):
                    tell(f"(another turn) {one_line(payload.label, 160)}")
                if event.sequence <= known:
                    continue
                if isinstance(payload, events.ApprovalRequired):
                    self._ask(nursery, event.turn_id, payload.question, payload.actions)
                elif isinstance(payload, events.ApprovalResolved | events.CancelRequested):
                    self._question.cancel()
        raise SynapseError("the session was closed")

    async def _ask_what_is_pending(self, nursery: trio.Nursery) -> int:
        """Ask what waits now, even for a turn ahead of ours. Gives the sequence that this accounts for."""
        view = await self._client.call(wire.sessions.GetSession(self._turn.session))
        if view.status == "waiting_approval" and view.active_turn_id:
            with suppress(ServiceError):  # it has been answered since
                pending = await self._client.call(wire.turns.GetApproval(self._turn.session, view.active_turn_id))
                self._ask(nursery, pending.turn_id, pending.question, list(pending.actions))
        return view.latest_sequence

    def _ask(self, nursery: trio.Nursery, turn_id: str, number: int, actions: list[events.Action]) -> None:
        async def ask(question: trio.CancelScope) -> None:
            self._display.end_line()
            with question:
                decisions = await approvals.decide(actions)
            if question.cancelled_caught:
                tell("\nThe question is settled.")
                return
            with suppress(SynapseError):  # someone else was first, or the watch will report the loss
                await self._client.call(wire.turns.ResumeTurn(self._turn.session, turn_id, decisions, number))

        if not (has_keyboard() or (self._is_ours and turn_id == self._turn.turn_id)):
            tell("A turn in this session waits for an approval. Answer it with `synapse inbox`.")
            return
        self._question.cancel()
        self._question = trio.CancelScope()
        nursery.start_soon(ask, self._question)
