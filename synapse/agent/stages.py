"""A run's stages: its set-up, the agent, and its check, with the last two again until the check passes."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from synapse.agent.context import ToolContext
from synapse.agent.running import report, run_command
from synapse.contract import events
from synapse.contract.errors import RunStopped, ToolError
from synapse.contract.values import now_us
from synapse.workspace.commands.jobs import Job

T = TypeVar("T")

COMMAND_TIMEOUT_S = 3600


async def run_stages(context: ToolContext, agent: Callable[[], Awaitable[bool]]) -> bool:
    """False if the agent waits for an approval. Where it stands is read from the log, so it can be called again."""
    plan, journal, turn = context.spec, context.journal, context.journal.conversation.turn
    if not (plan.setup or plan.until):
        return await _in_stage(context, None, agent)
    if plan.setup and not turn.setup:
        await _command_stage(context, events.SetupStarted(plan.setup))
    if turn.setup == "failed":
        raise RunStopped("setup_failed", f"the set-up failed: {plan.setup}")
    while turn.failed_checks < plan.attempts:
        if turn.stage or turn.steering or not turn.answered:
            if not await _in_stage(context, None if turn.stage else events.AgentStarted(), agent):
                return False
            journal.emit(events.AgentFinished("succeeded"))
        if turn.passed or not plan.until:
            return True
        await _command_stage(context, events.CheckStarted(plan.until))
    raise RunStopped("check_failed", f"the check still failed after {plan.attempts} attempt(s): {plan.until}")


async def _in_stage(context: ToolContext, started: events.StageStarted | None, work: Callable[[], Awaitable[T]]) -> T:
    """Each stage has its own cancel scope, for the time that the run has left. A sub-agent ends with its parent."""
    deadline_us = None if context.parent else context.bench.deadline_us
    with trio.move_on_after(max((deadline_us or math.inf) - now_us(), 0) / 1e6):
        await trio.lowlevel.checkpoint_if_cancelled()
        if started:
            context.journal.emit(started)
        return await work()
    raise RunStopped("timeout", f"the run reached its limit of {context.spec.budget.timeout_s or 0:g} s")


async def _command_stage(context: ToolContext, started: events.StageStarted) -> None:
    async def run() -> Job:
        assert started.command is not None
        if (confined := context.spec.mode != "full") and not context.bench.has_sandbox:
            raise ToolError("The sandbox is no longer available.")
        return await run_command(
            context, started.command, events.StageOutput, confined=confined, timeout_s=COMMAND_TIMEOUT_S
        )

    finished = events.FINISHES[started.stage]
    try:
        context.journal.emit(finished("succeeded", report(await _in_stage(context, started, run))))
    except ToolError as error:
        context.journal.emit(finished("failed", str(error)))
