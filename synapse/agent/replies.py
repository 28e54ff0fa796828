"""Turns the text of a model's reply into events that each fit in a frame."""

from synapse.agent.log import Journal
from synapse.contract import events
from synapse.contract.errors import ModelError
from synapse.contract.values import common_length, json_size, new_id

MAX_MESSAGE_BYTES = 800_000  # as JSON; a longer text goes on in another message
MAX_DELTA_CHARS = 32_000  # at most 6 bytes each, which the frame has room for
MAX_MESSAGES = 32
MIN_ECHO_CHARS = 20


class ReplyStream:
    def __init__(self, journal: Journal, already_shown: str = "") -> None:
        """A model that is asked to go on with a reply may start it again. That text is not shown twice."""
        self._journal, self._echo, self._held = journal, already_shown, ""
        self._kind: type[events.Delta] | None = None
        self._message_id = ""
        self._size = self._full_messages = self.characters = 0

    def answer(self, text: str) -> None:
        if self._echo:
            self._held += text
            if len(self._held) <= len(self._echo) and self._echo.startswith(self._held):
                return
            repeated = common_length(self._held, self._echo)
            is_echo = repeated >= min(len(self._echo), MIN_ECHO_CHARS)
            text, self._echo = self._held[repeated * is_echo :], ""
        self._say(events.AnswerDelta, text)

    def reasoning(self, text: str) -> None:
        self._say(events.ReasoningDelta, text)

    def finish(self, *, cut_off: bool = False) -> None:
        if self._echo and 0 < len(self._held) < min(len(self._echo), MIN_ECHO_CHARS) and not cut_off:
            self._say(events.AnswerDelta, self._held)  # such as a fence that closes the one that the reply began with
        self._complete(cut_off)

    def _complete(self, cut_off: bool) -> None:
        for message in self._journal.conversation.whole_messages(cut_off=cut_off):
            self._journal.emit(message)

    def _say(self, kind: type[events.Delta], text: str) -> None:
        if len(text) > MAX_DELTA_CHARS:
            for start in range(0, len(text), MAX_DELTA_CHARS):
                self._say(kind, text[start : start + MAX_DELTA_CHARS])
            return
        if kind is not self._kind or self._size > MAX_MESSAGE_BYTES:
            self._full_messages += self._size > MAX_MESSAGE_BYTES
            if self._full_messages == MAX_MESSAGES:
                raise ModelError(f"the model's reply went past {MAX_MESSAGES * MAX_MESSAGE_BYTES // 10**6} MB")
            self._complete(cut_off=False)
            self._kind, self._message_id, self._size = kind, new_id()[:16], 0
        self._size += json_size(text) - 2
        self.characters += len(text)
        self._journal.emit(kind(text, self._message_id))


class SummaryCollector:
    """Takes down a reply that is not for the user."""

    def __init__(self) -> None:
        self.text, self.characters = "", 0

    def finish(self, *, cut_off: bool) -> None:
        pass

    def answer(self, text: str) -> None:
        self.characters += len(text)
        if len(self.text) < MAX_MESSAGE_BYTES:
            self.text += text

    def reasoning(self, text: str) -> None:
        self.characters += len(text)
