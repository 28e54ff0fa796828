"""Listeners for a model's reply: one turns its text into events that each fit in a frame, and one only collects it."""

from synapse.agent.log import TurnLog
from synapse.contract import events
from synapse.contract.errors import ModelError
from synapse.contract.values import common_length, json_size, new_id

MAX_MESSAGE_BYTES = 800_000  # This is measured as JSON. A longer text goes on in another message.
MAX_DELTA_CHARS = 32_000  # Each takes at most 6 bytes as JSON, which a frame has room for on top of a full message.
MAX_FULL_MESSAGES = 32
MIN_REPEAT_CHARS = 20  # A shorter match with the text already shown may be chance.


class ReplyStream:
    """Emits a reply as deltas, and each stretch of answer or reasoning once more as a whole message when it ends.

    A model that is asked to go on with a reply may start it again. Pass that reply as `already_shown`, and its text is
    not shown twice.
    """

    def __init__(self, log: TurnLog, already_shown: str = "") -> None:
        self.characters = 0
        self._log = log
        self._repeats = _RepeatFilter(already_shown)
        self._delta_type: type[events.Delta] | None = None
        self._message_id = ""
        self._message_bytes = 0
        self._full_messages = 0

    def answer(self, text: str) -> None:
        if self._repeats.is_undecided:
            text = self._repeats.feed(text)
            if self._repeats.is_undecided:
                return
        self._emit(events.AnswerDelta, text)

    def reasoning(self, text: str) -> None:
        self._emit(events.ReasoningDelta, text)

    def finish(self, *, cut_off: bool = False) -> None:
        held_back = self._repeats.finish()
        if held_back and not cut_off:
            self._emit(events.AnswerDelta, held_back)
        self._complete_message(cut_off=cut_off)

    def _emit(self, delta_type: type[events.Delta], text: str) -> None:
        if len(text) > MAX_DELTA_CHARS:
            for start in range(0, len(text), MAX_DELTA_CHARS):
                self._emit(delta_type, text[start : start + MAX_DELTA_CHARS])
            return
        if delta_type is not self._delta_type or self._message_bytes > MAX_MESSAGE_BYTES:
            self._begin_message(delta_type)
        self._message_bytes += json_size(text) - 2  # The quotes are not part of the text.
        self.characters += len(text)
        self._log.emit(delta_type(text, self._message_id))

    def _begin_message(self, delta_type: type[events.Delta]) -> None:
        if self._message_bytes > MAX_MESSAGE_BYTES:
            self._full_messages += 1
        if self._full_messages == MAX_FULL_MESSAGES:
            raise ModelError(f"the model's reply went past {MAX_FULL_MESSAGES * MAX_MESSAGE_BYTES // 10**6} MB")
        self._complete_message(cut_off=False)
        self._delta_type = delta_type
        self._message_id = new_id()[:16]
        self._message_bytes = 0

    def _complete_message(self, *, cut_off: bool) -> None:
        for message in self._log.conversation.whole_messages(cut_off=cut_off):
            self._log.emit(message)


class _RepeatFilter:
    """Holds back the start of a reply until it is clear whether that repeats the text already shown."""

    def __init__(self, already_shown: str) -> None:
        self.is_undecided = bool(already_shown)
        self._shown = already_shown
        self._held = ""
        self._min_repeat = min(len(already_shown), MIN_REPEAT_CHARS)

    def feed(self, text: str) -> str:
        """Return the text that can be shown now. There is none while `is_undecided` stays true."""
        self._held += text
        if self._shown.startswith(self._held):
            return ""
        self.is_undecided = False
        repeated = common_length(self._held, self._shown)
        return self._held[repeated:] if repeated >= self._min_repeat else self._held

    def finish(self) -> str:
        """Return what is still held, if it is too short to be a repeat.

        An example is the fence that closes a code block, when the reply began with the fence that opened it.
        """
        if self.is_undecided and len(self._held) < self._min_repeat:
            return self._held
        return ""


class SummaryCollector:
    """Collects the text of a reply that is not for the user, such as a summary."""

    def __init__(self) -> None:
        self.text = ""
        self.characters = 0  # This counts the reasoning too.

    def answer(self, text: str) -> None:
        self.characters += len(text)
        if len(self.text) < MAX_MESSAGE_BYTES:
            self.text += text

    def reasoning(self, text: str) -> None:
        self.characters += len(text)

    def finish(self, *, cut_off: bool) -> None:
        """Do nothing. This lets a caller treat both listeners alike."""
