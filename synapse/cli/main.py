"""The `synapse` command."""

import importlib
import io
import os
import sys
from typing import TYPE_CHECKING

import click

from synapse import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is the command of that name in the module of that name, imported only when it is needed.
COMMANDS = (
    "run",
    "runs",
    "web",
    "inbox",
    "sessions",
    "undo",
    "worktree",
    "trust",
    "schedule",
    "webhooks",
    "token",
    "audit",
    "acp",
    "mcp",
    "backup",
    "migrate",
    "doctor",
)
_ELSEWHERE = {
    **dict.fromkeys(("daemon", "serve", "start"), "The daemon is `synapse-runtime`."),
    **dict.fromkeys(("config", "init", "login", "setup"), "`synapse doctor` shows what is left to set up, and where."),
    "help": "Run `synapse --help`.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["chat", *COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"synapse.cli.commands.{cmd_name}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Other agents take a task with no command, so that is the likeliest meaning of an unknown one."""
        if not ctx.resilient_parsing and args[0] not in (names := self.list_commands(ctx)):
            from difflib import get_close_matches

            near = [f"Did you mean `synapse {name}`?" for name in get_close_matches(args[0], names, 1, 0.65)]
            advice = _ELSEWHERE.get(args[0], near[0] if near else 'To give a task: synapse run "PROMPT"')
            ctx.fail(f"No such command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no command it is the chat, unless the shell is asking which commands there are."""
        if args:
            wants_chat = args[0].startswith("-") and args[0] not in (*ctx.help_option_names, "--version")
        else:
            wants_chat = not ctx.resilient_parsing
        args = ["chat", *args] if wants_chat else args
        if args[:1] == ["chat"] and not (ctx.resilient_parsing or set(args) & set(ctx.help_option_names)):
            _open_prompt(ctx)
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        found = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-") and (chat := self.get_command(ctx, "chat")):
            found += chat.shell_complete(click.Context(chat, help_option_names=[]), incomplete)
        return found


def _open_prompt(ctx: click.Context) -> None:
    """Before the command is even imported, so that the user can type while it loads and connects."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        from synapse.cli.chat.screen import Screen

        ctx.obj = ctx.with_resource(Screen())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="%(version)s")
def synapse() -> None:
    """Give a coding agent a task in your project, and look at what it did. With no command, it opens the chat."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a model's text need not fit the locale's encoding
            stream.reconfigure(errors="replace")
    try:
        os.getcwd()
    except FileNotFoundError:  # as after `synapse worktree apply`, in a shell that was in the worktree
        click.echo("synapse: the current folder has been deleted; cd to another", err=True)
        sys.exit(2)
    synapse(prog_name="synapse")
