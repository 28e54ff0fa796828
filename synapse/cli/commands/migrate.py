"""`synapse migrate`: moving from the local store to PostgreSQL, while no daemon runs."""

import click
import trio

from synapse.cli.attach import DaemonLocation
from synapse.cli.command import daemon_command, needing_extra
from synapse.cli.render.terminal import tell
from synapse.contract.errors import SettingsError
from synapse.settings import DATABASE_VARIABLE, database_url
from synapse.statedir import resolved_catalog_path


@click.command()
@daemon_command
async def migrate(location: DaemonLocation) -> None:
    """Copy the local store into the empty PostgreSQL database that SYNAPSE_DATABASE_URL names."""
    # These are imported here, so that `--help` does not load the stores.
    with needing_extra("postgres"):
        from synapse.store.postgres.moving import copy_store
    from synapse.runtime.daemon.lease import hold_lease
    from synapse.runtime.daemon.private_files import load_node_name
    from synapse.store.store import open_database

    state_dir = location.state_dir
    source = resolved_catalog_path(state_dir)
    if location.url or not database_url():
        raise click.UsageError(f"Run this on the daemon's own machine, with {DATABASE_VARIABLE} set.")
    if not source.exists():
        raise SettingsError(f"there is no local store at {source}")
    if state_dir.lease_holder() is not None:
        raise SettingsError("the daemon is running; stop it first, so that nothing is left behind")
    async with hold_lease(state_dir.lock), open_database(source):  # Opening brings its schema up to date.
        node_name = load_node_name(state_dir.node_name)
        rows = await trio.to_thread.run_sync(copy_store, source, database_url(), node_name)
    tell(f"Copied {rows['sessions']:,} sessions, {rows['runs']:,} runs and {rows['events']:,} events, with all else.")
    tell(f"{source} is as it was. Start the daemon with {DATABASE_VARIABLE} set, and give other nodes its pepper.")
