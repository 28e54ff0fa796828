"""A run's stages: its set-up, the agent, and its check, with the last two again until the check passes."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from synapse.agent.context import ToolContext
from synapse.agent.spending import out_of_time
from synapse.contract import events
from synapse.contract.errors import RunStopped, ToolError
from synapse.contract.values import now_us

T = TypeVar("T")

COMMAND_TIMEOUT_S = 3600


async def run_stages(context: ToolContext, agent: Callable[[], Awaitable[bool]]) -> bool:
    """True once all have passed, and False if the agent waits for an approval.

    Where the run stands is read from its log, so after a pause or a restart this is simply called again.
    """
    spec = context.spec
    turn = context.log.conversation.turn
    if not spec.setup and not spec.until:
        return await _in_stage(context, None, agent)  # with only one stage, the log does not name it

    if spec.setup and not turn.setup:
        await _command_stage(context, events.SetupStarted(spec.setup))
    if turn.setup == "failed":
        raise RunStopped("setup_failed", f"the set-up failed: {spec.setup}")

    while turn.failed_checks < spec.attempts:
        if turn.stage or turn.steering or not turn.answered:
            started = None if turn.stage else events.AgentStarted()  # its stage is still open after a pause
            if not await _in_stage(context, started, agent):
                return False
            context.log.emit(events.AgentFinished("succeeded"))
        if turn.passed or not spec.until:
            return True
        await _command_stage(context, events.CheckStarted(spec.until))
    raise RunStopped("check_failed", f"the check still failed after {spec.attempts} attempt(s): {spec.until}")


async def _in_stage(context: ToolContext, started: events.StageStarted | None, work: Callable[[], Awaitable[T]]) -> T:
    """Do the work in a cancel scope of its own, which lasts for the time that the run has left."""
    with trio.move_on_after(_seconds_left(context)):
        await trio.lowlevel.checkpoint_if_cancelled()
        if started:
            context.log.emit(started)
        return await work()
    raise out_of_time(context.spec.budget)


def _seconds_left(context: ToolContext) -> float:
    deadline_us = context.limits.deadline_us
    if deadline_us is None or context.parent:  # a sub-agent is ended by its parent's deadline
        return math.inf
    return max(deadline_us - now_us(), 0) / 1e6


async def _command_stage(context: ToolContext, started: events.StageStarted) -> None:
    async def run() -> str:
        assert started.command is not None
        confined = context.spec.mode != "full"
        if confined and not context.workspace.has_sandbox:
            raise ToolError("The sandbox is no longer available.")
        return await context.workspace.run_command(
            started.command, context.log, events.StageOutput, confined=confined, timeout_s=COMMAND_TIMEOUT_S
        )

    finished = events.FINISHES[started.stage]
    try:
        output = await _in_stage(context, started, run)
    except ToolError as error:
        context.log.emit(finished("failed", str(error)))
    else:
        context.log.emit(finished("succeeded", output))
