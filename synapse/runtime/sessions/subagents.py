"""Sub-agents. Each is a Run in a session of its own, which works only while its parent's call does."""

from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from synapse.agent.context import AwaitsApproval, ToolContext, subagent_thread
from synapse.agent.sizes import without_middle
from synapse.contract.errors import ToolError
from synapse.contract.events import Action
from synapse.contract.runs import RunSpec
from synapse.runtime.sessions.limiter import Turns
from synapse.runtime.sessions.session import SessionRuntime

MAX_REPORT_CHARS = 50_000


class SubAgentRunner:
    def __init__(self, load: Callable[[str], Awaitable[SessionRuntime]], turns: Turns) -> None:
        self._load, self._turns = load, turns

    async def run(self, parent: ToolContext, item_id: str, prompt: str, plan: RunSpec) -> str:
        above = (await self._load(parent.thread_id)).row
        child = await self._load(subagent_thread(parent.run_id, item_id))
        await child.load_conversation()
        child.parent, child.row.root_id = (parent, item_id), above.root_id or above.id
        try:
            answers = parent.journal.conversation.turn.calls[item_id].answers
            if not child.row.turns:
                await child.submit(prompt, plan, actor="agent")
            elif answers and child.active and [asked for asked, _ in answers] == _questions(child, item_id):
                child.decide(child.active.id, [decision for _, decision in answers])
            child.advance()
            await child.at_rest()
        finally:
            if child.working and child.active and self._turns.accepting:  # else the daemon is stopping both
                with trio.CancelScope(shield=True):
                    child.cancel(child.active.id, "parent")
                    await child.at_rest()
            child.parent = None
        if child.active:
            raise AwaitsApproval(_questions(child, item_id))
        report = without_middle(child.conversation.turn.answer, MAX_REPORT_CHARS)
        if child.row.last_status != "succeeded":
            raise ToolError(f"{report}\n[The sub-agent {child.row.last_status}: {child.row.last_error or ''}]".lstrip())
        return report or "[The sub-agent gave no report.]"

    async def end_all(self, parent: ToolContext) -> None:
        """Those that are paused as their parent ends."""
        turn = parent.journal.conversation.turn
        for item_id in filter(turn.calls.__contains__, turn.subagents):
            await (await self._load(subagent_thread(parent.run_id, item_id))).cancel_all("parent")


def _questions(child: SessionRuntime, item_id: str) -> list[Action]:
    return [
        replace(each, item_id=item_id, subagent=each.subagent or f"{child.row.thread_id}/{each.item_id}")
        for each in child.conversation.turn.asking
    ]
