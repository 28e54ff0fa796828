"""Suggestions for `@file`, slash commands and their arguments. The daemon knows them, also from another machine."""

import re
from collections.abc import Iterable
from contextlib import suppress

import trio
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from synapse.cli.chat.conversation import Conversation
from synapse.cli.chat.slash import COMMANDS, Choices
from synapse.cli.render.terminal import printable
from synapse.client import SynapseError, wire

PATIENCE_S = 1


class Suggestions(Completer):
    def __init__(self, chat: Conversation) -> None:
        self._chat, self._trio = chat, trio.lowlevel.current_trio_token()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        """Runs in a thread of prompt_toolkit's."""
        text = document.text_before_cursor
        word = re.split(r"\s", text[-4096:])[-1]
        if not (word.startswith("@") or text.startswith("/")):
            return []
        choices = trio.from_thread.run(self._choices, text.removesuffix(word), word, trio_token=self._trio)
        return [
            Completion(printable(choice), -len(word), display_meta=printable(meaning))
            for choice, meaning in choices.items()
        ]

    async def _choices(self, before: str, word: str) -> Choices:
        with trio.move_on_after(PATIENCE_S), suppress(SynapseError, ValueError):
            if word.startswith("@"):
                return await self._files(word[1:])
            if not before:
                return {name: command.summary for name, command in COMMANDS.items() if name.startswith(word)}
            if (command := COMMANDS.get(before.strip())) and command.choices:
                choices = await command.choices(self._chat)
                return {name: meaning for name, meaning in choices.items() if name.startswith(word)}
        return {}

    async def _files(self, typed: str) -> Choices:
        folder, _, part = typed.rpartition("/")
        page = await self._chat.client.call(wire.workspace.ListArtifacts(self._chat.session, folder or ".", limit=1000))
        places = {
            f"@{entry.path}{'/' * (entry.kind == 'directory')}": entry.path.rpartition("/")[2]
            .lower()
            .find(part.lower())
            for entry in page.entries
        }
        return {path: "" for path in sorted(places, key=places.__getitem__) if places[path] >= 0}
