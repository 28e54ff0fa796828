"""`synapse audit`: the record of who did what."""

from datetime import datetime

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command
from synapse.cli.options import json_option
from synapse.cli.render.results import print_json, print_table
from synapse.client import Client
from synapse.contract.wire.access import AuditRecord, ReadAudit

PAGE_SIZE = 1000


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
    async with attach(location) as daemon:
        records = await _read_records(daemon.client, project_id, subject, limit)
    if as_json:
        print_json(records)
    else:
        print_table([("TIME", "WHO", "VIA", "OPERATION", "PROJECT", "OUTCOME"), *map(_row, records)])


async def _read_records(client: Client, project_id: str | None, subject: str | None, limit: int) -> list[AuditRecord]:
    records: list[AuditRecord] = []
    while len(records) < limit:
        request = ReadAudit(project_id, subject, limit=min(PAGE_SIZE, limit - len(records)))
        if records:
            request.before = records[-1].id
        page = await client.call(request)
        records += page.records
        if len(page.records) < request.limit:
            break
    return records


def _row(record: AuditRecord) -> tuple[str, ...]:
    time = datetime.fromtimestamp(record.at_ms / 1000).strftime("%Y-%m-%d %H:%M:%S")
    project = (record.project_id or "-")[:8]
    outcome = record.outcome
    if record.count > 1:
        outcome += f" ({record.count} times)"
    return time, record.subject or "-", record.via, record.operation, project, outcome
