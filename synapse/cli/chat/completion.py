"""Completions for `@file`, for slash commands and for their arguments.

Files, models and sessions are asked of the daemon, so that completion also works when it is on another machine.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import trio
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from synapse.cli.chat.session import ChatSession
from synapse.cli.chat.slash import COMMANDS, Choices
from synapse.cli.render.terminal import printable
from synapse.client import SynapseError, wire

PATIENCE_S = 1
MAX_WORD_CHARS = 4096
MAX_FILES = 1000


class ChatCompleter(Completer):
    """Completes the word before the cursor. It is made in Trio's thread, and called in one of prompt_toolkit's."""

    def __init__(self, chat: ChatSession) -> None:
        self._chat = chat
        self._trio_token = trio.lowlevel.current_trio_token()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor
        word = re.split(r"\s", text[-MAX_WORD_CHARS:])[-1]
        if not word.startswith("@") and not text.startswith("/"):
            return []
        before_word = text.removesuffix(word)
        choices = trio.from_thread.run(self._choices, before_word, word, trio_token=self._trio_token)
        return [
            Completion(printable(choice), start_position=-len(word), display_meta=printable(description))
            for choice, description in choices.items()
        ]

    async def _choices(self, before_word: str, word: str) -> Choices:
        """Offer nothing if the daemon is slow or refuses, or if what was typed is no valid path."""
        with trio.move_on_after(PATIENCE_S), suppress(SynapseError, ValueError):
            if word.startswith("@"):
                return await self._files(word.removeprefix("@"))
            choices = await self._commands_or_arguments(before_word)
            return {choice: description for choice, description in choices.items() if choice.startswith(word)}
        return {}

    async def _commands_or_arguments(self, before_word: str) -> Choices:
        if not before_word:
            return {name: command.summary for name, command in COMMANDS.items()}
        command = COMMANDS.get(before_word.strip())
        if command and command.choices:
            return await command.choices(self._chat)
        return {}

    async def _files(self, typed: str) -> Choices:
        """Offer the folder's entries whose name holds what was typed. The earlier it does, the higher one ranks."""
        folder, _, typed_name = typed.rpartition("/")
        page = await self._chat.call(wire.workspace.ListArtifacts(self._chat.ref, folder or ".", limit=MAX_FILES))
        ranks: dict[str, int] = {}
        for entry in page.entries:
            name = entry.path.rpartition("/")[2]
            position = name.lower().find(typed_name.lower())
            if position < 0:
                continue
            suffix = "/" if entry.kind == "directory" else ""
            ranks[f"@{entry.path}{suffix}"] = position
        return dict.fromkeys(sorted(ranks, key=lambda choice: ranks[choice]), "")
