"""`synapse runs`: finding a run again, and following, cancelling or continuing it."""

from contextlib import aclosing, suppress
from pathlib import Path
from typing import get_args

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.follow import RunFollower, submit_and_follow
from synapse.cli.lookup import project_of
from synapse.cli.options import json_option, valid_text
from synapse.cli.render.figures import describe_cost, describe_time, describe_usage
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, tell
from synapse.cli.render.transcript import run_as_text
from synapse.client import Client, ServiceError, wire
from synapse.contract.events import ENDING_KINDS, Event
from synapse.contract.history import fold_turn
from synapse.contract.runs import Status
from synapse.contract.values import one_line
from synapse.contract.wire.runs import RunDetail, RunInfo

PAGE_SIZE = 100
STORED_STATUSES = [status for status in get_args(Status) if status != "new"]

run_argument = click.argument("run_id", metavar="RUN")


@click.group(cls=ListByDefault)
def runs() -> None:
    """List, show, follow, cancel or continue runs, in all projects. The start of an id is enough."""


@runs.command("list")
@click.option(
    "-w", "--workspace", type=click.Path(exists=True, resolve_path=True, path_type=Path), help="Only its runs."
)
@click.option("--status", type=click.Choice(STORED_STATUSES))
@click.option("--limit", default=20, show_default=True, type=click.IntRange(1, 100_000), help="The most to list.")
@json_option
@daemon_command
async def list_(
    location: DaemonLocation, workspace: Path | None, status: Status | None, limit: int, as_json: bool
) -> None:
    """List runs, latest first."""
    async with attach(location) as daemon:
        project_id = ""  # This stands for every project.
        if workspace:
            project_id = await project_of(daemon.client, workspace)
        found = await _list_runs(daemon.client, project_id, status, limit)
    if as_json:
        print_json(found)
    elif found:
        print_table([("RUN", "STATUS", "SUBMITTED", "COST", "PROJECT", "SESSION"), *map(_row, found)])
    else:
        tell("No runs.")


@runs.command()
@run_argument
@json_option
@daemon_command
async def show(location: DaemonLocation, run_id: str, as_json: bool) -> None:
    """Show a run as it stands."""
    async with attach(location) as daemon:
        run, detail = await _open_run(daemon.client, run_id)
        entries = fold_turn(await _read_run_events(daemon.client, run.run_id, detail))
    if as_json:
        print_json({"run": run, "entries": entries})
    else:
        click.echo(printable(f"{run.run_id} · {run.status} · {detail.model} · {describe_usage(run.usage)}"))
        click.echo(printable(f"{detail.workspace_path} · session {detail.session.thread_id}"))
        click.echo(run_as_text(entries))


@runs.command()
@run_argument
@json_option
@daemon_command
async def follow(location: DaemonLocation, run_id: str, as_json: bool) -> int:
    """Show a run from its start to its end. Ctrl-C leaves, and the run goes on."""
    async with attach(location) as daemon:
        run, detail = await _open_run(daemon.client, run_id)
        submitted = wire.turns.Submitted(detail.session, run.run_id, queued=False, cursor=detail.cursor)
        return await RunFollower(daemon.client, submitted, as_json=as_json, is_ours=False).follow()


@runs.command()
@run_argument
@daemon_command
async def cancel(location: DaemonLocation, run_id: str) -> None:
    """Cancel a run that is queued, running or waiting."""
    async with attach(location) as daemon:
        run = await _find_run(daemon.client, run_id)
        await daemon.client.call(wire.runs.CancelRun(run.project_id, run.run_id))
    if run.ended_at_ms:
        tell(f"It had already ended, as {run.status}.")
    else:
        tell("Cancelled.")


@runs.command("continue")
@run_argument
@json_option
@daemon_command
async def continue_(location: DaemonLocation, run_id: str, as_json: bool) -> int:
    """Go on from where a run stopped, with the same model, mode and limits."""
    async with attach(location) as daemon:
        run = await _find_run(daemon.client, run_id)
        request = wire.runs.ContinueRun(run.project_id, run.run_id)
        return await submit_and_follow(daemon.client, request, as_json=as_json)


async def _list_runs(client: Client, project_id: str, status: Status | None, limit: int) -> list[RunInfo]:
    found: list[RunInfo] = []
    cursor = None
    while len(found) < limit:
        wanted = min(PAGE_SIZE, limit - len(found))
        page = await client.call(wire.runs.ListRuns(project_id, status, cursor, limit=wanted, detailed=True))
        found += page.runs
        cursor = page.next_cursor
        if not cursor:
            break
    return found


async def _find_run(client: Client, given: str) -> RunInfo:
    prefix = valid_text(given).strip().lower()[:64]
    if not prefix:
        prefix = "?"  # No id starts with this, whereas every id starts with the empty text.
    page = await client.call(wire.runs.ListRuns(id_prefix=prefix, limit=2, detailed=True))
    if not page.runs:
        raise ServiceError("not_found", f"no run starts with {given!r}; see `synapse runs`")
    if len(page.runs) > 1:
        raise ServiceError("not_found", f"several runs start with {given!r}; see `synapse runs`")
    return page.runs[0]


async def _open_run(client: Client, given: str) -> tuple[RunInfo, RunDetail]:
    """Find a run and open its session, so that its events can be read."""
    run = await _find_run(client, given)
    if not run.detail:
        raise ServiceError("permission_denied", "this caller lacks session.read")
    with suppress(ServiceError):  # A caller that may only read can still see a session that is already open.
        await client.call(wire.sessions.OpenSession(run.detail.session))
    return run, run.detail


async def _read_run_events(client: Client, run_id: str, detail: RunDetail) -> list[Event]:
    """Read a run's events so far. It stops at the run's ending, since the rest of the log may be long."""
    only_this_run = wire.events.EventFilter(kinds=[], turn_ids=[run_id])
    request = wire.events.ReadEvents(detail.session, detail.cursor, filter=only_this_run)
    found: list[Event] = []
    async with aclosing(client.read_events(request)) as pages:
        async for page in pages:
            found += page
            if found and found[-1].kind in ENDING_KINDS:
                break
    return found


def _row(run: RunInfo) -> list[str]:
    if run.detail:
        project = Path(run.detail.workspace_path).name
        title = run.detail.title
    else:
        project = run.project_id[:8]
        title = "-"
    submitted = describe_time(run.created_at_ms)
    cost = describe_cost(run.usage.cost_usd)
    cells = [run.run_id[:8], run.status, submitted, cost, project, title]
    return [printable(one_line(cell, 60)) for cell in cells]
