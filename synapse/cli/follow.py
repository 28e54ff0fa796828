"""Following one run to its end: showing its events, asking for its approvals, and cancelling it on Ctrl-C."""

import signal
from collections.abc import AsyncIterator
from contextlib import suppress

import trio

from synapse.cli import approvals
from synapse.cli.command import CANCELLED, FAILED
from synapse.cli.keyboard import has_keyboard
from synapse.cli.render.progress import JsonLines, Progress
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SynapseError, events, wire
from synapse.contract.values import one_line
from synapse.contract.wire.request import Request
from synapse.contract.wire.turns import Submitted
from synapse.tasks import open_background


async def submit_and_follow(client: Client, request: Request[Submitted], *, as_json: bool) -> int:
    """Start a run, follow it, and return the exit status.

    Ctrl-C is caught from before the run exists, so that an early one cancels the run and does not leave it behind.
    """
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        run = await client.call(request)
        async with open_background() as nursery:
            nursery.start_soon(_cancel_on_interrupt, client, run, interrupts, nursery)
            return await RunFollower(client, run, as_json=as_json, is_ours=True).follow()


async def _cancel_on_interrupt(
    client: Client, run: Submitted, interrupts: AsyncIterator[int], nursery: trio.Nursery
) -> None:
    """Cancel the run at the first Ctrl-C. At the second, leave without waiting for it to end."""

    async def cancel() -> None:
        with suppress(SynapseError):  # The run has just ended, or the watch will report the lost connection.
            await client.call(wire.turns.CancelTurn(run.session, run.turn_id))

    await anext(interrupts)
    nursery.start_soon(cancel)
    await anext(interrupts)
    raise KeyboardInterrupt


class RunFollower:
    """Shows one run until it ends.

    It also asks for the approvals of other runs in the session, since the followed run may be queued behind them.
    With nobody at a terminal, it declines only for a run that this command started (`is_ours`), and leaves any
    other question waiting.
    """

    def __init__(self, client: Client, run: Submitted, *, as_json: bool, is_ours: bool) -> None:
        self._client = client
        self._session = run.session
        self._run_id = run.turn_id
        self._cursor = run.cursor
        self._is_ours = is_ours
        self._display = JsonLines() if as_json else Progress()
        self._asking = trio.CancelScope()  # Cancelling it takes back the question at the terminal.

    async def follow(self) -> int:
        """Return the exit status that the run's ending calls for."""
        async with open_background() as nursery, self._client.watch(self._session, self._cursor) as watch:
            asked_through = await self._ask_what_waits(nursery)
            async for event in watch:
                payload = event.decode()
                if event.turn_id == self._run_id:
                    self._display.show(event, payload)
                    if isinstance(payload, events.Ending):
                        return _exit_status(payload)
                elif isinstance(payload, events.ToolStarted):
                    tell(f"(another turn) {one_line(payload.label, 160)}")

                if event.sequence <= asked_through:
                    continue
                if isinstance(payload, events.ApprovalRequired):
                    self._start_asking(nursery, event.turn_id, payload.question, payload.actions)
                elif isinstance(payload, events.ApprovalResolved | events.CancelRequested):
                    self._asking.cancel()
        raise SynapseError("the session was closed")

    async def _ask_what_waits(self, nursery: trio.Nursery) -> int:
        """Ask the question that waits now, if any. Return the sequence up to which questions are accounted for."""
        view = await self._client.call(wire.sessions.GetSession(self._session))
        if view.status == "waiting_approval" and view.active_turn_id:
            with suppress(ServiceError):  # It has been answered since.
                waiting = await self._client.call(wire.turns.GetApproval(self._session, view.active_turn_id))
                self._start_asking(nursery, waiting.turn_id, waiting.question, list(waiting.actions))
        return view.latest_sequence

    def _start_asking(self, nursery: trio.Nursery, run_id: str, question: int, actions: list[events.Action]) -> None:
        may_decline = self._is_ours and run_id == self._run_id
        if not has_keyboard() and not may_decline:
            tell("A turn in this session waits for an approval. Answer it with `synapse inbox`.")
            return
        self._asking.cancel()
        self._asking = trio.CancelScope()
        nursery.start_soon(self._ask, self._asking, run_id, question, actions)

    async def _ask(self, asking: trio.CancelScope, run_id: str, question: int, actions: list[events.Action]) -> None:
        self._display.end_line()
        with asking:
            decisions = await approvals.decide(actions)
        if asking.cancelled_caught:
            tell("\nThe question is settled.")
            return
        with suppress(SynapseError):  # Someone else answered first, or the watch will report the lost connection.
            await self._client.call(wire.turns.ResumeTurn(self._session, run_id, decisions, question))


def _exit_status(ending: events.Ending) -> int:
    if isinstance(ending, events.TurnCompleted):
        return 0
    if isinstance(ending, events.TurnCancelled):
        return CANCELLED
    return FAILED
