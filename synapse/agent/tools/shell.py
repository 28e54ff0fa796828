import math
from functools import partial
from typing import Annotated

from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.running import report, run_command, show_live
from synapse.agent.tools.tool import Effect, Result, Tool
from synapse.contract.events import ToolOutput
from synapse.workspace.commands.output import read_page
from synapse.workspace.paths import PathBoundary

DEFAULT_TIMEOUT_S = 120
BACKGROUND_START_S = 0.3  # long enough to see most mistakes fail


class Shell(Tool):
    """Run a bash command in the workspace's root. Each call is a new shell, with no terminal or input. With
    background it returns at once as a job, which later commands can reach on localhost."""

    name = "shell"
    category = "run"
    flushes_itself = True
    command: str
    timeout_s: Annotated[float, Meta(ge=0, le=86400, description="Default 120; none in the background")] = 0
    background: bool = False
    outside_reason: Annotated[str, Meta(description="Ask the user to run it outside the sandbox, and say why")] = ""

    def subject(self, workspace: PathBoundary) -> str:
        return self.command

    async def effect(self, context: ToolContext) -> Effect:
        return "command" if context.bench.has_sandbox and not self.outside_reason else "command-outside"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        job = await run_command(
            context,
            self.command,
            partial(ToolOutput, item_id=item_id),
            confined=await self.effect(context) == "command",
            timeout_s=self.timeout_s or (None if self.background else DEFAULT_TIMEOUT_S),
            wait_s=BACKGROUND_START_S if self.background else math.inf,
        )
        return Result(report(job))


class JobTool(Tool):
    """Get a background job's new output and status, or stop it. With offset, read any command's output from
    that byte."""

    name = "job"
    id: int
    wait_s: Annotated[
        float, Meta(ge=0, le=86400, description="Sleep until it exits, at most this long. Never poll")
    ] = 0
    stop: bool = False
    offset: int = -1

    def subject(self, workspace: PathBoundary) -> str:
        return f"{self.id}{' stop' * self.stop}"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        if job := context.bench.commands.find(self.id):
            if self.stop:
                await job.stop()
            await show_live(job, context, partial(ToolOutput, item_id=item_id), self.wait_s)
            if self.offset < 0:
                return Result(report(job))
            job.output.save()
        return Result(read_page(context.bench.commands.output_file(self.id), max(self.offset, 0)))
