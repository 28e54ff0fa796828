"""The options that go into a run's spec. `run`, `schedule add`, `acp` and the chat share them."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from synapse.cli.options import duration, valid_text
from synapse.contract.runs import MODES, Effort
from synapse.contract.wire.turns import CallerVariable

F = TypeVar("F", bound=Callable[..., Any])

COMPACT_PROMPT = "Summarise the conversation so far."  # It stands in when the user gives a summary no focus.


def _time_limit(given: str) -> float:
    seconds = duration(given)
    if seconds == 0:
        raise click.BadParameter("it must be more than 0; leave it out for no limit")
    return seconds


# Each option is named as the field of `SubmitTurn` and `StartRun` that it fills.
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
    """Add all these options to a command, which takes them as keyword arguments."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def as_fields(options: dict[str, Any]) -> dict[str, Any]:
    """Turn the options into fields of a request, and add the variables by which this shell finds its tools.

    Call it before attaching. It removes SYNAPSE_MODEL from the environment, so that a daemon that this command hosts
    does not make it the default for other clients.
    """
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, str):
            value = valid_text(value).strip()
        fields[name] = value
    fields["model"] = fields["model"] or None
    fields["env"] = {name: valid_text(os.environ[name]) for name in get_args(CallerVariable) if os.environ.get(name)}
    os.environ.pop("SYNAPSE_MODEL", None)
    return fields
