"""`synapse undo`: putting back the files that a run changed."""

import os
import re
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, daemon_command
from synapse.cli.lookup import find_session, project_of
from synapse.cli.options import json_option, valid_text, workspace_option
from synapse.cli.render.results import print_json, print_reverted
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
    looks_like_id = re.fullmatch("[0-9a-f]*", run_id)
    if not path and not looks_like_id:  # The user has named a file, as in `synapse undo a.py`.
        path = run_id
        run_id = ""
    if path:
        path = valid_text(os.path.normpath(path))

    async with attach(location) as daemon:
        session = None
        project_id = ""
        if session_id is None:
            project_id = await project_of(daemon.client, workspace)
        else:
            session, _ = await find_session(daemon.client, workspace, session_id)
        request = wire.workspace.Revert(
            session, project_id, valid_text(run_id), path, conversation=conversation, redo=redo, force=force
        )
        reverted = await daemon.client.call(request)

    if as_json:
        print_json(reverted)
    else:
        print_reverted(reverted)
    return FAILED if reverted.left_alone_total else 0
