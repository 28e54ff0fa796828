"""The chat's commands, which start with a slash. The table at the end lists them."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import click

from synapse.cli.chat.session import ChatSession
from synapse.cli.lookup import all_sessions, find_session
from synapse.cli.render.results import print_reverted, print_table
from synapse.cli.render.terminal import coloured_diff, styled, tell
from synapse.cli.run_options import COMPACT_PROMPT
from synapse.client import wire
from synapse.contract.runs import MODES
from synapse.contract.values import one_line

LISTED_SESSIONS = 15
MODE_MEANINGS = {
    "read-only": "changes nothing",
    "ask": "asks before each change and command",
    "workspace": "edits here and runs commands in the sandbox",
    "full": "no sandbox, no questions",
}
KEYS = {
    "Enter": "Send, or steer the turn that runs",
    "Alt-Enter, Ctrl-J": "A new line",
    "Up, Down": "Earlier prompts",
    "@, Tab": "Complete a file's name",
    "Esc": "Cancel the turn",
    "Ctrl-C": "Clear the text, else cancel, else leave",
    "Ctrl-D": "Leave. A daemon's turn goes on.",
}

Choices = dict[str, str]  # Each choice, with its description.


@dataclass(frozen=True)
class SlashCommand:
    """A command of the chat. If it has `choices`, they complete its argument and are listed when it has none."""

    summary: str
    run: Callable[[ChatSession, str], Awaitable[None]]
    argument: str = ""  # The name of its argument, for /help.
    choices: Callable[[ChatSession], Awaitable[Choices]] | None = None


def is_command(text: str) -> bool:
    """Tell a command from a prompt, which may start with a path such as /etc/hosts."""
    return bool(re.match(r"/[a-z]+(\s|$)", text))


async def run(chat: ChatSession, text: str) -> None:
    name = text.split()[0]
    argument = text.removeprefix(name).strip()
    tell(f"\n> {one_line(text, 200)}")
    command = COMMANDS.get(name)
    if not command:
        raise ValueError(f"There is no {name}. /help lists the commands.")
    if command.choices and not argument:
        _print_choices(await command.choices(chat))
        tell(f"To choose one: {name} {command.argument}")
    else:
        await command.run(chat, argument)


def _print_choices(choices: Choices) -> None:
    rows = [(styled(name, fg="cyan"), styled(description)) for name, description in choices.items()]
    print_table(rows, indent="  ")


async def _list_models(chat: ChatSession) -> Choices:
    known = await chat.call(wire.projects.ListModels(chat.ref))
    return {each.alias: each.model for each in known.models}


async def _choose_model(chat: ChatSession, name: str) -> None:
    await chat.choose_model(name)
    tell(f"The next turn uses {name}.")


async def _list_modes(chat: ChatSession) -> Choices:
    return MODE_MEANINGS


async def _choose_mode(chat: ChatSession, name: str) -> None:
    if name not in MODES:
        raise ValueError(f"The modes are {', '.join(MODES)}.")
    chat.mode = name
    tell(f"The next turn runs in {name}: {MODE_MEANINGS[name]}.")


async def _list_sessions(chat: ChatSession) -> Choices:
    choices = {}
    for item in await all_sessions(chat.client, chat.ref.project_id, limit=LISTED_SESSIONS):
        description = one_line(item.title, 60)
        if item.thread_id == chat.ref.thread_id:
            description += " (this one)"
        choices[item.thread_id[:8]] = description
    return choices


async def _choose_session(chat: ChatSession, given: str) -> None:
    session, item = await find_session(chat.client, chat.workspace, given)
    tell(f"Session {item.thread_id[:8]}: {one_line(item.title, 80)}")
    await chat.enter(session)


async def _new(chat: ChatSession, _: str) -> None:
    await chat.enter_new()
    tell("This is a new session.")


async def _fork(chat: ChatSession, _: str) -> None:
    fork = await chat.call(wire.sessions.ForkSession(chat.ref))
    tell(f"This is session {fork.session.thread_id[:8]}, a copy of {fork.forked_from[:8]}.")
    await chat.enter(fork.session)


async def _compact(chat: ChatSession, focus: str) -> None:
    await chat.submit(focus or COMPACT_PROMPT, compact=True)


async def _undo(chat: ChatSession, path: str) -> None:
    reverted = await chat.call(wire.workspace.Revert(chat.ref, path=path.removeprefix("@")))
    print_reverted(reverted)


async def _diff(chat: ChatSession, _: str) -> None:
    status = await chat.call(wire.workspace.GetGitStatus(chat.ref))
    for file in status.files:
        await _print_file_diff(chat, file.path, staged=True)
        await _print_file_diff(chat, file.path, staged=False)
    if not status.files:
        tell("Nothing has changed since the last commit.")
    elif status.truncated:
        tell("More files have changed.")


async def _print_file_diff(chat: ChatSession, path: str, *, staged: bool) -> None:
    diff = await chat.call(wire.workspace.GetGitDiff(chat.ref, path, staged))
    if diff.binary:
        tell(f"{path} is binary, and has changed.")
    elif not diff.empty:
        text = diff.text
        if diff.truncated:
            text += "… and more"
        click.echo(coloured_diff(text))


async def _help(chat: ChatSession, _: str) -> None:
    _print_choices({f"{name} {command.argument}": command.summary for name, command in COMMANDS.items()})
    click.echo()
    _print_choices(KEYS)


COMMANDS = {
    "/model": SlashCommand("List the models, or choose one", _choose_model, "NAME", _list_models),
    "/mode": SlashCommand("Choose what the agent may do unasked", _choose_mode, "MODE", _list_modes),
    "/sessions": SlashCommand("List the sessions, or go to one", _choose_session, "ID", _list_sessions),
    "/new": SlashCommand("Start a new session", _new),
    "/fork": SlashCommand("Go on in a copy of this session", _fork),
    "/compact": SlashCommand("Summarise the conversation to free context", _compact, "FOCUS"),
    "/undo": SlashCommand("Put back what the last turn changed", _undo, "FILE"),
    "/diff": SlashCommand("Show what is not committed", _diff),
    "/help": SlashCommand("List commands and keys", _help),
}
