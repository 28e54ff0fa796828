"""`synapse acp`."""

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
    if not all(stat.S_IFMT(os.fstat(stream).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise click.UsageError("This is for an editor to start, with pipes for its input and output.")
    fields = as_fields(options)
    async with attach(location) as attachment:
        await serve(attachment.client, fields)
