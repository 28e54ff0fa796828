"""`synapse schedule`: runs that start by themselves."""

from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.lookup import project_of
from synapse.cli.options import duration, json_option, valid_text, workspace_option
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, tell
from synapse.cli.run_options import as_fields, run_options
from synapse.client import Client, ServiceError
from synapse.contract.wire import unattended as wire
from synapse.contract.wire.runs import StartRun

NO_DAEMON = "No daemon is running, so nothing will fire yet. Start one with `synapse-runtime`, and keep it running."

schedule_argument = click.argument("schedule_id", metavar="ID")


@click.group(cls=ListByDefault)
def schedule() -> None:
    """Add, list, pause, resume, run or remove schedules. The start of an id is enough."""


@schedule.command()
@click.argument("cron")
@click.argument("prompt", nargs=-1, required=True)
@workspace_option
@click.option("--tz", "zone", metavar="ZONE", help="Such as Europe/Berlin.  [default: this machine's]")
@click.option("--late", type=duration, default="6h", show_default=True, help="How late a missed slot may still start.")
@run_options
@daemon_command
async def add(
    location: DaemonLocation,
    cron: str,
    prompt: tuple[str, ...],
    workspace: Path,
    zone: str | None,
    late: float,
    **options: Any,
) -> None:
    """Start a run at each time that CRON names, such as "30 2 * * 1-5", and print the schedule's id."""
    import tzlocal

    fields, zone = as_fields(options), zone or tzlocal.get_localzone_name() or "UTC"
    if not (text := valid_text(" ".join(prompt)).strip()):
        raise click.UsageError("Give a prompt.")
    async with attach(location) as attachment:
        run = StartRun(await project_of(attachment.client, workspace), text, **fields)
        added = await attachment.client.call(wire.AddSchedule(valid_text(cron), valid_text(zone), run, late))
    click.echo(added.schedule_id)
    tell(f"Next: {', '.join(_time(added, each) for each in added.next_ms)}")
    if attachment.hosted:
        tell(NO_DAEMON, fg="yellow")


@schedule.command("list")
@json_option
@daemon_command
async def list_(location: DaemonLocation, as_json: bool) -> None:
    """List the schedules of all projects, with their next times and what came of their latest slot."""
    async with attach(location) as attachment:
        found = await _all(attachment.client)
    if as_json:
        print_json(found)
    elif found:
        print_table([("ID", "CRON", "NEXT", "THEN", "LATEST", "PROMPT"), *map(_row, found)])
    if not found or attachment.hosted:
        tell(NO_DAEMON if found else "No schedules.")


@schedule.command()
@schedule_argument
@daemon_command
async def pause(location: DaemonLocation, schedule_id: str) -> None:
    """Let its slots pass."""
    async with attach(location) as attachment:
        await attachment.client.call(wire.PauseSchedule(*await _find(attachment.client, schedule_id)))
    tell("Paused.")


@schedule.command()
@schedule_argument
@daemon_command
async def resume(location: DaemonLocation, schedule_id: str) -> None:
    """Go on from its next slot."""
    async with attach(location) as attachment:
        found = await attachment.client.call(
            wire.PauseSchedule(*await _find(attachment.client, schedule_id), paused=False)
        )
    tell(f"Next: {', '.join(_time(found, each) for each in found.next_ms)}")


@schedule.command()
@schedule_argument
@daemon_command
async def run(location: DaemonLocation, schedule_id: str) -> None:
    """Start its run now, and print that run's id."""
    async with attach(location) as attachment:
        slot = await attachment.client.call(wire.RunSchedule(*await _find(attachment.client, schedule_id)))
        click.echo(slot.run_id)


@schedule.command()
@schedule_argument
@daemon_command
async def remove(location: DaemonLocation, schedule_id: str) -> None:
    """Remove it. Its sessions stay."""
    async with attach(location) as attachment:
        await attachment.client.call(wire.RemoveSchedule(*await _find(attachment.client, schedule_id)))
    tell("Removed.")


async def _all(client: Client) -> list[wire.Schedule]:
    found = (page := await client.call(wire.ListSchedules(limit=100))).schedules
    while page.next_offset:
        found += (page := await client.call(wire.ListSchedules(limit=100, offset=page.next_offset))).schedules
    return found


async def _find(client: Client, given: str) -> tuple[str, str]:
    found = [each for each in await _all(client) if given and each.schedule_id.startswith(given)]
    if len(found) != 1:
        raise ServiceError("not_found", f"{len(found)} schedules start with {given!r}; see `synapse schedule`")
    return found[0].project_id, found[0].schedule_id


def _time(found: wire.Schedule, milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, ZoneInfo(found.zone)).strftime("%a %Y-%m-%d %H:%M %Z")


def _row(found: wire.Schedule) -> tuple[str, ...]:
    first, second, *_ = *(_time(found, each) for each in found.next_ms), "paused", "-"
    latest = next((slot.status or slot.outcome for slot in found.slots), "-")
    return tuple(map(printable, (found.schedule_id[:8], found.cron, first, second, latest, found.title)))
