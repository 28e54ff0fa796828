"""What all sessions work with: the supervisor, the sandbox, and our folders in the state directory."""

import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

import trio

from synapse.contract.errors import ToolError
from synapse.tasks import open_background
from synapse.workspace.changes.listing import Lister
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.changes.snapshots import Record, Snapshots
from synapse.workspace.commands.jobs import Commands, remove_folder
from synapse.workspace.commands.supervisor import Supervisor
from synapse.workspace.files.writing import FileWriter
from synapse.workspace.paths import PathBoundary, credential_paths, real_path
from synapse.workspace.sandbox.bubblewrap import Sandbox
from synapse.workspace.sandbox.guard import Guard

KEEP_UNUSED_S = {"scratch": 7 * 24 * 3600, "caches": 30 * 24 * 3600}


class LocalWorkspaces:
    def __init__(self, nursery: trio.Nursery, state: Path, hidden: Sequence[Path], sandbox: Sandbox) -> None:
        self._nursery, self._state, self.sandbox = nursery, real_path(state), sandbox
        self._hidden = tuple(sorted(map(real_path, (state, *hidden, *credential_paths()))))
        self.worktrees = self._state / "worktrees"
        (self._state / "snapshots").mkdir(exist_ok=True)
        self.supervisor, self.writer = Supervisor(), FileWriter(self._state / "recovery")
        self.lister = Lister(self._state / "blank.git")
        self._guards: WeakValueDictionary[PathBoundary, Guard] = WeakValueDictionary()
        self._commands: WeakSet[Commands] = WeakSet()
        self._snapshots: dict[str, Snapshots] = {}

    def workspace(self, root: str | Path, writable: Sequence[str] = ()) -> PathBoundary:
        return PathBoundary(Path(root), self._hidden, tuple(map(Path, writable)))

    def guard(self, workspace: PathBoundary) -> Guard:
        return self._guards.setdefault(workspace, Guard(workspace))

    def commands(self, project_id: str, session_id: int) -> Commands:
        scratch, cache = self._state / "scratch" / str(session_id), self._state / "caches" / project_id / "cache"
        self._commands.add(commands := Commands(self._nursery, self.supervisor, self.sandbox, scratch, cache))
        return commands

    def snapshots(self, project_id: str) -> Snapshots:
        if project_id not in self._snapshots:
            self._snapshots[project_id] = Snapshots(self._state / "snapshots" / f"{project_id}.sqlite")
        return self._snapshots[project_id]

    def recorder(self, project_id: str, workspace: PathBoundary, record: Record) -> Recorder:
        return Recorder(self._nursery, self.snapshots(project_id), self.lister, self.writer, workspace, record)

    async def forget(self, project_id: str, thread_id: str | None = None, root: Path | None = None) -> None:
        """Erase the snapshots of a session or a folder, and those that have expired."""

        def work() -> None:
            if snapshots.path.exists():
                with snapshots.transaction() as ledger:
                    ledger.forget(thread_id, root)

        snapshots = self.snapshots(project_id)
        await trio.to_thread.run_sync(work)

    async def put_away(self, project_id: str) -> None:
        """For a project that leaves memory."""
        if project_id in self._snapshots:
            with suppress(ToolError):
                await self.forget(project_id)
            await trio.to_thread.run_sync(self._snapshots[project_id].close)

    async def sweep(self) -> None:
        def work() -> None:
            for name, keep_s in KEEP_UNUSED_S.items():
                with suppress(OSError), os.scandir(self._state / name) as entries:
                    for entry in entries:
                        if entry.stat().st_mtime < time.time() - keep_s:
                            remove_folder(Path(entry.path))

        await trio.to_thread.run_sync(work)

    async def aclose(self) -> None:
        await self.supervisor.aclose()
        for commands in self._commands:
            commands.release()
        for snapshots in self._snapshots.values():
            snapshots.close()


@asynccontextmanager
async def open_local_workspaces(state: Path, hidden: Sequence[Path]) -> AsyncIterator[LocalWorkspaces]:
    workshop = None
    try:
        async with open_background() as nursery:
            workshop = LocalWorkspaces(nursery, state, hidden, await Sandbox.probe())
            workshop.writer.recover()
            yield workshop
    finally:
        if workshop:
            await workshop.aclose()
