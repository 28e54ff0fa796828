"""Running a command for a run, whether the model or the plan asks for it, and showing its output live."""

import codecs
import math
from collections.abc import Callable
from contextlib import AsyncExitStack

import trio

from synapse.agent.context import ToolContext
from synapse.contract.errors import ToolError
from synapse.contract.events import Fragment
from synapse.workspace.commands.jobs import Job

LIVE_PERIOD_S = 0.05  # it grows by a second for each MB sent, which bounds what a flood adds to the log

AsEvent = Callable[[str], Fragment]


async def run_command(
    context: ToolContext,
    command: str,
    as_event: AsEvent,
    *,
    confined: bool,
    timeout_s: float | None,
    wait_s: float = math.inf,
) -> Job:
    bench = context.bench
    confinement = await bench.prepare_command(confined=confined)
    job = await bench.commands.start(command, bench.run_id, context.spec, timeout_s, confinement)
    async with AsyncExitStack() as stack:
        try:
            await context.journal.flush()  # else a crash could hide that it ran; its sandbox is set up meanwhile
            await stack.enter_async_context(bench.recorder.window())
            job.may_run.set()
            await show_live(job, context, as_event, wait_s)
        except BaseException:
            await job.stop()
            raise
    return job


async def show_live(job: Job, context: ToolContext, as_event: AsEvent, seconds: float) -> None:
    """Until the shell returns. A command that is quick costs no event of this kind."""
    decoder, shown, sent = codecs.getincrementaldecoder("utf-8")("replace"), job.output.taken, 0
    with trio.move_on_after(seconds):
        while not job.returned.is_set():
            with trio.move_on_after(LIVE_PERIOD_S + sent / 1e6):
                await job.returned.wait()
                return
            if new := job.output.size - shown:
                part, shown = job.output.latest[-new:], job.output.size
                sent += len(part)
                context.journal.emit(as_event("\n[…]\n" * (new > len(part)) + decoder.decode(part)))
                await context.journal.flush()


def report(job: Job) -> str:
    """Raises ToolError if it failed."""
    output = job.output.take().rstrip("\n")

    def with_note(note: str) -> str:
        return f"{output}\n[{note}]".lstrip("\n")

    if job.error:
        raise ToolError(with_note(str(job.error)))
    if job.timed_out:
        raise ToolError(with_note("Killed at its timeout. Raise timeout_s, do less, or use background."))
    if job.exit_code is None:
        return with_note("Stopped" if job.ended.is_set() else f"Running as job {job.id}")
    left = f". What it left running is job {job.id}" * job.lingers
    if job.exit_code:
        raise ToolError(with_note(f"Exit code {job.exit_code}{left}"))
    return output if output and not left else with_note(f"Exit code 0{left}")
