"""The workspace's side of one run: its file tools and commands, and the order of sandbox and undo around them."""

import math
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import ToolError
from synapse.contract.events import TurnChanges
from synapse.contract.workspace_port import OnProgress, Remark, RunScope
from synapse.tasks import open_background
from synapse.workspace.changes.listing import MAX_FILES, Listing
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.commands.jobs import Commands, Confinement, stop_jobs
from synapse.workspace.commands.output import read_page
from synapse.workspace.commands.reports import follow, report
from synapse.workspace.files.calls import change_file, read_file
from synapse.workspace.files.instructions import folder_instructions
from synapse.workspace.files.search import find_files, find_text
from synapse.workspace.files.skills import find_skills
from synapse.workspace.paths import PathBoundary
from synapse.workspace.sandbox.guard import Guard
from synapse.workspace.sandbox.inspection import Inspections

EXPLAIN_WAIT_AFTER_S = 2
SAVING = "Saving the workspace's files for undo. Later runs save only what changed."
UNRECORDED = f"Undo will not cover commands here: the workspace cannot be listed, or has over {MAX_FILES:,} files."


class ActiveRun:
    """What the workspace keeps of a run, which its sub-agents share, until it pauses or ends."""

    def __init__(
        self,
        scope: RunScope,
        boundary: PathBoundary,
        guard: Guard,
        recorder: Recorder,
        commands: Commands,
        inspections: Inspections,
        *,
        has_sandbox: bool,
    ) -> None:
        self.id = scope.run_id
        self._scope = scope
        self._skills = find_skills(boundary)
        # The model may read the user's skills, though they lie outside the workspace.
        skill_folders = tuple(Path(skill.path).parent for skill in self._skills.skills if skill.source == "user")
        self._boundary = replace(boundary, readable=skill_folders)
        self._guard = guard
        self._recorder = recorder
        self._commands = commands
        self._inspections = inspections
        self._inspector = inspections.inspector(scope, guard)
        self._has_sandbox = has_sandbox
        self._preparing = trio.Lock()  # sub-agents prepare their commands one at a time
        self._is_watching = False  # undo has seen the files as they were before the first command

    async def perform(self, request: port.RunRequest[Any], on_progress: OnProgress) -> object:
        match request:
            case port.AssessPath():
                return await self._assess(request)
            case port.ReadLines():
                return await trio.to_thread.run_sync(read_file, self._boundary, request)
            case port.ChangeFile():
                return await trio.to_thread.run_sync(change_file, self._boundary, self._recorder, request)
            case port.FindText():
                folder = self._boundary.resolve(request.path)
                return await find_text(self._boundary, folder, request.pattern, request.glob)
            case port.FindFiles():
                return await find_files(self._boundary, self._boundary.resolve(request.path), request.pattern)
            case port.PrepareCommand():
                return await self._prepare_command(request, on_progress)
            case port.RunCommand():
                return await self._run_command(request, on_progress)
            case port.FollowJob():
                return await self._follow_job(request, on_progress)
            case port.BeginRun():
                await self._announce_earlier_findings(on_progress)
                return port.RunBegun(self._has_sandbox)
            case port.DescribeSurroundings():
                return self._surroundings()
            case port.PauseRun():
                await self._inspect(on_progress)
                return None
            case port.FinishRun():
                return await self._finish(request, on_progress)
        raise NotImplementedError(type(request))

    def leave(self, nursery: trio.Nursery) -> None:
        """The run asks nothing more. If it leaves sandboxed jobs running, their work is inspected when they end."""
        for job in self._commands.running:
            if not job.may_run.is_set():  # the run was cancelled between preparing it and letting it run
                job.scope.cancel()
        if self._inspector.is_due:
            nursery.start_soon(self._inspector.inspect_after_commands)

    def _surroundings(self) -> port.Surroundings:
        boundary = self._boundary
        skills = [msgspec.structs.replace(each, path=boundary.name(Path(each.path))) for each in self._skills.skills]
        instructions = folder_instructions(boundary, boundary.root)
        return port.Surroundings(sys.platform, instructions, skills, self._skills.problems)

    async def _assess(self, request: port.AssessPath) -> port.PathFacts:
        real = self._boundary.resolve(request.path, to_read=request.use == "read")
        name = self._boundary.name(real)
        if request.use != "change" or self._scope.mode == "full":
            return port.PathFacts(name)
        return port.PathFacts(name, await self._guard.is_control_file(real))

    # Commands

    async def _prepare_command(self, request: port.PrepareCommand, on_progress: OnProgress) -> int:
        async with self._preparing:
            if request.confined:
                confinement = await self._prepare_sandbox(on_progress)
            else:
                confinement = None
                await self._inspect(on_progress)  # a command outside would run what those inside have planted
                if not self._is_watching:
                    await self._watch_files(on_progress)
            job = await self._commands.prepare(request.command, self._scope, request.timeout_s, confinement)
            if confinement:
                self._inspector.add_command(job.ended)
            return job.id

    async def _prepare_sandbox(self, on_progress: OnProgress) -> Confinement:
        if not self._inspector.is_due:
            self._inspector.start_from(await self._watch_files(on_progress))
        return Confinement(self._boundary, self._guard, await self._inspector.rules_for_a_command())

    async def _watch_files(self, on_progress: OnProgress) -> Listing | None:
        """List the files and, before the run's first command, have undo save them."""

        async def explain_wait() -> None:
            await trio.sleep(EXPLAIN_WAIT_AFTER_S)
            await on_progress(Remark(SAVING))

        async with open_background() as nursery:
            nursery.start_soon(explain_wait)
            listing = await self._recorder.begin_watching()
        if listing is None and not self._is_watching:
            await on_progress(Remark(UNRECORDED))
        self._is_watching = True
        return listing

    async def _run_command(self, request: port.RunCommand, on_progress: OnProgress) -> str:
        job = self._commands.find(request.job_id)
        if job is None:
            raise ToolError("The command was not run, because it was stopped first.")
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._recorder.window())
                job.may_run.set()
                await follow(job, on_progress, math.inf if request.wait_s is None else request.wait_s)
            except BaseException:
                await stop_jobs([job])  # within the window, since what it writes as it dies is the run's doing too
                raise
        return report(job)

    async def _follow_job(self, request: port.FollowJob, on_progress: OnProgress) -> str:
        if job := self._commands.find(request.job_id):
            if request.stop:
                await stop_jobs([job])
            await follow(job, on_progress, request.wait_s)
            if request.offset is None:
                return report(job)
            job.output.save()
        return read_page(self._commands.output_file(request.job_id), request.offset or 0)

    # The run's end

    async def _finish(self, request: port.FinishRun, on_progress: OnProgress) -> TurnChanges | None:
        if not request.changed_things:
            return None
        if request.stop_jobs:
            await stop_jobs(job for job in self._commands.running if job.run_id == self.id)
        await self._announce_earlier_findings(on_progress)
        had_running_commands = self._inspector.has_running_commands
        listing = await self._recorder.end_watching()
        # A job may have made a repository and ended while undo listed the files. Then that listing is too old.
        await self._inspect(on_progress, None if had_running_commands else listing)
        changes = await self._recorder.changes()
        if not changes:
            return None
        return await self._recorder.summary(changes)

    async def _inspect(self, on_progress: OnProgress, listing: Listing | None = None) -> None:
        if finding := await self._inspector.inspect(listing):
            await on_progress(Remark(finding))

    async def _announce_earlier_findings(self, on_progress: OnProgress) -> None:
        if findings := self._inspections.take_findings(self._scope.session_id):
            await on_progress(Remark(findings))
