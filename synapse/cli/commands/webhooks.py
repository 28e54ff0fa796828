"""`synapse webhooks`: what was delivered, and sending it again."""

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, ListByDefault, daemon_command
from synapse.cli.options import json_option, valid_text
from synapse.cli.render.figures import describe_time
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, tell
from synapse.contract.wire.unattended import Delivery, ListDeliveries, Redeliver


@click.group(cls=ListByDefault)
def webhooks() -> None:
    """Inspect webhook deliveries, or send one again."""


@webhooks.command("list")
@click.option("--limit", default=20, show_default=True, type=click.IntRange(1, 1000), help="The most to list.")
@json_option
@daemon_command
async def list_(location: DaemonLocation, limit: int, as_json: bool) -> None:
    """List deliveries, latest first."""
    async with attach(location) as daemon:
        found = (await daemon.client.call(ListDeliveries(limit))).deliveries
    if as_json:
        print_json(found)
    elif found:
        print_table([("WEBHOOK", "NUMBER", "RUN", "TYPE", "STATUS", "TRIES", "LATEST", "RESULT"), *map(_row, found)])
    else:
        tell("No deliveries.")


@webhooks.command()
@click.argument("webhook")
@click.argument("number", type=click.IntRange(min=1))
@daemon_command
async def resend(location: DaemonLocation, webhook: str, number: int) -> int:
    """Send a delivery again, now."""
    async with attach(location) as daemon:
        delivery = await daemon.client.call(Redeliver(valid_text(webhook), number))
    tell(f"Sent again: {delivery.result}.")
    was_accepted = delivery.result.startswith("it answered 2")  # With any status from 200 to 299.
    return 0 if was_accepted else FAILED


def _row(delivery: Delivery) -> list[str]:
    cells = [
        delivery.webhook,
        str(delivery.position),
        delivery.run_id[:8],
        delivery.type,
        delivery.status,
        str(delivery.attempts),
        describe_time(delivery.at_ms),
        delivery.result,
    ]
    return [printable(cell) for cell in cells]
