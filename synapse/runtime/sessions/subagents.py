"""Sub-agents. Each is a run in a session of its own, which works only while its parent's call does.

When a sub-agent must ask, it pauses, and its parent asks the user in its place. The parent's call stays open. When
the parent goes on, the call is made again, finds the sub-agent's session, and hands the answers down.
"""

from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from synapse.agent.context import AwaitsApproval, ParentCall, ToolContext
from synapse.agent.sizes import without_middle
from synapse.contract import events
from synapse.contract.errors import ToolError
from synapse.contract.runs import RunSpec
from synapse.runtime.sessions.limiter import TurnLimiter
from synapse.runtime.sessions.session import SessionRuntime

MAX_REPORT_CHARS = 50_000


class SubAgentRunner:
    """The agent's `SubAgents`, for one project."""

    def __init__(self, load_session: Callable[[str], Awaitable[SessionRuntime]], turns: TurnLimiter) -> None:
        self._load_session = load_session
        self._turns = turns

    async def run(self, parent: ParentCall, prompt: str, spec: RunSpec) -> str:
        users_session = await self._load_session(parent.context.top.thread_id)
        child = await self._load_session(parent.subagent_thread)
        with child.pinned(), child.working_for(parent, users_session.row.id):
            await child.load_conversation()
            try:
                await _start_or_continue(child, parent, prompt, spec)
                await child.wait_for_driver()
            finally:
                await self._stop_if_working(child)
        if child.active:
            raise AwaitsApproval(_questions(child, parent))
        return _report(child)

    async def end_all(self, parent: ToolContext) -> None:
        turn = parent.log.conversation.turn
        for item_id in turn.subagents:
            if item_id in turn.calls:  # so it has not reported
                child = await self._load_session(ParentCall(parent, item_id).subagent_thread)
                await child.cancel_all("parent")

    async def _stop_if_working(self, child: SessionRuntime) -> None:
        """The parent's call was cancelled. If that is because the daemon is stopping, it stops the child as well."""
        if child.working and child.active and self._turns.accepting:
            with trio.CancelScope(shield=True):
                child.cancel(child.active.id, "parent")
                await child.wait_for_driver()


async def _start_or_continue(child: SessionRuntime, parent: ParentCall, prompt: str, spec: RunSpec) -> None:
    async def given_spec() -> RunSpec:
        return spec

    if not child.row.turns:
        await child.submit(events.TurnQueued(prompt), given_spec, "agent")
        return
    answers = parent.context.log.conversation.turn.calls[parent.item_id].answers
    asked = [action for action, _ in answers]
    # After a restart, the child may have had these answers already, and be running or asking something else.
    if answers and child.active and asked == _questions(child, parent):
        child.decide(child.active.id, [decision for _, decision in answers])
    child.advance()


def _questions(child: SessionRuntime, parent: ParentCall) -> list[events.Action]:
    """What the child asks, as actions of the parent's call."""
    return [
        replace(each, item_id=parent.item_id, subagent=each.subagent or f"{child.row.thread_id}/{each.item_id}")
        for each in child.conversation.turn.asking
    ]


def _report(child: SessionRuntime) -> str:
    report = without_middle(child.conversation.turn.answer, MAX_REPORT_CHARS)
    if child.row.last_status != "succeeded":
        raise ToolError(f"{report}\n[The sub-agent {child.row.last_status}: {child.row.last_error or ''}]".lstrip())
    return report or "[The sub-agent gave no report.]"
