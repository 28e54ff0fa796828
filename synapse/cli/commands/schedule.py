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
from synapse.contract.wire.runs import StartRun
from synapse.contract.wire.unattended import (
    AddSchedule,
    ListSchedules,
    PauseSchedule,
    RemoveSchedule,
    RunSchedule,
    Schedule,
)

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
    import tzlocal  # Only this command needs it.

    fields = as_fields(options)
    zone = zone or tzlocal.get_localzone_name() or "UTC"
    text = valid_text(" ".join(prompt)).strip()
    if not text:
        raise click.UsageError("Give a prompt.")
    async with attach(location) as daemon:
        project_id = await project_of(daemon.client, workspace)
        start_run = StartRun(project_id, text, **fields)
        added = await daemon.client.call(AddSchedule(valid_text(cron), valid_text(zone), start_run, late))
    click.echo(added.schedule_id)
    tell(f"Next: {', '.join(_next_times(added))}")
    if daemon.hosted:
        tell(NO_DAEMON, fg="yellow")


@schedule.command("list")
@json_option
@daemon_command
async def list_(location: DaemonLocation, as_json: bool) -> None:
    """List the schedules of all projects, with their next times and what came of their latest slot."""
    async with attach(location) as daemon:
        found = await _all_schedules(daemon.client)
    if as_json:
        print_json(found)
    elif found:
        print_table([("ID", "CRON", "NEXT", "THEN", "LATEST", "PROMPT"), *map(_row, found)])
    if not found:
        tell("No schedules.")
    elif daemon.hosted:
        tell(NO_DAEMON)


@schedule.command()
@schedule_argument
@daemon_command
async def pause(location: DaemonLocation, schedule_id: str) -> None:
    """Let its slots pass."""
    async with attach(location) as daemon:
        found = await _find(daemon.client, schedule_id)
        await daemon.client.call(PauseSchedule(found.project_id, found.schedule_id))
    tell("Paused.")


@schedule.command()
@schedule_argument
@daemon_command
async def resume(location: DaemonLocation, schedule_id: str) -> None:
    """Go on from its next slot."""
    async with attach(location) as daemon:
        found = await _find(daemon.client, schedule_id)
        resumed = await daemon.client.call(PauseSchedule(found.project_id, found.schedule_id, paused=False))
    tell(f"Next: {', '.join(_next_times(resumed))}")


@schedule.command()
@schedule_argument
@daemon_command
async def run(location: DaemonLocation, schedule_id: str) -> None:
    """Start its run now, and print that run's id."""
    async with attach(location) as daemon:
        found = await _find(daemon.client, schedule_id)
        slot = await daemon.client.call(RunSchedule(found.project_id, found.schedule_id))
        click.echo(slot.run_id)


@schedule.command()
@schedule_argument
@daemon_command
async def remove(location: DaemonLocation, schedule_id: str) -> None:
    """Remove it. Its sessions stay."""
    async with attach(location) as daemon:
        found = await _find(daemon.client, schedule_id)
        await daemon.client.call(RemoveSchedule(found.project_id, found.schedule_id))
    tell("Removed.")


async def _all_schedules(client: Client) -> list[Schedule]:
    found: list[Schedule] = []
    offset: int | None = 0
    while offset is not None:
        page = await client.call(ListSchedules(limit=100, offset=offset))
        found += page.schedules
        offset = page.next_offset
    return found


async def _find(client: Client, given: str) -> Schedule:
    found = [each for each in await _all_schedules(client) if given and each.schedule_id.startswith(given)]
    if len(found) != 1:
        raise ServiceError("not_found", f"{len(found)} schedules start with {given!r}; see `synapse schedule`")
    return found[0]


def _next_times(found: Schedule) -> list[str]:
    """Return when it fires next, in its own time zone. A paused schedule has no such times."""
    times = [datetime.fromtimestamp(milliseconds / 1000, ZoneInfo(found.zone)) for milliseconds in found.next_ms]
    return [time.strftime("%a %Y-%m-%d %H:%M %Z") for time in times]


def _row(found: Schedule) -> list[str]:
    times = _next_times(found)
    first = times[0] if times else "paused"
    second = times[1] if len(times) > 1 else "-"
    latest = "-"
    if found.slots:
        latest = found.slots[0].status or found.slots[0].outcome
    cells = [found.schedule_id[:8], found.cron, first, second, latest, found.title]
    return [printable(cell) for cell in cells]
