from pathlib import Path

from synapse.contract.errors import ServiceError
from synapse.contract.runs import Worktree
from synapse.contract.values import new_id
from synapse.contract.wire import workspace as wire
from synapse.runtime.service.handlers.git import as_diff
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.workspace.changes import worktrees
from synapse.workspace.changes.snapshots import Record
from synapse.workspace.paths import shown

MAX_DIFF_BYTES = 900_000
MAX_LISTED = 100

operations = Operations()


@operations.handler
async def diff(call: Call, request: wire.GetWorktreeDiff) -> wire.Diff:
    manager = await call.router.manager(request.project)
    worktree = _worktree(manager, await manager.stored_session(request.session.thread_id))
    return as_diff(".", await worktrees.diff(manager.root, worktree, MAX_DIFF_BYTES), MAX_DIFF_BYTES)


@operations.handler
async def apply(call: Call, request: wire.ApplyWorktree) -> wire.WorktreeClosed:
    manager = await call.router.manager(request.project)
    session = await manager.stored_session(request.thread)
    record, workshop = Record(new_id(), request.thread, manager.root), manager.workshop
    with session.held():
        worktree = _worktree(manager, session)
        await session.commands.stop()
        recorder = workshop.recorder(manager.project_id, workshop.workspace(manager.root), record)
        applied = await worktrees.apply(manager.root, worktree, recorder)
        await manager.share_records(request.thread)
        keep_branch = await worktrees.has_commits(manager.root, worktree)
        if not (left := await worktrees.beyond_its_diff(worktree, recorder.snapshots)):
            await remove_worktree(manager, session, keep_branch=keep_branch)
    undo_id, branch = record.id if applied else None, worktree.branch if keep_branch else None
    return wire.WorktreeClosed(request.session, applied, undo_id, branch, list(map(shown, left[:MAX_LISTED])))


@operations.handler
async def discard(call: Call, request: wire.DiscardWorktree) -> wire.WorktreeClosed:
    manager = await call.router.manager(request.project)
    session = await manager.stored_session(request.thread)
    with session.held():
        await remove_worktree(manager, session, keep_branch=False)
    return wire.WorktreeClosed(request.session, 0, None, None)


async def remove_worktree(manager: RuntimeManager, session: SessionRuntime, *, keep_branch: bool) -> None:
    worktree = _worktree(manager, session)
    await session.commands.stop()
    await worktrees.remove(manager.root, worktree, keep_branch=keep_branch)
    await manager.workshop.forget(manager.project_id, root=Path(worktree.root))
    await manager.share_records(session.row.thread_id)
    session.touch()
    session.row.worktree = None


def _worktree(manager: RuntimeManager, session: SessionRuntime) -> Worktree:
    if session.row.worktree is None:
        raise ServiceError("not_found", "the session has no worktree")
    manager.require_reach(session.row)
    return session.row.worktree
