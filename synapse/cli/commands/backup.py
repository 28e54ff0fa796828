"""`synapse backup`: a copy of the local store. It reads the database itself, and needs no daemon."""

from pathlib import Path

import click
import trio

from synapse.cli.attach import DaemonLocation
from synapse.cli.command import daemon_command
from synapse.cli.render.terminal import tell
from synapse.settings import database_url
from synapse.statedir import resolved_catalog_path


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@daemon_command
async def backup(location: DaemonLocation, file: Path) -> None:
    """Copy all projects, sessions and runs to a new FILE, consistently, while the daemon works."""
    from synapse.store.store import back_up  # Here, so that `--help` does not load the store.

    if location.url:
        raise click.UsageError("Run this on the daemon's own machine, without --url.")
    if database_url():
        raise click.UsageError("The store is in PostgreSQL. Back it up with pg_dump, or by archiving its log.")
    if file.exists() or not file.parent.is_dir():
        raise click.ClickException("Name a new file, in a folder that exists. A backup overwrites nothing.")
    await trio.to_thread.run_sync(back_up, resolved_catalog_path(location.state_dir), file.absolute())
    tell(f"Saved {file.stat().st_size:,} bytes in {file}.")
