"""`synapse trust`: showing the settings that a project asks for, and letting them take effect."""

from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, daemon_command
from synapse.cli.keyboard import has_keyboard, read_line
from synapse.cli.lookup import project_of
from synapse.cli.options import workspace_option
from synapse.cli.render.results import indented_json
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
    async with attach(location) as daemon:
        client = daemon.client
        project_id = await project_of(client, workspace)
        if revoke:
            await client.call(wire.projects.SetTrust(project_id, None))
            tell(f"{workspace} is not trusted.")
            return 0

        current = await client.call(wire.projects.GetTrust(project_id))
        if not current.requested:
            tell(f"{workspace} has no settings that need trust.")
            return 0
        click.echo(printable(indented_json(current.requested)))
        must_ask = not yes and not current.trusted
        if must_ask and not await _confirm():
            return FAILED
        await client.call(wire.projects.SetTrust(project_id, current.fingerprint))
    tell("These settings are trusted, until they change.")
    return 0


async def _confirm() -> bool:
    if not has_keyboard():
        raise SettingsError("there is no terminal to ask on; to trust these settings, add --yes")
    answer = await read_line("Trust these settings? [y/N] ")
    return answer.lower() in ("y", "yes")
