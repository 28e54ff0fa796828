"""Showing a client the files of a session's workspace, and their state in git."""

from synapse.contract import workspace_port as port
from synapse.contract.wire import workspace as wire
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime

operations = Operations()


@operations.locator
async def locate_file(request: wire.StatArtifact | wire.ReadArtifact) -> Destination:
    return Destination(request.ref.session.thread_id, needs_folder=True)


@operations.locator
async def locate_workspace(request: wire.ListArtifacts | wire.GetGitStatus | wire.GetGitDiff) -> Destination:
    return Destination(request.session.thread_id, needs_folder=True)


@operations.handler
async def stat(
    request: wire.StatArtifact, manager: RuntimeManager, session: SessionRuntime, workspaces: WorkspacePort
) -> wire.Artifact:
    return await workspaces.call(port.DescribeFile(_root(manager, session), request))


@operations.handler
async def list_(
    request: wire.ListArtifacts, manager: RuntimeManager, session: SessionRuntime, workspaces: WorkspacePort
) -> wire.ArtifactPage:
    return await workspaces.call(port.ListFolder(_root(manager, session), request))


@operations.handler
async def read(
    request: wire.ReadArtifact, manager: RuntimeManager, session: SessionRuntime, workspaces: WorkspacePort
) -> wire.ArtifactChunk:
    return await workspaces.call(port.ReadChunk(_root(manager, session), request))


@operations.handler
async def git_status(
    request: wire.GetGitStatus, manager: RuntimeManager, session: SessionRuntime, workspaces: WorkspacePort
) -> wire.GitStatus:
    return await workspaces.call(port.ReadGitStatus(_root(manager, session)))


@operations.handler
async def git_diff(
    request: wire.GetGitDiff, manager: RuntimeManager, session: SessionRuntime, workspaces: WorkspacePort
) -> wire.Diff:
    return await workspaces.call(port.ReadGitDiff(_root(manager, session), request.path, request.staged))


def _root(manager: RuntimeManager, session: SessionRuntime) -> str:
    session.require_open()
    return manager.workspace_root(session.row)
