"""Telling of a job: its output while it runs, and how it stands afterwards."""

import codecs

import trio

from synapse.contract.errors import ToolError
from synapse.contract.workspace_port import OnProgress, Printed
from synapse.workspace.commands.jobs import Job

LIVE_PERIOD_S = 0.05
SLOWDOWN_BYTES = 1_000_000  # the period grows by a second for this much output, which bounds what a flood sends


async def follow(job: Job, on_progress: OnProgress, seconds: float) -> None:
    """Pass on what the job prints, until its shell returns or the time is up. A quick command passes on nothing."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    position = job.output.taken
    sent = 0
    with trio.move_on_after(seconds):
        while not job.returned.is_set():
            with trio.move_on_after(LIVE_PERIOD_S + sent / SLOWDOWN_BYTES):
                await job.returned.wait()
                return
            unsent = job.output.size - position
            if not unsent:
                continue
            part = job.output.latest[-unsent:]
            position = job.output.size
            sent += len(part)
            text = decoder.decode(part)
            if len(part) < unsent:
                text = f"\n[…]\n{text}"
            await on_progress(Printed(text))


def report(job: Job) -> str:
    """The job's new output and its state, for the model. Raises them as a ToolError if it has failed."""
    output = job.output.take().rstrip("\n")

    def with_note(note: str) -> str:
        return f"{output}\n[{note}]".lstrip("\n")

    if job.error:
        raise ToolError(with_note(str(job.error)))
    if job.timed_out:
        raise ToolError(with_note("Killed at its timeout. Raise timeout_s, do less, or use background."))
    if job.exit_code is None:
        return with_note("Stopped" if job.ended.is_set() else f"Running as job {job.id}")

    status = f"Exit code {job.exit_code}"
    if job.lingers:
        status += f". What it left running is job {job.id}"
    if job.exit_code != 0:
        raise ToolError(with_note(status))
    if output and not job.lingers:
        return output
    return with_note(status)
