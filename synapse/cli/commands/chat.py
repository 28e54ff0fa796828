"""`synapse`, or `synapse chat`. By the time that this is imported, `group` has put the prompt on the screen."""

from pathlib import Path
from typing import Any

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.chat.session import ChatSession
from synapse.cli.command import daemon_command
from synapse.cli.lookup import check_session_options, choose_session
from synapse.cli.options import continue_option, session_option, workspace_option
from synapse.cli.run_options import as_fields, run_options


@click.command(context_settings={"allow_extra_args": True})
@workspace_option
@session_option
@continue_option
@run_options
@daemon_command
async def chat(location: DaemonLocation, workspace: Path, session_id: str | None, latest: bool, **options: Any) -> None:
    """Talk with the agent. This is the default command."""
    context = click.get_current_context()
    if context.args:
        raise click.UsageError('Options go after the command, as in: synapse run --mode ask "PROMPT"')
    check_session_options(session_id, latest)
    screen = context.obj
    if not screen:
        raise click.UsageError("The chat needs a terminal. In a script, use `synapse run PROMPT`.")

    from synapse.cli.chat.loop import run_chat  # Here, so that `--help` and completion do not load prompt_toolkit.

    fields = as_fields(options)
    history_file = location.state_dir.path / "chat_history"
    async with attach(location) as daemon:
        session = await choose_session(daemon.client, workspace, session_id, latest)
        chat_session = ChatSession(daemon.client, workspace, session, fields)
        await run_chat(screen, chat_session, history_file, hosted=daemon.hosted)
