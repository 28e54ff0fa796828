"""Carrying out the port's requests about undo and worktrees."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.wire.workspace import RevertedFile
from synapse.workspace.browsing import as_diff
from synapse.workspace.changes import undoing, worktrees
from synapse.workspace.changes.keeping import UndoStorage
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.changes.snapshots import Record
from synapse.workspace.paths import PathBoundary, printable

MAX_DIFF_BYTES = 900_000
MAX_UNDONE_PATHS = 200
MAX_LEFT_BEHIND = 100


class Reviewer:
    """Looks at, keeps or takes back what the runs of one project have done."""

    def __init__(
        self, storage: UndoStorage, project_id: str, boundary_of: Callable[[str], PathBoundary], worktree_home: Path
    ) -> None:
        self._storage = storage
        self._project_id = project_id
        self._snapshots = storage.snapshots(project_id)
        self._boundary_of = boundary_of
        self._worktree_home = worktree_home

    async def perform(self, request: port.ReviewRequest[Any]) -> object:
        if isinstance(request, port.WorktreeRequest):
            return await self._perform_on_worktree(request)
        if isinstance(request, port.CreateWorktree):
            return await worktrees.create(Path(request.root), self._worktree_home)
        try:
            return await self._perform_on_records(request)
        except ToolError as error:  # the snapshot database cannot be used
            raise ServiceError("workspace_revert_failed", str(error)) from None

    async def _perform_on_records(self, request: port.ReviewRequest[Any]) -> object:
        match request:
            case port.FindRecord():
                found = await trio.to_thread.run_sync(undoing.choose_record, self._snapshots, request)
                if found is None:
                    return None
                return port.UndoRecord(found.id, found.thread_id, str(found.root), found.undoes)
            case port.RevertRecord():
                return await self._revert(request)
            case port.ListRecords():
                return await trio.to_thread.run_sync(undoing.list_records, self._snapshots, request.thread_id)
        raise NotImplementedError(type(request))

    async def _revert(self, request: port.RevertRecord) -> port.Reversion:
        root = Path(request.target.root)
        if not await trio.Path(root).is_dir():
            raise ServiceError("revert_workspace_unavailable", f"the turn's folder is gone: {root}")
        target = Record(request.target.id, request.target.thread_id, root, request.target.undoes)
        await self._recorder(target).end_watching()  # a crash may have kept the run from doing so itself

        recorder = self._recorder(Record(request.undo_id, target.thread_id, root, undoes=target.id))
        only = Path(os.path.normpath(root / request.path)) if request.path else None
        files = await trio.to_thread.run_sync(lambda: undoing.revert(recorder, target, only, force=request.force))
        if request.path:
            _check_one_file(request.path, files)

        run_id, paths = await trio.to_thread.run_sync(undoing.undone_paths, self._snapshots, target)
        boundary = self._boundary_of(str(root))
        return port.Reversion(files, run_id, [boundary.name(path) for path in paths[:MAX_UNDONE_PATHS]])

    async def _perform_on_worktree(self, request: port.WorktreeRequest[Any]) -> object:
        project = Path(request.root)
        worktree = request.worktree
        match request:
            case port.DiffWorktree():
                return as_diff(".", await worktrees.diff(project, worktree, MAX_DIFF_BYTES), MAX_DIFF_BYTES)
            case port.WorktreeHoldsWork():
                return await worktrees.holds_work(project, worktree, await self._written_in(worktree.root))
            case port.MergeWorktree():
                recorder = self._recorder(Record(request.record_id, request.thread_id, project))
                has_commits = await worktrees.has_commits(project, worktree)
                left_behind = await worktrees.beyond_its_diff(worktree, await self._written_in(worktree.root))
                # This comes last, because nothing may be cancelled once the files are written.
                files = await worktrees.apply(project, worktree, recorder)
                return port.Merged(files, has_commits, [printable(name) for name in left_behind[:MAX_LEFT_BEHIND]])
            case port.RemoveWorktree():
                await worktrees.remove(project, worktree, keep_branch=request.keep_branch)
                await self._storage.forget(self._project_id, root=Path(worktree.root))
                return None
        raise NotImplementedError(type(request))

    async def _written_in(self, root: str) -> set[str]:
        """The absolute paths that file tools wrote in that workspace."""
        sql = "SELECT DISTINCT path FROM changes JOIN records ON id = record_id WHERE root = ? AND author = 'own'"

        def read() -> set[str]:
            with self._snapshots.transaction() as ledger:
                return {os.fsdecode(path) for (path,) in ledger.db.execute(sql, (bytes(Path(root)),))}

        return await trio.to_thread.run_sync(read)

    def _recorder(self, record: Record) -> Recorder:
        return self._storage.recorder(self._project_id, self._boundary_of(str(record.root)), record)


def _check_one_file(path: str, files: list[RevertedFile]) -> None:
    """An undo of a whole run lists the files that it left alone. An undo of one file fails instead."""
    if not files:
        raise ServiceError("revert_path_not_in_turn", f"that turn did not change {path}")
    file = files[0]
    if file.code:
        raise ServiceError(file.code, f"{file.path} was left alone: {file.reason}")
