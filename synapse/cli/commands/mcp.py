"""`synapse mcp`: a project's runs as tools for another agent."""

import logging
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command, needing_extra
from synapse.cli.lookup import project_of
from synapse.cli.options import workspace_option


@click.command()
@workspace_option
@click.option("--project", "project_id", metavar="ID", help="The project, for a credential that cannot look it up.")
@daemon_command
async def mcp(location: DaemonLocation, workspace: Path, project_id: str | None) -> None:
    """Serve a project's runs to another agent, as an MCP server on stdio."""
    with needing_extra("mcp"):
        from synapse.bridges.mcp_server import build_server
    logging.getLogger("synapse").propagate = False  # Otherwise the SDK copies a hosted daemon's log to stderr.
    async with attach(location) as daemon:
        if not project_id:
            project_id = await project_of(daemon.client, workspace)
        await build_server(daemon.client, project_id).run_stdio_async()
