"""`synapse worktree`: list, diff, apply and discard."""

import sys
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, ListByDefault, daemon_command
from synapse.cli.lookup import all_sessions, find_session, project_of
from synapse.cli.options import json_option, workspace_option
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import coloured_diff, printable, tell, write_output
from synapse.client import Client, ServiceError, SessionRef, wire
from synapse.contract.values import one_line

session_argument = click.argument("session_id", metavar="[SESSION]", required=False)


@click.group(cls=ListByDefault)
def worktree() -> None:
    """See, apply or discard what `synapse run --worktree` did. With only one, leave out its session's id."""


@worktree.command("list")
@workspace_option
@json_option
@daemon_command
async def list_(location: DaemonLocation, workspace: Path, as_json: bool) -> None:
    """List the sessions that have a worktree."""
    async with attach(location) as daemon:
        project_id = await project_of(daemon.client, workspace)
        items = await _with_worktrees(daemon.client, project_id)
    if as_json:
        print_json(items)
    elif items:
        print_table([("SESSION", "TITLE", "FOLDER"), *map(_row, items)])
    else:
        tell(f"No session in {workspace} has a worktree.")


@worktree.command()
@session_argument
@workspace_option
@daemon_command
async def diff(location: DaemonLocation, session_id: str | None, workspace: Path) -> int:
    """Show all its work, committed or not."""
    async with attach(location) as daemon:
        session = await _choose(daemon.client, workspace, session_id)
        found = await daemon.client.call(wire.workspace.GetWorktreeDiff(session))
    if sys.stdout.isatty():
        click.echo(coloured_diff(found.text))
    else:
        write_output(found.text)
    if found.truncated:
        tell("The diff is cut at 900 kB. See the rest with git, in the folder that `synapse worktree` lists.")
        return FAILED
    return 0


@worktree.command()
@session_argument
@workspace_option
@daemon_command
async def apply(location: DaemonLocation, session_id: str | None, workspace: Path) -> None:
    """Bring its work into your files, uncommitted, and remove it."""
    async with attach(location) as daemon:
        session = await _choose(daemon.client, workspace, session_id)
        applied = await daemon.client.call(wire.workspace.ApplyWorktree(session))
    tell(f"Applied {applied.files} file(s).")
    if applied.not_applied:
        tell(f"The worktree stays, since these are ignored or in another repository: {', '.join(applied.not_applied)}")
        tell("Copy what you want from the folder that `synapse worktree` lists, then discard it.")
    else:
        tell(f"The session now works in {workspace}.")
    if applied.kept_branch:
        tell(f"Its commits are still on the branch {applied.kept_branch}.")
    if applied.undo_id:
        tell(f"To take this back: synapse undo {applied.undo_id[:8]}")


@worktree.command()
@session_argument
@workspace_option
@daemon_command
async def discard(location: DaemonLocation, session_id: str | None, workspace: Path) -> None:
    """Remove it and its branch, with all their work."""
    async with attach(location) as daemon:
        session = await _choose(daemon.client, workspace, session_id)
        await daemon.client.call(wire.workspace.DiscardWorktree(session))
    tell(f"Discarded. The session now works in {workspace}.")


def _row(item: wire.sessions.Item) -> list[str]:
    assert item.worktree is not None
    cells = [item.thread_id[:8], one_line(item.title, 60), item.worktree.path]
    return [printable(cell) for cell in cells]


async def _with_worktrees(client: Client, project_id: str) -> list[wire.sessions.Item]:
    return [item for item in await all_sessions(client, project_id) if item.worktree]


async def _choose(client: Client, workspace: Path, given: str | None) -> SessionRef:
    """Return the session that was named, or else the only one that has a worktree."""
    if given is not None:
        session, _ = await find_session(client, workspace, given)
        return session
    project_id = await project_of(client, workspace)
    items = await _with_worktrees(client, project_id)
    if not items:
        raise ServiceError("not_found", f"no session in {workspace} has a worktree; `synapse run --worktree` makes one")
    if len(items) > 1:
        raise ServiceError("not_found", f"{len(items)} sessions have a worktree; name one from `synapse worktree`")
    return SessionRef(project_id, items[0].thread_id)
