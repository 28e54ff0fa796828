"""`synapse`, or `synapse chat`."""

from pathlib import Path
from typing import Any

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.chat.conversation import Conversation
from synapse.cli.command import daemon_command
from synapse.cli.lookup import choose_session
from synapse.cli.options import workspace_option
from synapse.cli.run_options import as_fields, run_options


@click.command(context_settings={"allow_extra_args": True})
@workspace_option
@click.option("--session", "session_id", metavar="ID", help="Go on in this session.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on in the project's latest session.")
@run_options
@daemon_command
async def chat(location: DaemonLocation, workspace: Path, session_id: str | None, latest: bool, **options: Any) -> None:
    """Talk with the agent. This is the default command."""
    if (context := click.get_current_context()).args:
        raise click.UsageError('Options go after the command, as in: synapse run --mode ask "PROMPT"')
    if session_id is not None and latest:
        raise click.UsageError("Give --session or --continue, not both.")
    if not (screen := context.obj):
        raise click.UsageError("The chat needs a terminal. In a script, use `synapse run PROMPT`.")
    from synapse.cli.chat.loop import converse  # help and shell completion never pay for prompt_toolkit

    fields = as_fields(options)
    async with attach(location) as attachment:
        session = await choose_session(attachment.client, workspace, session_id, latest)
        conversation = Conversation(attachment.client, workspace, session, fields)
        await converse(screen, conversation, location.state_dir.path / "chat_history", hosted=attachment.hosted)
