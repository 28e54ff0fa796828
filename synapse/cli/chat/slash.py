"""The commands that start with a slash."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import click

from synapse.cli.chat.conversation import Conversation
from synapse.cli.commands.undo import print_reverted
from synapse.cli.lookup import all_sessions, find_session
from synapse.cli.render.results import print_table
from synapse.cli.render.terminal import coloured_diff, styled, tell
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

Choices = dict[str, str]  # each with a description


@dataclass(frozen=True)
class Command:
    summary: str
    run: Callable[[Conversation, str], Awaitable[None]]
    argument: str = ""
    choices: Callable[[Conversation], Awaitable[Choices]] | None = None  # listed when it is given no argument


def is_command(text: str) -> bool:
    """A prompt may start with a path, such as /etc/hosts."""
    return bool(re.match(r"/[a-z]+(\s|$)", text))


async def run(chat: Conversation, text: str) -> None:
    name, *rest = text.split(maxsplit=1)
    tell(f"\n> {one_line(text, 200)}")
    if not (command := COMMANDS.get(name)):
        raise ValueError(f"There is no {name}. /help lists the commands.")
    if command.choices and not rest:
        _print_choices(await command.choices(chat))
        tell(f"To choose one: {name} {command.argument}")
    else:
        await command.run(chat, "".join(rest))


def _print_choices(choices: Choices) -> None:
    print_table([(styled(name, fg="cyan"), styled(meaning)) for name, meaning in choices.items()], indent="  ")


async def _models(chat: Conversation) -> Choices:
    return {each.alias: each.model for each in (await chat.client.call(wire.projects.ListModels(chat.session))).models}


async def _model(chat: Conversation, name: str) -> None:
    await chat.choose_model(name)
    tell(f"The next turn uses {name}.")


async def _modes(chat: Conversation) -> Choices:
    return MODE_MEANINGS


async def _mode(chat: Conversation, name: str) -> None:
    if name not in MODES:
        raise ValueError(f"The modes are {', '.join(MODES)}.")
    chat.mode = name
    tell(f"The next turn runs in {name}: {MODE_MEANINGS[name]}.")


async def _sessions(chat: Conversation) -> Choices:
    items = await all_sessions(chat.client, chat.session.project_id, limit=LISTED_SESSIONS)
    here = chat.session.thread_id
    return {item.thread_id[:8]: one_line(item.title, 60) + " (this one)" * (item.thread_id == here) for item in items}


async def _switch(chat: Conversation, given: str) -> None:
    session, item = await find_session(chat.client, chat.workspace, given)
    tell(f"Session {item.thread_id[:8]}: {one_line(item.title, 80)}")
    await chat.enter(session)


async def _new(chat: Conversation, _: str) -> None:
    await chat.start_anew()
    tell("This is a new session.")


async def _fork(chat: Conversation, _: str) -> None:
    fork = await chat.client.call(wire.sessions.ForkSession(chat.session))
    tell(f"This is session {fork.session.thread_id[:8]}, a copy of {fork.forked_from[:8]}.")
    await chat.enter(fork.session)


async def _compact(chat: Conversation, focus: str) -> None:
    await chat.submit(focus or "Summarise the conversation so far.", compact=True)


async def _undo(chat: Conversation, path: str) -> None:
    print_reverted(await chat.client.call(wire.workspace.Revert(chat.session, path=path.removeprefix("@"))))


async def _diff(chat: Conversation, _: str) -> None:
    status = await chat.client.call(wire.workspace.GetGitStatus(chat.session))
    for file in status.files:
        for staged in (True, False):
            diff = await chat.client.call(wire.workspace.GetGitDiff(chat.session, file.path, staged))
            if diff.binary:
                tell(f"{file.path} is binary, and has changed.")
            elif not diff.empty:
                click.echo(coloured_diff(diff.text + "… and more" * diff.truncated))
    if status.truncated or not status.files:
        tell("More files have changed." if status.files else "Nothing has changed since the last commit.")


async def _help(chat: Conversation, _: str) -> None:
    _print_choices({f"{name} {command.argument}": command.summary for name, command in COMMANDS.items()})
    click.echo()
    _print_choices(KEYS)


COMMANDS = {
    "/model": Command("List the models, or choose one", _model, "NAME", _models),
    "/mode": Command("Choose what the agent may do unasked", _mode, "MODE", _modes),
    "/sessions": Command("List the sessions, or go to one", _switch, "ID", _sessions),
    "/new": Command("Start a new session", _new),
    "/fork": Command("Go on in a copy of this session", _fork),
    "/compact": Command("Summarise the conversation to free context", _compact, "FOCUS"),
    "/undo": Command("Put back what the last turn changed", _undo, "FILE"),
    "/diff": Command("Show what is not committed", _diff),
    "/help": Command("List commands and keys", _help),
}
