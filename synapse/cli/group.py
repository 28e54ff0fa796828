"""The top-level `synapse` group, which finds the command that the user means and imports only that one."""

import importlib
import sys
from typing import TYPE_CHECKING

import click

from synapse import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# In the order of `--help`. Each is the function of that name, in the module of that name under `commands`.
COMMANDS = (
    "chat",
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


class _LazyGroup(click.Group):
    """A group that imports a command on first use, and opens the chat when no command is named.

    click sets `resilient_parsing` while a shell asks for completions. Then nothing may be opened or refused.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return _load_command(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}. {_advice_for_unknown(name)}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if _implies_chat(ctx, args):
            args = ["chat", *args]
        wants_help = any(argument in ctx.help_option_names for argument in args)
        if args[:1] == ["chat"] and not wants_help and not ctx.resilient_parsing:
            _open_chat_screen(ctx)
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Also offer the chat's options, since they can be given without the word `chat`."""
        completions = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-"):
            chat = _load_command("chat")
            completions += chat.shell_complete(click.Context(chat, help_option_names=[]), incomplete)
        return completions


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="%(version)s")
def synapse() -> None:
    """Give a coding agent a task in your project, and look at what it did. With no command, it opens the chat."""


def _load_command(name: str) -> click.Command:
    module = importlib.import_module(f"synapse.cli.commands.{name}")
    command: click.Command = getattr(module, name)
    return command


def _advice_for_unknown(name: str) -> str:
    from difflib import get_close_matches

    if name in ("daemon", "serve", "start"):
        return "The daemon is `synapse-runtime`."
    if name in ("config", "init", "login", "setup"):
        return "`synapse doctor` shows what is left to set up, and where."
    if name == "help":
        return "Run `synapse --help`."
    if similar := get_close_matches(name, COMMANDS, n=1, cutoff=0.65):
        return f"Did you mean `synapse {similar[0]}`?"
    # Other agents take a task with no command before it, so that is the likeliest meaning.
    return 'To give a task: synapse run "PROMPT"'


def _implies_chat(ctx: click.Context, args: list[str]) -> bool:
    if not args:
        return not ctx.resilient_parsing  # The shell is asking which commands there are.
    return args[0].startswith("-") and args[0] not in (*ctx.help_option_names, "--version")


def _open_chat_screen(ctx: click.Context) -> None:
    """Show the prompt before the chat is even imported, so that the user can type while it loads and connects."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        from synapse.cli.chat.screen import Screen

        ctx.obj = ctx.with_resource(Screen())
