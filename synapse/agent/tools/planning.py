"""The tools by which the model organises its work: a list of steps, and sub-agents."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from synapse.agent.context import ParentCall, ToolContext
from synapse.agent.tools.tool import Assessment, Invocation, Result, Tool
from synapse.contract.errors import ToolError
from synapse.contract.events import PlanEntry, PlanUpdated
from synapse.contract.values import one_line

MAX_STEP_CHARS = 400
MAX_SUBJECT_CHARS = 200
MAX_DEPTH = 2
MAX_SUBAGENTS = 16  # for one run


class PlanTool(Tool):
    """Show the user your steps for a long task. Call it again as you finish each."""

    name = "plan"
    steps: Annotated[list[str], Meta(max_length=100)]
    done: Annotated[int, Meta(description="How many are finished")] = 0

    def subject(self) -> str:
        return f"{self.done}/{len(self.steps)}"

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        context.log.emit(PlanUpdated([self._entry(index) for index in range(len(self.steps))]))
        return Result("The plan is shown.")

    def _entry(self, index: int) -> PlanEntry:
        text = one_line(self.steps[index], MAX_STEP_CHARS)
        if index < self.done:
            return PlanEntry(text, "completed")
        if index == self.done:
            return PlanEntry(text, "in_progress")
        return PlanEntry(text, "pending")


class Task(Tool):
    """Give a self-contained job to a sub-agent with a fresh context, and get its report. It sees only your
    prompt. Several in one reply run in parallel."""

    name = "task"
    category = "task"
    prompt: Annotated[str, Meta(min_length=1)]
    read_only: bool = False

    def subject(self) -> str:
        return one_line(self.prompt, MAX_SUBJECT_CHARS)

    async def assess(self, context: ToolContext) -> Assessment:
        if len(list(context.lineage())) > MAX_DEPTH:
            raise ToolError(f"Sub-agents go only {MAX_DEPTH} deep. Do this yourself.")
        return Assessment(self.subject(), "delegate")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        earlier_subagents = context.log.conversation.turn.subagents.index(invocation.item_id)
        if earlier_subagents >= MAX_SUBAGENTS:
            raise ToolError(f"A turn has at most {MAX_SUBAGENTS} sub-agents. Do this yourself.")
        mode = "read-only" if self.read_only else context.spec.mode
        spec = replace(context.spec, mode=mode, notices=(), setup=None, until=None)
        return Result(await context.subagents.run(ParentCall(context, invocation.item_id), self.prompt, spec))
