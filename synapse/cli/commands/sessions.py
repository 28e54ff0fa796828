"""`synapse sessions`: list, show, export and delete."""

from datetime import datetime
from pathlib import Path

import click

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.lookup import all_sessions, find_session, project_of
from synapse.cli.options import json_option, valid_text, workspace_option
from synapse.cli.render.figures import describe_cost
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, tell, write_output
from synapse.cli.render.transcript import session_as_markdown, session_as_text
from synapse.client import Client, SessionRef, events, wire
from synapse.contract.history import Entry, fold_turn
from synapse.contract.values import one_line

session_argument = click.argument("session_id", metavar="ID")


@click.group(cls=ListByDefault)
def sessions() -> None:
    """List, show, export or delete a project's sessions. The start of an id is enough."""


@sessions.command("list")
@workspace_option
@click.option("--search", default="", metavar="TEXT", help="Only those with this in their title, id or model.")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 100_000), help="The most to list.")
@json_option
@daemon_command
async def list_(location: DaemonLocation, workspace: Path, search: str, limit: int, as_json: bool) -> None:
    """List sessions, latest first."""
    async with attach(location) as daemon:
        project_id = await project_of(daemon.client, workspace)
        # One more than the limit tells whether any are left out.
        found = await all_sessions(daemon.client, project_id, valid_text(search), limit + 1)
    items = found[:limit]
    if as_json:
        print_json(items)
    elif items:
        print_table([("ID", "UPDATED", "TURNS", "COST", "MODEL", "TITLE"), *map(_row, items)])
    elif search:
        tell(f"No sessions in {workspace} match.")
    else:
        tell(f"No sessions in {workspace}.")
    if len(found) > limit:
        tell("There are more; raise --limit to see them.")


@sessions.command()
@session_argument
@workspace_option
@json_option
@daemon_command
async def show(location: DaemonLocation, session_id: str, workspace: Path, as_json: bool) -> None:
    """Show a session's conversation, with one line for each tool call."""
    item, runs = await _read_session(location, workspace, session_id)
    if as_json:
        print_json({"session": item, "turns": runs})
    else:
        click.echo(session_as_text(item, runs))


@sessions.command()
@session_argument
@workspace_option
@click.option("--format", "form", type=click.Choice(["markdown", "json"]), default="markdown", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@daemon_command
async def export(location: DaemonLocation, session_id: str, workspace: Path, form: str, as_json: bool) -> None:
    """Print a whole session, with every tool call and its output."""
    item, runs = await _read_session(location, workspace, session_id)
    if as_json or form == "json":
        print_json({"session": item, "turns": runs})
    else:
        write_output(session_as_markdown(item, runs))


@sessions.command()
@session_argument
@workspace_option
@daemon_command
async def delete(location: DaemonLocation, session_id: str, workspace: Path) -> None:
    """Erase a session and its history. Files in the workspace stay as they are."""
    async with attach(location) as daemon:
        session, item = await find_session(daemon.client, workspace, session_id)
        await daemon.client.call(wire.sessions.DeleteSession(session))
    tell(f"Deleted {item.thread_id}: {item.title}")


def _row(item: wire.sessions.Item) -> list[str]:
    updated = datetime.fromisoformat(item.updated_at).astimezone().strftime("%Y-%m-%d %H:%M")
    cost = describe_cost(item.usage.cost_usd)
    cells = [item.thread_id, updated, str(item.turns), cost, item.active_model or "-", item.title]
    return [printable(one_line(cell, 256)) for cell in cells]


async def _read_session(
    location: DaemonLocation, workspace: Path, session_id: str
) -> tuple[wire.sessions.Item, list[list[Entry]]]:
    async with attach(location) as daemon:
        session, item = await find_session(daemon.client, workspace, session_id)
        return item, await _read_runs(daemon.client, session)


async def _read_runs(client: Client, session: SessionRef) -> list[list[Entry]]:
    """Fold each run from the log. The daemon's history would abridge a run that is too large for one page."""
    await client.call(wire.sessions.OpenSession(session))
    events_by_run: dict[str, list[events.Event]] = {}
    async for page in client.read_events(wire.events.ReadEvents(session, limit=1024)):
        for event in page:
            events_by_run.setdefault(event.turn_id, []).append(event)
    runs = [fold_turn(run_events) for run_events in events_by_run.values()]
    return [entries for entries in runs if entries]
