"""`synapse token`: credentials that allow less than the daemon's own token."""

import math
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.lookup import project_of
from synapse.cli.options import duration, json_option, valid_text
from synapse.cli.render.figures import describe_time
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import tell
from synapse.client import Client, wire
from synapse.contract.runs import MODES, Mode
from synapse.contract.wire.access import Credential
from synapse.contract.wire.request import Permission

_GRANTABLE = [each for each in Permission if each is not Permission.CONNECT]


@click.group(cls=ListByDefault)
def token() -> None:
    """Create, list and revoke credentials for other programs and people."""


@token.command(epilog=f"Permissions: {', '.join(_GRANTABLE)}.")
@click.argument("name")
@click.option("--project", required=True, metavar="ID", help="A project's id or folder, or `all`.")
@click.option("--allow", required=True, multiple=True, metavar="PERMISSION", help="Repeat it, or use commas.")
@click.option(
    "--mode", type=click.Choice(MODES), default="workspace", show_default=True, help="The loosest it may use."
)
@click.option("--expires", type=duration, help="Such as 12h or 30d.  [default: never]")
@daemon_command
async def create(
    location: DaemonLocation, name: str, project: str, allow: tuple[str, ...], mode: Mode, expires: float | None
) -> None:
    """Print a new credential's secret, this once."""
    permissions = _parse_permissions(allow)
    expires_in_s = None if expires is None else math.ceil(expires)
    async with attach(location) as daemon:
        project_id = await _resolve_project(daemon.client, project)
        request = wire.access.CreateToken(valid_text(name), project_id, permissions, mode, expires_in_s)
        issued = await daemon.client.call(request)
    click.echo(issued.secret)
    tell(f"That is {issued.credential.name}, for {project_id or 'every project'}. It is not shown again.")


@token.command("list")
@json_option
@daemon_command
async def list_(location: DaemonLocation, as_json: bool) -> None:
    """List the credentials that are valid."""
    async with attach(location) as daemon:
        found = (await daemon.client.call(wire.access.ListTokens())).credentials
    if as_json:
        print_json(found)
    elif found:
        print_table([("NAME", "PROJECT", "MODE", "EXPIRES", "ALLOWS"), *map(_row, found)])
    else:
        tell("No credentials.")


@token.command()
@click.argument("name")
@daemon_command
async def revoke(location: DaemonLocation, name: str) -> None:
    """End a credential now, with its open streams and the credentials that it made."""
    async with attach(location) as daemon:
        ended = (await daemon.client.call(wire.access.RevokeToken(valid_text(name)))).credentials
    tell(f"Revoked {', '.join(each.name for each in ended)}.")


@token.command()
@daemon_command
async def rotate(location: DaemonLocation) -> None:
    """Add a new pepper, so that an old copy of the pepper file is of no use. Credentials keep working."""
    async with attach(location) as daemon:
        kept = (await daemon.client.call(wire.access.RotatePepper())).credentials
    tell(f"Rotated the pepper of {len(kept)} credential(s).")


def _parse_permissions(given: tuple[str, ...]) -> list[Permission]:
    """Read the values of `--allow`. Each may hold several names, set apart by commas or spaces."""
    names = " ".join(given).replace(",", " ").lower().split()
    if unknown := set(names) - set(_GRANTABLE):
        raise click.UsageError(f"There is no permission {min(unknown)!r}. Use: {', '.join(_GRANTABLE)}.")
    return [Permission(name) for name in names]


async def _resolve_project(client: Client, given: str) -> str | None:
    """Read the value of `--project` as a project's id. None stands for every project."""
    if given == "all":
        return None
    if given and Path(given).is_dir():
        return await project_of(client, Path(given).resolve())
    return valid_text(given)


def _row(credential: Credential) -> tuple[str, ...]:
    expires = describe_time(credential.expires_at_ms) if credential.expires_at_ms else "never"
    allows = ",".join(sorted(credential.permissions))
    return credential.name, credential.project_id or "all", credential.mode, expires, allows
