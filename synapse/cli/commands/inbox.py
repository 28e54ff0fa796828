"""`synapse inbox`: every approval that waits, in all projects."""

import click

from synapse.cli import approvals
from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import ListByDefault, daemon_command
from synapse.cli.keyboard import has_keyboard
from synapse.cli.options import json_option, valid_text
from synapse.cli.render.results import print_json
from synapse.cli.render.terminal import printable, styled, tell
from synapse.client import Client, ServiceError, wire
from synapse.contract.events import Decision
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.runs import InboxItem
from synapse.contract.wire.turns import MAX_DECISION_MESSAGE_BYTES

question_argument = click.argument("name", metavar="ID")


@click.group(cls=ListByDefault)
def inbox() -> None:
    """List and answer the approvals that wait. The first answer, from any client, wins."""


@inbox.command("list")
@json_option
@daemon_command
async def list_(location: DaemonLocation, as_json: bool) -> None:
    """List them, oldest first."""
    async with attach(location) as attachment:
        items = await _all(attachment.client)
    if as_json:
        print_json(items)
        return
    for item in items:
        click.echo(styled(_heading(item), bold=True))
        for action in item.actions:
            subject = action.subject.replace("\n", "\n    ")
            click.echo(printable(f"  {action.name}{' with no sandbox' * action.outside}: {subject}"))
    tell("Answer with: synapse inbox review, allow ID, or deny ID" if items else "Nothing waits for you.")


@inbox.command()
@daemon_command
async def review(location: DaemonLocation) -> None:
    """Go through them at the terminal, with each one's diff."""
    if not has_keyboard():
        raise ServiceError("invalid_request", "there is no terminal to ask on; use `allow` or `deny`")
    async with attach(location) as attachment:
        for item in await _all(attachment.client):
            tell(f"\n{_heading(item)}", bold=True)
            try:
                await _answer(attachment.client, item, await approvals.decide(item.actions))
            except ServiceError as error:
                tell(f"Too late: {error}.")


@inbox.command()
@question_argument
@click.option("--always", is_flag=True, help="Also whenever the project asks the same again.")
@daemon_command
async def allow(location: DaemonLocation, name: str, always: bool) -> None:
    """Allow all that one run asks."""
    await _answer_all(location, name, Decision("allow_always" if always else "allow_once"))


@inbox.command()
@question_argument
@click.argument("message", nargs=-1)
@daemon_command
async def deny(location: DaemonLocation, name: str, message: tuple[str, ...]) -> None:
    """Decline all that one run asks. MESSAGE goes to the model."""
    text = clip_bytes(valid_text(" ".join(message)), MAX_DECISION_MESSAGE_BYTES)
    await _answer_all(location, name, Decision("reject_once", text or None))


async def _answer_all(location: DaemonLocation, name: str, decision: Decision) -> None:
    prefix, _, number = name.partition(".")
    async with attach(location) as attachment:
        items = await _all(attachment.client)
        found = [each for each in items if each.run.run_id.startswith(prefix) and number in ("", str(each.question))]
        if len(found) != 1 or not prefix:
            raise ServiceError("not_found", f"{len(found)} approvals wait as {name!r}; see `synapse inbox`")
        await _answer(attachment.client, found[0], [decision] * len(found[0].actions))
    tell("Answered.")


async def _answer(client: Client, item: InboxItem, decisions: list[Decision]) -> None:
    assert item.run.detail is not None
    await client.call(wire.turns.ResumeTurn(item.run.detail.session, item.run.run_id, decisions, item.question))


async def _all(client: Client) -> list[InboxItem]:
    items = (page := await client.call(wire.runs.ListInbox())).items
    while page.next_cursor:
        items += (page := await client.call(wire.runs.ListInbox(page.next_cursor))).items
    return items[::-1]


def _heading(item: InboxItem) -> str:
    detail = item.run.detail
    assert detail is not None
    return f"{item.run.run_id[:8]}.{item.question}  {detail.workspace_path}  {one_line(detail.title, 60)}"
