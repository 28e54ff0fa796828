"""How a command runs: under Trio, told where the daemon is, and with its errors turned into an exit status."""

import functools
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import trio

from synapse.cli.attach import DaemonLocation
from synapse.cli.options import parse_address
from synapse.cli.render.terminal import printable
from synapse.client import ServiceError, SynapseError
from synapse.contract.errors import SettingsError
from synapse.statedir import StateDir

# Exit statuses.
FAILED = 1
USAGE = 2
CANCELLED = 130

# The refusals that a mistake in usage or settings causes.
_USAGE_CODES = ("invalid_settings", "invalid_request", "invalid_params", "not_found", "attachment_too_large")


def daemon_command(body: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Make an async function the body of a click command, and add the options that say where the daemon is.

    The function gets a `DaemonLocation` as its first argument, and may return the exit status.
    """

    @click.option("--state-dir", metavar="DIR", help="The daemon's state directory.  [env: SYNAPSE_STATE_DIR]")
    @click.option("--token-file", type=click.Path(path_type=Path), help="A credential, or the daemon's token.")
    @click.option(
        "--url",
        type=parse_address,
        metavar="ADDRESS",
        help="Another daemon, such as wss://host:port. It needs --token-file.",
    )
    @functools.wraps(body)
    def command(state_dir: str | None, token_file: Path | None, url: str | None, **arguments: Any) -> None:
        if url and not token_file:
            raise click.UsageError("--url needs --token-file.")
        if token_file:
            token_file = Path(os.path.expanduser(token_file)).absolute()
        location = DaemonLocation(StateDir.locate(state_dir), token_file, url)
        sys.exit(_run_to_status(functools.partial(body, location, **arguments)))

    return command


def _run_to_status(body: Callable[[], Awaitable[int | None]]) -> int:
    try:
        with _raising_on_interrupt():
            return trio.run(body, restrict_keyboard_interrupt_to_checkpoints=True) or 0
    except KeyboardInterrupt:
        return CANCELLED
    except SynapseError as error:
        click.echo(f"synapse: {printable(str(error))}", err=True)
        if isinstance(error, ServiceError) and error.code in _USAGE_CODES:
            return USAGE
        return FAILED


@contextmanager
def _raising_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C raise KeyboardInterrupt, so that the command cleans up. Outside this block it exits at once."""
    previous = signal.getsignal(signal.SIGINT)
    if previous != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Trio takes over from no other handler.
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Turn a failed import in the block into advice to install the package's extra of this name."""
    try:
        yield
    except ImportError:
        raise SettingsError(f"this needs an extra: pip install 'synapse-runtime[{name}]'") from None


class ListByDefault(click.Group):
    """A group that runs its `list` command when none is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_no_command = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if names_no_command and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)
