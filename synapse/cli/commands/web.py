"""`synapse web`."""

import re
import threading
import webbrowser

import click
import trio

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command
from synapse.cli.render.terminal import tell
from synapse.contract.wire.console import InviteConsole


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@daemon_command
async def web(location: DaemonLocation, no_open: bool) -> None:
    """Open the web console. Its link logs one browser in, within a minute."""
    async with attach(location) as attachment:
        ticket = (await attachment.client.call(InviteConsole())).ticket
        address = re.sub("^ws", "http", location.url or location.state_dir.running_url() or "").rstrip("/")
        click.echo(link := f"{address}/#{ticket}")
        if not no_open and attachment.hosted:  # a browser in the terminal would block this daemon
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        if attachment.hosted:
            tell("No daemon is running, so this command hosts one until you press Ctrl-C.")
            await trio.sleep_forever()
    if not no_open:
        webbrowser.open(link)
