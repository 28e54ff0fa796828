"""What all commands share: where the daemon is, how errors end, and how results are printed."""

import functools
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
import msgspec
import trio

from synapse.cli.attach import Place
from synapse.cli.terminal import printable, tell
from synapse.client import Client, ServiceError, SessionRef, SynapseError, wire
from synapse.contract.errors import SettingsError
from synapse.contract.values import new_id
from synapse.statedir import StateDir

FAILED, USAGE, CANCELLED = 1, 2, 130

_USAGE_CODES = ("invalid_settings", "invalid_request", "invalid_params", "not_found", "attachment_too_large")

workspace_option = click.option(
    "-w",
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's folder.  [default: the current one]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def address(url: str) -> str:
    with suppress(ValueError):  # which a port that is no number raises
        parts = urlsplit(url := re.sub("^http", "ws", url))
        if parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0:
            return url
    raise click.BadParameter("give an address like wss://agent.example.com:8700")


def daemon_command(body: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command, which gets the daemon's `Place` first and may return its exit status."""

    @click.option("--state-dir", metavar="DIR", help="The daemon's state directory.  [env: SYNAPSE_STATE_DIR]")
    @click.option("--token-file", type=click.Path(path_type=Path), help="A credential, or the daemon's token.")
    @click.option("--url", type=address, help="Another daemon, such as wss://host:port. It needs --token-file.")
    @functools.wraps(body)
    def command(state_dir: str | None, token_file: Path | None, url: str | None, **arguments: Any) -> None:
        if url and not token_file:
            raise click.UsageError("--url needs --token-file.")
        place = Place(StateDir.locate(state_dir), token_file and Path(os.path.expanduser(token_file)).absolute(), url)
        try:
            status = trio.run(lambda: body(place, **arguments), restrict_keyboard_interrupt_to_checkpoints=True)
        except KeyboardInterrupt:
            status = CANCELLED
        except SynapseError as error:
            click.echo(f"synapse: {printable(str(error))}", err=True)
            status = USAGE if isinstance(error, ServiceError) and error.code in _USAGE_CODES else FAILED
        sys.exit(status or 0)

    return command


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise SettingsError(f"this needs an extra: pip install 'synapse-runtime[{name}]'") from None


def duration(value: str) -> float:
    """In seconds, as an option's type."""
    if not (found := re.fullmatch(r"([0-9]*\.?[0-9]+)\s*([smhd]?)", value.strip().lower())):
        raise click.BadParameter(f"{value!r} is no duration like 90s, 30m, 12h or 7d")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1)


def valid_text(text: str | os.PathLike[str]) -> str:
    """Arguments and piped input may hold bytes that are no UTF-8, or NUL. The wire takes neither."""
    return os.fsencode(text).decode("utf-8-sig", "replace").replace("\0", "\ufffd")


async def project_of(client: Client, workspace: Path) -> str:
    """A credential of one project works on that, whatever the folder."""
    try:
        return (await client.call(wire.projects.RegisterProject(valid_text(workspace)))).project_id
    except ServiceError as error:
        if error.code != "permission_denied":
            raise
        own = (await client.call(wire.projects.SummariseProjects(100))).projects
        if len(own := [each for each in own if len(own) == 1 or each.workspace_path == str(workspace)]) != 1:
            raise
        return own[0].project_id


async def all_sessions(
    client: Client, project_id: str, text: str = "", limit: int = 100_000
) -> list[wire.sessions.Item]:
    items: list[wire.sessions.Item] = []
    while len(items) < limit:
        page = await client.call(
            wire.sessions.SearchSessions(project_id, min(100, limit - len(items)), len(items), text)
        )
        items += page.items
        if page.next_offset is None:
            break
    return items


async def find_session(client: Client, workspace: Path, given: str) -> tuple[SessionRef, wire.sessions.Item]:
    """The session with this id, or the only one whose id starts so."""
    project_id, given = await project_of(client, workspace), valid_text(given)
    found = [item for item in await all_sessions(client, project_id, given[:200]) if item.thread_id.startswith(given)]
    found = [item for item in found if item.thread_id == given] or found
    if len(found) != 1 or not given:
        problem = "several sessions start with" if found else f"{workspace} has no session"
        raise ServiceError("not_found", f"{problem} {given!r}; see `synapse sessions`")
    return SessionRef(project_id, found[0].thread_id), found[0]


class ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_list = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if wants_list and not ctx.resilient_parsing else args)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(row, widths, strict=True))
        click.echo(indent + "  ".join(cells).rstrip())


async def choose_session(client: Client, workspace: Path, given: str | None, latest: bool) -> SessionRef:
    if Path.home().resolve().is_relative_to(workspace):
        tell("The project is your whole home folder, so the agent can change ~/.bashrc. Name one with -w.", fg="yellow")
    if given is not None:
        return (await find_session(client, workspace, given))[0]
    project_id = await project_of(client, workspace)
    if not latest:
        return SessionRef(project_id, new_id())
    if items := (await client.call(wire.sessions.ListSessions(project_id, limit=1))).items:
        return SessionRef(project_id, items[0].thread_id)
    raise ServiceError("not_found", f"{workspace} has no session to continue; leave out --continue")
