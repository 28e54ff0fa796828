"""The workspace port for folders on this machine. It owns all that their runs and sessions share."""

import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import GitError, ServiceError, ToolError
from synapse.contract.workspace_port import OnProgress, R, RunScope, ignore_progress
from synapse.tasks import open_background
from synapse.workspace import folders
from synapse.workspace.changes.keeping import UndoStorage
from synapse.workspace.changes.listing import Lister
from synapse.workspace.changes.snapshots import Record
from synapse.workspace.commands.jobs import Commands, remove_folder, stop_jobs
from synapse.workspace.commands.supervisor import Supervisor
from synapse.workspace.files.skills import find_skills
from synapse.workspace.paths import PathBoundary, credential_paths, printable, real_path
from synapse.workspace.runs import ActiveRun
from synapse.workspace.sandbox.bubblewrap import Sandbox
from synapse.workspace.sandbox.guard import Baseline, Guard
from synapse.workspace.sandbox.inspection import Inspections

KEEP_SCRATCH_S = 7 * 24 * 3600
KEEP_CACHES_S = 30 * 24 * 3600
INSPECT_AT_STOP_S = 1  # whatever this leaves undone is done at the next start


@dataclass
class _SessionState:
    """What is kept for a session from its first run until it is released or ended."""

    project_id: str
    commands: Commands
    run: ActiveRun | None = None


