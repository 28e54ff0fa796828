"""What all commands share: where the daemon is, how errors end, and how results are printed."""

import functools
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import trio

from synapse.cli.attach import DaemonLocation
from synapse.cli.options import address
from synapse.cli.render.terminal import printable
from synapse.client import ServiceError, SynapseError
from synapse.contract.errors import SettingsError
from synapse.statedir import StateDir

FAILED, USAGE, CANCELLED = 1, 2, 130

_USAGE_CODES = ("invalid_settings", "invalid_request", "invalid_params", "not_found", "attachment_too_large")


def daemon_command(body: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command, which gets the daemon's `DaemonLocation` first and may return its exit status."""

    @click.option("--state-dir", metavar="DIR", help="The daemon's state directory.  [env: SYNAPSE_STATE_DIR]")
    @click.option("--token-file", type=click.Path(path_type=Path), help="A credential, or the daemon's token.")
    @click.option("--url", type=address, help="Another daemon, such as wss://host:port. It needs --token-file.")
    @functools.wraps(body)
    def command(state_dir: str | None, token_file: Path | None, url: str | None, **arguments: Any) -> None:
        if url and not token_file:
            raise click.UsageError("--url needs --token-file.")
        location = DaemonLocation(
            StateDir.locate(state_dir), token_file and Path(os.path.expanduser(token_file)).absolute(), url
        )
        try:
            status = trio.run(lambda: body(location, **arguments), restrict_keyboard_interrupt_to_checkpoints=True)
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


class ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_list = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if wants_list and not ctx.resilient_parsing else args)
