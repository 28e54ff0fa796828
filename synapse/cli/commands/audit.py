"""`synapse audit`."""

from datetime import datetime

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command
from synapse.cli.options import json_option
from synapse.cli.render.results import print_json, print_table
from synapse.contract.wire.access import AuditRecord, ReadAudit


@click.command()
@click.option("--project", "project_id", metavar="ID", help="Only this project's.")
@click.option("--subject", metavar="WHO", help="Only this caller's, such as token:ci.")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 2_000_000), help="The most to list.")
@json_option
@daemon_command
async def audit(
    location: DaemonLocation, project_id: str | None, subject: str | None, limit: int, as_json: bool
) -> None:
    """List who did what, latest first."""
    found: list[AuditRecord] = []
    async with attach(location) as attachment:
        while len(found) < limit:
            request = ReadAudit(
                project_id, subject, found[-1].id if found else 2**63 - 1, min(limit - len(found), 1000)
            )
            found += (page := (await attachment.client.call(request)).records)
            if len(page) < request.limit:
                break
    if as_json:
        print_json(found)
    else:
        print_table([("TIME", "WHO", "VIA", "OPERATION", "PROJECT", "OUTCOME"), *map(_row, found)])


def _row(each: AuditRecord) -> tuple[str, ...]:
    time = datetime.fromtimestamp(each.at_ms / 1000).strftime("%Y-%m-%d %H:%M:%S")
    outcome = each.outcome + f" ({each.count} times)" * (each.count > 1)
    return time, each.subject or "-", each.via, each.operation, (each.project_id or "-")[:8], outcome
