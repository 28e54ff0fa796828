"""`synapse runs`: leaving a run, and coming back to it."""

from contextlib import aclosing, suppress
from pathlib import Path
from typing import get_args

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.follow import Follower, see_through
from synapse.cli.lookup import project_of
from synapse.cli.options import json_option, valid_text
from synapse.cli.render.figures import describe_cost, describe_time, describe_usage
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, tell
from synapse.cli.render.transcript import turn_as_text
from synapse.client import Client, ServiceError, wire
from synapse.contract.events import ENDING_KINDS, Event
from synapse.contract.history import fold_turn
from synapse.contract.runs import Status
from synapse.contract.values import one_line
from synapse.contract.wire.runs import RunDetail, RunInfo

run_argument = click.argument("run_id", metavar="RUN")


@click.group(cls=ListByDefault)
def runs() -> None:
    """List, show, follow, cancel or continue runs, in all projects. The start of an id is enough."""


@runs.command("list")
@click.option(
    "-w", "--workspace", type=click.Path(exists=True, resolve_path=True, path_type=Path), help="Only its runs."
)
@click.option("--status", type=click.Choice(get_args(Status)[1:]))
@click.option("--limit", default=20, show_default=True, type=click.IntRange(1, 100_000), help="The most to list.")
@json_option
@daemon_command
async def list_(
    location: DaemonLocation, workspace: Path | None, status: Status | None, limit: int, as_json: bool
) -> None:
    """List runs, latest first."""
    found: list[RunInfo] = []
    async with attach(location) as attachment:
        project_id, cursor = await project_of(attachment.client, workspace) if workspace else "", None
        while len(found) < limit:
            request = wire.runs.ListRuns(project_id, status, cursor, min(limit - len(found), 100), detailed=True)
            page = await attachment.client.call(request)
            found += page.runs
            if not (cursor := page.next_cursor):
                break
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
    async with attach(location) as attachment:
        run, detail = await _open_run(attachment.client, run_id)
        found: list[Event] = []
        request = wire.events.ReadEvents(
            detail.session, detail.cursor, filter=wire.events.EventFilter([], [run.run_id])
        )
        async with aclosing(attachment.client.read_events(request)) as pages:
            async for page in pages:
                found += page
                if found and found[-1].kind in ENDING_KINDS:
                    break
    if as_json:
        print_json({"run": run, "entries": fold_turn(found)})
    else:
        click.echo(printable(f"{run.run_id} · {run.status} · {detail.model} · {describe_usage(run.usage)}"))
        click.echo(printable(f"{detail.workspace_path} · session {detail.session.thread_id}"))
        click.echo(turn_as_text(fold_turn(found)))


@runs.command()
@run_argument
@json_option
@daemon_command
async def follow(location: DaemonLocation, run_id: str, as_json: bool) -> int:
    """Show a run from its start to its end. Ctrl-C leaves, and the run goes on."""
    async with attach(location) as attachment:
        run, detail = await _open_run(attachment.client, run_id)
        turn = wire.turns.Submitted(detail.session, run.run_id, False, detail.cursor)
        return await Follower(attachment.client, turn, as_json=as_json, is_ours=False).follow()


@runs.command()
@run_argument
@daemon_command
async def cancel(location: DaemonLocation, run_id: str) -> None:
    """Cancel a run that is queued, running or waiting."""
    async with attach(location) as attachment:
        run = await _find_run(attachment.client, run_id)
        await attachment.client.call(wire.runs.CancelRun(run.project_id, run.run_id))
    tell(f"It had already ended, as {run.status}." if run.ended_at_ms else "Cancelled.")


@runs.command("continue")
@run_argument
@json_option
@daemon_command
async def continue_(location: DaemonLocation, run_id: str, as_json: bool) -> int:
    """Go on from where a run stopped, with the same model, mode and limits."""
    async with attach(location) as attachment:
        run = await _find_run(attachment.client, run_id)
        request = wire.runs.ContinueRun(run.project_id, run.run_id)
        return await see_through(attachment.client, lambda: attachment.client.call(request), as_json=as_json)


async def _open_run(client: Client, given: str) -> tuple[RunInfo, RunDetail]:
    if not (detail := (run := await _find_run(client, given)).detail):
        raise ServiceError("permission_denied", "this caller lacks session.read")
    with suppress(ServiceError):  # a caller that may only read can still see a session that is open
        await client.call(wire.sessions.OpenSession(detail.session))
    return run, detail


async def _find_run(client: Client, given: str) -> RunInfo:
    prefix = valid_text(given).strip().lower()[:64] or "?"
    found = (await client.call(wire.runs.ListRuns(id_prefix=prefix, limit=2, detailed=True))).runs
    if len(found) != 1:
        raise ServiceError(
            "not_found", f"{'several runs start' if found else 'no run starts'} with {given!r}; see `synapse runs`"
        )
    return found[0]


def _row(run: RunInfo) -> tuple[str, ...]:
    project, title = (
        (Path(run.detail.workspace_path).name, run.detail.title) if run.detail else (run.project_id[:8], "-")
    )
    cells = (
        run.run_id[:8],
        run.status,
        describe_time(run.created_at_ms),
        describe_cost(run.usage.cost_usd),
        project,
        title,
    )
    return tuple(printable(one_line(cell, 60)) for cell in cells)
