"""The workspace as a run sees it: the port, with the run's name filled in and its progress turned into events."""

from collections.abc import Callable
from functools import partial

from synapse.agent.log import TurnLog
from synapse.contract import events
from synapse.contract import workspace_port as port
from synapse.contract.errors import ToolError

AsEvent = Callable[[str], events.Fragment]  # wraps a piece of a command's live output


class RunWorkspace:
    """One run's way to its files and commands. Its sub-agents share it. Each method can raise ToolError."""

    def __init__(self, workspaces: port.WorkspacePort, scope: port.RunScope, log: TurnLog) -> None:
        self._port = workspaces
        self._scope = scope
        self._log = log
        self.has_sandbox = False  # known once it has begun

    async def begin(self) -> None:
        begun = await self._port.call(port.BeginRun(self._scope), self._show_remark)
        self.has_sandbox = begun.has_sandbox

    async def pause(self) -> None:
        await self._port.call(port.PauseRun(self._scope), self._show_remark)

    async def finish(self, *, stop_jobs: bool) -> None:
        """Find and report what the run has changed. A failure of that is told, and does not fail the run."""
        request = port.FinishRun(self._scope, self._log.conversation.turn.changed_things, stop_jobs)
        try:
            if changes := await self._port.call(request, self._show_remark):
                self._log.emit(changes)
        except ToolError as error:
            self._log.emit(events.Notice(str(error)))

    async def surroundings(self) -> port.Surroundings:
        return await self._port.call(port.DescribeSurroundings(self._scope))

    async def assess(self, path: str, use: port.PathUse) -> port.PathFacts:
        return await self._port.call(port.AssessPath(self._scope, path, use))

    async def read(self, path: str, offset: int, limit: int) -> port.FileOutcome:
        return await self._port.call(port.ReadLines(self._scope, path, offset, limit))

    async def change(
        self, path: str, change: port.NewContent | port.Replacement, known_digest: str | None, *, preview: bool
    ) -> port.FileOutcome:
        return await self._port.call(port.ChangeFile(self._scope, path, change, known_digest, preview))

    async def find_text(self, path: str, pattern: str, glob: str) -> str:
        return await self._port.call(port.FindText(self._scope, path, pattern, glob))

    async def find_files(self, path: str, pattern: str) -> str:
        return await self._port.call(port.FindFiles(self._scope, path, pattern))

    async def run_command(
        self,
        command: str,
        log: TurnLog,
        as_event: AsEvent,
        *,
        confined: bool,
        timeout_s: float | None,
        wait_s: float | None = None,
    ) -> str:
        """Run a command whose start was just emitted to `log`, and show its output there as it comes."""
        prepare = port.PrepareCommand(self._scope, command, confined, timeout_s)
        job_id = await self._port.call(prepare, self._show_remark)
        # Its start must be on disk first, or a crash could hide that it ran. Its sandbox is built meanwhile.
        await log.flush()
        return await self._port.call(port.RunCommand(self._scope, job_id, wait_s), partial(_show_output, log, as_event))

    async def follow_job(
        self, job_id: int, log: TurnLog, as_event: AsEvent, *, stop: bool, wait_s: float, offset: int | None
    ) -> str:
        request = port.FollowJob(self._scope, job_id, stop, wait_s, offset)
        return await self._port.call(request, partial(_show_output, log, as_event))

    async def _show_remark(self, progress: port.Progress) -> None:
        self._log.emit(events.Notice(progress.text))


async def _show_output(log: TurnLog, as_event: AsEvent, progress: port.Progress) -> None:
    if isinstance(progress, port.Printed):
        log.emit(as_event(progress.text))
    else:
        log.emit(events.Notice(progress.text))
    await log.flush()  # so that a flood of output waits for the disk, and does not pile up in memory
