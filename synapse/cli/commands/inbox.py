"""`synapse inbox`: every approval that waits, in all projects.

An approval's id is the start of its run's id, a dot, and the number of the question within that run.
"""

import click

from synapse.cli import approvals
from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.keyboard import has_keyboard
from synapse.cli.options import json_option, valid_text
from synapse.cli.render.actions import describe_tool
from synapse.cli.render.results import print_json
from synapse.cli.render.terminal import printable, styled, tell
from synapse.client import Client, ServiceError, wire
from synapse.contract.events import Decision
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.runs import InboxItem
from synapse.contract.wire.turns import MAX_DECISION_MESSAGE_BYTES

approval_argument = click.argument("approval_id", metavar="ID")


@click.group(cls=ListByDefault)
def inbox() -> None:
    """List and answer the approvals that wait. The first answer, from any client, wins."""


@inbox.command("list")
@json_option
@daemon_command
async def list_(location: DaemonLocation, as_json: bool) -> None:
    """List them, oldest first."""
    async with attach(location) as daemon:
        items = await _waiting(daemon.client)
    if as_json:
        print_json(items)
        return
    for item in items:
        click.echo(styled(_heading(item), bold=True))
        for action in item.actions:
            subject = action.subject.replace("\n", "\n    ")
            click.echo(printable(f"  {describe_tool(action)}: {subject}"))
    if items:
        tell("Answer with: synapse inbox review, allow ID, or deny ID")
    else:
        tell("Nothing waits for you.")


@inbox.command()
@daemon_command
async def review(location: DaemonLocation) -> None:
    """Go through them at the terminal, with each one's diff."""
    if not has_keyboard():
        raise ServiceError("invalid_request", "there is no terminal to ask on; use `allow` or `deny`")
    async with attach(location) as daemon:
        for item in await _waiting(daemon.client):
            tell(f"\n{_heading(item)}", bold=True)
            decisions = await approvals.decide(item.actions)
            try:
                await _answer(daemon.client, item, decisions)
            except ServiceError as error:
                tell(f"Too late: {error}.")


@inbox.command()
@approval_argument
@click.option("--always", is_flag=True, help="Also whenever the project asks the same again.")
@daemon_command
async def allow(location: DaemonLocation, approval_id: str, always: bool) -> None:
    """Allow all that one run asks."""
    await _answer_all(location, approval_id, Decision("allow_always" if always else "allow_once"))


@inbox.command()
@approval_argument
@click.argument("message", nargs=-1)
@daemon_command
async def deny(location: DaemonLocation, approval_id: str, message: tuple[str, ...]) -> None:
    """Decline all that one run asks. MESSAGE goes to the model."""
    text = clip_bytes(valid_text(" ".join(message)), MAX_DECISION_MESSAGE_BYTES)
    await _answer_all(location, approval_id, Decision("reject_once", text or None))


async def _answer_all(location: DaemonLocation, approval_id: str, decision: Decision) -> None:
    async with attach(location) as daemon:
        item = await _find(daemon.client, approval_id)
        await _answer(daemon.client, item, [decision for _ in item.actions])
    tell("Answered.")


async def _find(client: Client, approval_id: str) -> InboxItem:
    """Find the approval with this id. The question's number may be left out."""
    run_prefix, _, number = approval_id.partition(".")
    found = [item for item in await _waiting(client) if item.run.run_id.startswith(run_prefix)]
    if number:
        found = [item for item in found if str(item.question) == number]
    if len(found) != 1 or not run_prefix:
        raise ServiceError("not_found", f"{len(found)} approvals wait as {approval_id!r}; see `synapse inbox`")
    return found[0]


async def _answer(client: Client, item: InboxItem, decisions: list[Decision]) -> None:
    run = item.run
    assert run.detail is not None
    await client.call(wire.turns.ResumeTurn(run.detail.session, run.run_id, decisions, item.question))


async def _waiting(client: Client) -> list[InboxItem]:
    """Return every approval that waits, oldest first."""
    items: list[InboxItem] = []
    cursor = None
    while True:
        page = await client.call(wire.runs.ListInbox(cursor))
        items += page.items
        cursor = page.next_cursor
        if not cursor:
            return list(reversed(items))


def _heading(item: InboxItem) -> str:
    run = item.run
    assert run.detail is not None
    return f"{run.run_id[:8]}.{item.question}  {run.detail.workspace_path}  {one_line(run.detail.title, 60)}"
