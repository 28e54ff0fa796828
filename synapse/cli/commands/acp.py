"""`synapse acp`: Synapse as an editor's agent."""

import os
import stat
from typing import Any

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command, needing_extra
from synapse.cli.run_options import as_fields, run_options


@click.command()
@run_options
@daemon_command
async def acp(location: DaemonLocation, **options: Any) -> None:
    """Be an editor's agent, over the Agent Client Protocol on stdio."""
    with needing_extra("acp"):
        from synapse.bridges.acp.agent import serve
    if not (_is_pipe_or_socket(0) and _is_pipe_or_socket(1)):
        raise click.UsageError("This is for an editor to start, with pipes for its input and output.")
    fields = as_fields(options)
    async with attach(location) as daemon:
        await serve(daemon.client, fields)


def _is_pipe_or_socket(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
