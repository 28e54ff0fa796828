"""A run's stages: its set-up, the agent, and its check, with the last two again until the check passes."""

from collections.abc import Awaitable, Callable

from synapse.agent.context import ToolContext
from synapse.agent.running import report, run_command
from synapse.contract import events
from synapse.contract.errors import RunStopped, ToolError

COMMAND_TIMEOUT_S = 3600


async def run_stages(context: ToolContext, agent: Callable[[], Awaitable[bool]]) -> bool:
    """False if the agent waits for an approval. Where it stands is read from the log, so it can be called again."""
    plan, journal, turn = context.plan, context.journal, context.journal.conversation.turn
    if not (plan.setup or plan.until):
        return await agent()
    if plan.setup and not turn.setup:
        await _run_command(context, events.SetupStarted(plan.setup))
    if turn.setup == "failed":
        raise RunStopped("setup_failed", f"the set-up failed: {plan.setup}")
    while turn.failed_checks < plan.attempts:
        if turn.stage or turn.steering or not turn.answered:
            if not turn.stage:
                journal.emit(events.AgentStarted())
            if not await agent():
                return False
            journal.emit(events.AgentFinished("succeeded"))
        if turn.passed or not plan.until:
            return True
        await _run_command(context, events.CheckStarted(plan.until))
    raise RunStopped("check_failed", f"the check still failed after {plan.attempts} attempt(s): {plan.until}")


async def _run_command(context: ToolContext, started: events.StageStarted) -> None:
    assert started.command is not None
    finished, confined = events.FINISHES[started.stage], context.plan.mode != "full"
    context.journal.emit(started)
    try:
        if confined and not context.bench.has_sandbox:
            raise ToolError("The sandbox is no longer available.")
        job = await run_command(
            context, started.command, events.StageOutput, confined=confined, timeout_s=COMMAND_TIMEOUT_S
        )
        context.journal.emit(finished("succeeded", report(job)))
    except ToolError as error:
        context.journal.emit(finished("failed", str(error)))
