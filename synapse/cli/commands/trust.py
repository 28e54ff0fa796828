"""`synapse trust`."""

from pathlib import Path

import click
import msgspec

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, daemon_command
from synapse.cli.keyboard import has_keyboard, read_line
from synapse.cli.lookup import project_of
from synapse.cli.options import workspace_option
from synapse.cli.render.terminal import printable, tell
from synapse.client import wire
from synapse.contract.errors import SettingsError


@click.command()
@workspace_option
@click.option("--revoke", is_flag=True, help="Stop trusting the project.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@daemon_command
async def trust(location: DaemonLocation, workspace: Path, revoke: bool, yes: bool) -> int:
    """Let the project's .synapse/config.toml take full effect, until it changes."""
    async with attach(location) as attachment:
        client = attachment.client
        project_id = await project_of(client, workspace)
        if revoke:
            await client.call(wire.projects.SetTrust(project_id, None))
            tell(f"{workspace} is not trusted.")
            return 0
        found = await client.call(wire.projects.GetTrust(project_id))
        if not found.requested:
            tell(f"{workspace} has no settings that need trust.")
            return 0
        click.echo(printable(msgspec.json.format(msgspec.json.encode(found.requested)).decode()))
        if not (yes or found.trusted):
            if not has_keyboard():
                raise SettingsError("there is no terminal to ask on; to trust these settings, add --yes")
            if (await read_line("Trust these settings? [y/N] ")).lower() not in ("y", "yes"):
                return FAILED
        await client.call(wire.projects.SetTrust(project_id, found.fingerprint))
    tell("These settings are trusted, until they change.")
    return 0
