from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Effect, Result, Tool
from synapse.contract.errors import ToolError
from synapse.contract.events import PlanEntry, PlanUpdated
from synapse.contract.values import one_line
from synapse.workspace.paths import PathBoundary

MAX_DEPTH = 2
MAX_SUBAGENTS = 16  # for one run


class PlanTool(Tool):
    """Show the user your steps for a long task. Call it again as you finish each."""

    name = "plan"
    steps: Annotated[list[str], Meta(max_length=100)]
    done: Annotated[int, Meta(description="How many are finished")] = 0

    def subject(self, workspace: PathBoundary) -> str:
        return f"{self.done}/{len(self.steps)}"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        entries = [
            PlanEntry(
                one_line(step, 400), "completed" if n < self.done else "in_progress" if n == self.done else "pending"
            )
            for n, step in enumerate(self.steps)
        ]
        context.journal.emit(PlanUpdated(entries))
        return Result("The plan is shown.")


class Task(Tool):
    """Give a self-contained job to a sub-agent with a fresh context, and get its report. It sees only your
    prompt. Several in one reply run in parallel."""

    name = "task"
    category = "task"
    prompt: Annotated[str, Meta(min_length=1)]
    read_only: bool = False

    def subject(self, workspace: PathBoundary) -> str:
        return one_line(self.prompt, 200)

    async def effect(self, context: ToolContext) -> Effect:
        if len(list(context.lineage())) > MAX_DEPTH:
            raise ToolError(f"Sub-agents go only {MAX_DEPTH} deep. Do this yourself.")
        return "delegate"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        if context.journal.conversation.turn.subagents.index(item_id) >= MAX_SUBAGENTS:
            raise ToolError(f"A turn has at most {MAX_SUBAGENTS} sub-agents. Do this yourself.")
        plan = replace(
            context.spec, mode="read-only" if self.read_only else context.spec.mode, notices=(), setup=None, until=None
        )
        return Result(await context.subagents.run(context, item_id, self.prompt, plan))
