"""The tools that run a command, and follow one that goes on as a job."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Assessment, Invocation, Result, Tool
from synapse.contract.events import ToolOutput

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

    async def assess(self, context: ToolContext) -> Assessment:
        if context.workspace.has_sandbox and not self.outside_reason:
            return Assessment(self.command, "command")
        return Assessment(self.command, "command-outside")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        default_timeout_s = None if self.background else DEFAULT_TIMEOUT_S
        output = await context.workspace.run_command(
            self.command,
            context.log,
            partial(ToolOutput, item_id=invocation.item_id),
            confined=invocation.effect == "command",
            timeout_s=self.timeout_s or default_timeout_s,
            wait_s=BACKGROUND_START_S if self.background else None,
        )
        return Result(output)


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

    async def assess(self, context: ToolContext) -> Assessment:
        if self.stop:
            return Assessment(f"{self.id} stop", "stop-job")
        return Assessment(str(self.id), "read")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        output = await context.workspace.follow_job(
            self.id,
            context.log,
            partial(ToolOutput, item_id=invocation.item_id),
            stop=self.stop,
            wait_s=self.wait_s,
            offset=self.offset if self.offset >= 0 else None,
        )
        return Result(output)
