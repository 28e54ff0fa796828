"""Showing, applying and discarding the work in a session's worktree."""

import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError
from synapse.contract.runs import Worktree
from synapse.contract.values import new_id
from synapse.contract.wire import workspace as wire
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.placement import Placement
from synapse.runtime.service.operations import Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime

operations = Operations()


@operations.handler
async def diff(
    request: wire.GetWorktreeDiff,
    manager: RuntimeManager,
    session: SessionRuntime,
    workspaces: WorkspacePort,
    placement: Placement,
) -> wire.Diff:
    session.require_stored()
    worktree = worktree_of(session, placement)
    return await workspaces.call(port.DiffWorktree(manager.project_id, manager.project.path, worktree))


@operations.handler
async def apply(
    request: wire.ApplyWorktree,
    manager: RuntimeManager,
    session: SessionRuntime,
    workspaces: WorkspacePort,
    placement: Placement,
) -> wire.WorktreeClosed:
    session.require_stored()
    record_id = new_id()
    with session.exclusive():
        worktree = worktree_of(session, placement)
        await workspaces.call(port.StopJobs(session.row.id))
        merge = port.MergeWorktree(manager.project_id, manager.project.path, worktree, request.thread, record_id)
        merged = await workspaces.call(merge)  # This can be cancelled only until its first write.
        with trio.CancelScope(shield=True):
            await manager.share_undo_records(request.thread)
            if not merged.left_behind:
                await remove_worktree(worktree, manager, session, workspaces, keep_branch=merged.has_commits)
    return wire.WorktreeClosed(
        request.session,
        files=merged.files,
        undo_id=record_id if merged.files else None,
        kept_branch=worktree.branch if merged.has_commits else None,
        not_applied=merged.left_behind,
    )


@operations.handler
async def discard(
    request: wire.DiscardWorktree,
    manager: RuntimeManager,
    session: SessionRuntime,
    workspaces: WorkspacePort,
    placement: Placement,
) -> wire.WorktreeClosed:
    session.require_stored()
    with session.exclusive(), trio.CancelScope(shield=True):
        await remove_worktree(worktree_of(session, placement), manager, session, workspaces, keep_branch=False)
    return wire.WorktreeClosed(request.session, files=0, undo_id=None, kept_branch=None)


def worktree_of(session: SessionRuntime, placement: Placement) -> Worktree:
    """The session's worktree. One on another node's disk is refused, or it would be taken for one that is gone."""
    row = session.row
    if row.worktree is None:
        raise ServiceError("not_found", "the session has no worktree")
    if not session.is_within_reach and row.node != placement.name:
        raise ServiceError("conflict", f"the session's worktree is on the node {row.node}, which is not running")
    return row.worktree


async def remove_worktree(
    worktree: Worktree,
    manager: RuntimeManager,
    session: SessionRuntime,
    workspaces: WorkspacePort,
    *,
    keep_branch: bool,
) -> None:
    """The caller has the session's folder to itself, and shields this from cancellation."""
    await workspaces.call(port.StopJobs(session.row.id))
    await workspaces.call(port.RemoveWorktree(manager.project_id, manager.project.path, worktree, keep_branch))
    await manager.share_undo_records(session.row.thread_id)
    session.set_worktree(None)
