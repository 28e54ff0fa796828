"""`synapse web`: a link that logs a browser in to the web console."""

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
    async with attach(location) as daemon:
        invitation = await daemon.client.call(InviteConsole())
        link = f"{_http_address(location)}/#{invitation.ticket}"
        click.echo(link)
        if daemon.hosted:
            if not no_open:
                # Opening a browser that runs in the terminal blocks, and this thread must keep serving it.
                threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
            tell("No daemon is running, so this command hosts one until you press Ctrl-C.")
            await trio.sleep_forever()
    if not no_open:
        webbrowser.open(link)


def _http_address(location: DaemonLocation) -> str:
    websocket_url = location.url or location.state_dir.running_url() or ""
    return re.sub("^ws", "http", websocket_url).rstrip("/")
