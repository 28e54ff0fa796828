"""The options of a run's plan, which `run`, `schedule add` and the chat share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from synapse.cli.options import duration, valid_text
from synapse.contract.runs import MODES, Effort
from synapse.contract.wire.turns import CallerVariable

F = TypeVar("F", bound=Callable[..., Any])


def _time_limit(value: str) -> float:
    if not (seconds := duration(value)):
        raise click.BadParameter("it must be more than 0; leave it out for no limit")
    return seconds


_OPTIONS = (
    click.option("-m", "--model", envvar="SYNAPSE_MODEL", help="An alias from the settings, or PROVIDER:NAME."),
    click.option("--mode", envvar="SYNAPSE_MODE", type=click.Choice(MODES), help="What the agent may do unasked."),
    click.option("--effort", type=click.Choice(get_args(Effort)), help="How hard the model reasons."),
    click.option("--network", is_flag=True, help="Let sandboxed commands use the network."),
    click.option("--worktree", is_flag=True, help="Work in a git worktree and branch of the session's own."),
    click.option("--setup", metavar="COMMAND", help="Run this first."),
    click.option("--until", metavar="COMMAND", help="Succeed only once this does. The agent gets each failure."),
    click.option(
        "--attempts", type=click.IntRange(1, 100), default=5, show_default=True, help="How often --until may fail."
    ),
    click.option("--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop at this cost."),
    click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Stop at this many tokens, in and out."),
    click.option("--max-steps", type=click.IntRange(1, 100_000), metavar="N", help="Stop after this many model calls."),
    click.option(
        "--timeout", "timeout_s", type=_time_limit, metavar="DURATION", help="Stop after this long, such as 90s or 2h."
    ),
)


def run_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def as_fields(options: dict[str, Any]) -> dict[str, Any]:
    """For a request, with this shell's view of its tools."""
    env = {name: valid_text(os.environ[name]) for name in get_args(CallerVariable) if os.environ.get(name)}
    os.environ.pop("SYNAPSE_MODEL", None)  # if this command hosts the daemon, it is no default for others
    given = {name: valid_text(each).strip() if isinstance(each, str) else each for name, each in options.items()}
    return given | {"model": given["model"] or None, "env": env}
