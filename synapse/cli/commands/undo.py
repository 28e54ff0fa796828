"""`synapse undo`."""

import os
import re
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, daemon_command
from synapse.cli.lookup import find_session, project_of
from synapse.cli.options import json_option, valid_text, workspace_option
from synapse.cli.render.results import print_json
from synapse.cli.render.terminal import printable, tell
from synapse.client import wire


@click.command()
@click.argument("run_id", metavar="[RUN]", default="")
@workspace_option
@click.option("--session", "session_id", metavar="ID", help="Take this session's latest run.")
@click.option("--file", "path", metavar="PATH", default="", help="Only this file.")
@click.option("--conversation", is_flag=True, help="Also take the turn out of what the model sees.")
@click.option("--redo", is_flag=True, help="Take back the latest undo.")
@click.option("--force", is_flag=True, help="Also files that someone else has changed too.")
@json_option
@daemon_command
async def undo(
    location: DaemonLocation,
    run_id: str,
    workspace: Path,
    session_id: str | None,
    path: str,
    conversation: bool,
    redo: bool,
    force: bool,
    as_json: bool,
) -> int:
    """Put back the files that a run changed: by default the project's latest that is not undone.

    A file that someone else has changed is reported and left alone, and the exit status is then 1.
    """
    if not path and not re.fullmatch("[0-9a-f]*", run_id):  # a file's name, where a run's id could stand
        run_id, path = "", run_id
    path = path and valid_text(os.path.normpath(path))
    async with attach(location) as attachment:
        client = attachment.client
        session = None if session_id is None else (await find_session(client, workspace, session_id))[0]
        project_id = "" if session else await project_of(client, workspace)
        done = await client.call(
            wire.workspace.Revert(session, project_id, valid_text(run_id), path, conversation, redo, force)
        )
    if as_json:
        print_json(done)
    else:
        print_reverted(done)
    return FAILED if done.left_alone_total else 0


def print_reverted(done: wire.workspace.Reverted) -> None:
    verbs = {"restore": "restored", "delete": "removed", "left_alone": "left alone"}
    for file in reversed(done.files):
        click.echo(printable(f"{verbs[file.action]} {file.path}" + (f": {file.reason}" if file.reason else "")))
    tell(f"Put back {done.reverted_total} file(s) of {done.turn_id[:8]}.")
    if done.left_alone_total:
        tell(f"To overwrite one all the same: synapse undo {done.turn_id[:8]} --force --file PATH")
    if done.undo_id:
        tell(f"To take this back: synapse undo {done.undo_id[:8]}")