class LocalWorkspaces:
    """Carries out the port's requests directly, with no encoding."""

    def __init__(
        self, nursery: trio.Nursery, state: Path, hidden: Sequence[Path], sandbox: Sandbox, supervisor: Supervisor
    ) -> None:
        self._nursery = nursery
        self._state = real_path(state)
        self._hidden = tuple(sorted(map(real_path, (state, *hidden, *credential_paths()))))
        self._sandbox = sandbox
        self._supervisor = supervisor
        self._lister = Lister(self._state / "blank.git")
        self._undo = UndoStorage(nursery, self._state, self._lister)
        self._inspections = Inspections(self._state / "inspections", self._state / "scratch", self._lister)
        self._guards: WeakValueDictionary[PathBoundary, Guard] = WeakValueDictionary()
        self._sessions: dict[int, _SessionState] = {}

    async def call(self, request: port.WorkspaceRequest[R], on_progress: OnProgress = ignore_progress) -> R:
        """Carry out a request. Its failure leaves as the kind of error that the port promises, in valid UTF-8."""
        if isinstance(request, port.RunRequest):
            try:
                return cast(R, await self._perform_for_run(request, on_progress))
            except (ToolError, GitError, OSError) as error:
                raise ToolError(printable(str(error))) from None
        try:
            return cast(R, await self._perform(request))
        except (ToolError, OSError) as error:
            raise ServiceError("workspace_unavailable", printable(str(error))) from None

    async def sweep(self) -> None:
        """Remove the scratch folders and caches that have long been unused, unless their session is still here."""
        sessions = {str(session_id) for session_id in self._sessions}
        projects = {session.project_id for session in self._sessions.values()}
        await trio.to_thread.run_sync(_remove_unused, self._state / "scratch", KEEP_SCRATCH_S, sessions)
        await trio.to_thread.run_sync(_remove_unused, self._state / "caches", KEEP_CACHES_S, projects)

    async def recover(self) -> None:
        """Finish what an earlier daemon left: writes that were cut short, and inspections that were due."""
        self._undo.recover()
        await self._inspections.catch_up(self._guard)

    async def aclose(self) -> None:
        """Every command must have ended."""
        await self._supervisor.aclose()
        for session in self._sessions.values():
            session.commands.close_network()
        self._undo.close()
        with trio.move_on_after(INSPECT_AT_STOP_S):
            await self._inspections.catch_up(self._guard)

    async def _perform(self, request: port.WorkspaceRequest[Any]) -> object:
        # Many daemons never need the last two kinds, so their code is loaded on first use.
        if isinstance(request, port.FolderRequest):
            return await self._answer(request)
        if isinstance(request, port.UpkeepRequest):
            return await self._keep_up(request)
        if isinstance(request, port.BrowseRequest):
            from synapse.workspace.browsing import Browser

            return await Browser(self._boundary(request.root), self._lister).perform(request)
        if isinstance(request, port.ReviewRequest):
            from synapse.workspace.changes.reviewing import Reviewer

            reviewer = Reviewer(self._undo, request.project_id, self._boundary, self._state / "worktrees")
            return await reviewer.perform(request)
        raise NotImplementedError(type(request))

    async def _answer(self, request: port.FolderRequest[Any]) -> object:
        """A question about one folder takes less time than the trip to a thread."""
        match request:
            case port.DescribeFolder(root):
                return self._describe(root)
            case port.FolderExists(path):
                return os.path.isdir(path)
            case port.ResolveFolder(path):
                return folders.resolve_folder(path)
            case port.ResolveWritable(root, names):
                return folders.resolve_writable(Path(root), names)
            case port.IdentifyFolders([root]):
                return [folders.identify_folder(root)]
            case port.IdentifyFolders(roots):
                return await trio.to_thread.run_sync(lambda: [folders.identify_folder(root) for root in roots])
            case port.SurveyFolders(roots):
                return await trio.to_thread.run_sync(
                    lambda: [self._describe(root) for root in roots], abandon_on_cancel=True
                )
            case port.FindSkills(root):
                return await trio.to_thread.run_sync(find_skills, self._boundary(root) if root else None)
        raise NotImplementedError(type(request))

    def _describe(self, root: str) -> port.Folder:
        return folders.describe_folder(root, has_sandbox=self._sandbox.program is not None)

    async def _keep_up(self, request: port.UpkeepRequest[Any]) -> object:
        match request:
            case port.FindSessionsWithJobs():
                return {session_id for session_id, session in self._sessions.items() if session.commands.running}
            case port.StopJobs(session_id):
                await self._stop_jobs(session_id)
            case port.ReleaseSession(session_id):
                self._release(session_id)
            case port.EndSession(session_id):
                await self._stop_jobs(session_id)
                self._release(session_id)
                await trio.to_thread.run_sync(remove_folder, self._scratch(session_id))
            case port.ForgetRecords(project_id, thread_id):
                await self._undo.forget(project_id, thread_id=thread_id)
            case port.ReleaseProject(project_id):
                await self._undo.put_away(project_id)
            case _:
                raise NotImplementedError(type(request))
        return None

    async def _stop_jobs(self, session_id: int) -> None:
        if session := self._sessions.get(session_id):
            await stop_jobs(session.commands.running)

    def _release(self, session_id: int) -> None:
        session = self._sessions.get(session_id)
        if session and not session.run and not session.commands.running:
            session.commands.close_network()
            del self._sessions[session_id]

    # Runs

    async def _perform_for_run(self, request: port.RunRequest[Any], on_progress: OnProgress) -> object:
        session = self._session(request.run)
        if session.run is None or session.run.id != request.run.run_id:
            self._leave_run(session)
            session.run = self._new_run(request.run, session.commands)
        run = session.run
        try:
            return await run.perform(request, on_progress)
        finally:
            # After a failure of the store, the session's next run may have begun while this one was wrapping up.
            if isinstance(request, port.PauseRun | port.FinishRun) and session.run is run:
                self._leave_run(session)

    def _session(self, scope: RunScope) -> _SessionState:
        if scope.session_id not in self._sessions:
            cache = self._state / f"caches/{scope.project_id}/cache"
            commands = Commands(self._nursery, self._supervisor, self._sandbox, self._scratch(scope.session_id), cache)
            self._sessions[scope.session_id] = _SessionState(scope.project_id, commands)
        return self._sessions[scope.session_id]

    def _new_run(self, scope: RunScope, commands: Commands) -> ActiveRun:
        boundary = self._boundary(scope.root, scope.writable)
        guard = self._guard(scope.root, scope.writable)
        record = Record(scope.run_id, scope.thread_id, boundary.root)
        recorder = self._undo.recorder(scope.project_id, boundary, record)
        has_sandbox = self._sandbox.program is not None and scope.mode != "full"
        return ActiveRun(scope, boundary, guard, recorder, commands, self._inspections, has_sandbox=has_sandbox)

    def _leave_run(self, session: _SessionState) -> None:
        if session.run:
            session.run.leave(self._nursery)
            session.run = None

    def _boundary(self, root: str, writable: Sequence[str] = ()) -> PathBoundary:
        return PathBoundary(Path(root), self._hidden, tuple(map(Path, writable)))

    def _guard(self, root: str, writable: Sequence[str], baseline: Baseline | None = None) -> Guard:
        """All runs in one workspace share a guard, for as long as any of them needs it."""
        boundary = self._boundary(root, writable)
        guard = self._guards.get(boundary)
        if guard is None:
            guard = Guard(boundary, baseline)
            self._guards[boundary] = guard
        return guard

    def _scratch(self, session_id: int) -> Path:
        return self._state / f"scratch/{session_id}"


def _remove_unused(parent: Path, keep_s: float, spared: set[str]) -> None:
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if entry.name not in spared and entry.stat().st_mtime < time.time() - keep_s:
                remove_folder(Path(entry.path))


@asynccontextmanager
async def open_local_workspaces(
    state: Path, hidden: Sequence[Path], sandbox: Sandbox, supervisor: Supervisor
) -> AsyncIterator[LocalWorkspaces]:
    """It takes the supervisor over. `hidden` names the daemon's files outside `state`, which no run may see."""
    workspaces = None
    try:
        async with open_background() as nursery:
            workspaces = LocalWorkspaces(nursery, state, hidden, sandbox, supervisor)
            await workspaces.recover()
            yield workspaces
    finally:
        if workspaces:
            await workspaces.aclose()
