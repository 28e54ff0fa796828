"""Telling an answer to an approval from a letter of something that the user is typing.

A question can appear at any moment, even in the middle of a word, and one letter answers it. So a letter counts only
if it stands alone: the draft is empty, the question has been in view for a quiet moment, and no other key follows at
once. Until then the letter waits in the draft, where it stays as text if more is typed.
"""

from collections.abc import Callable

from synapse.cli.chat.messages import AnswerGiven, AskedAction

QUIET_BEFORE_S = 0.7
QUIET_AFTER_S = 0.3


class AnswerGuard:
    """Keeps track of the question in view, and of how long the keyboard and the screen have been quiet."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.asked: AskedAction | None = None
        self.explaining = False  # The draft is the user's reason for declining.
        self._clock = clock
        self._quiet_since = clock()
        self._pressed_key = ""

    def show(self, asked: AskedAction | None) -> None:
        """Note which question is on the screen now."""
        if asked != self.asked:
            self.asked = asked
            self.explaining = False
            self.disturb()

    def disturb(self) -> None:
        """Start the quiet time again, and forget any key that was about to answer."""
        self._quiet_since = self._clock()
        self._pressed_key = ""

    def is_settled(self) -> bool:
        """Tell whether a question has been in view, undisturbed, for long enough to be seen."""
        return self.asked is not None and self._has_been_quiet_for(QUIET_BEFORE_S)

    def is_ready(self, draft: str) -> bool:
        """Tell whether a letter typed now could be an answer."""
        return self.is_settled() and not draft and not self.explaining

    def press(self, key: str) -> None:
        """Note a letter that may be an answer. Call this only if `is_ready` held before it was typed."""
        self._quiet_since = self._clock()
        self._pressed_key = key

    def is_pressed(self, draft: str) -> bool:
        """Tell whether the draft holds such a letter and nothing else."""
        return draft != "" and draft == self._pressed_key

    def take_answer(self, draft: str, *, confirmed: bool = False) -> AnswerGiven | None:
        """Return the answer once its letter has stood alone for long enough, or has been `confirmed` by Enter."""
        if self.asked is None or not self.is_pressed(draft):
            return None
        if not confirmed and not self._has_been_quiet_for(QUIET_AFTER_S):
            return None
        self.disturb()
        return AnswerGiven(self.asked, draft)

    def _has_been_quiet_for(self, seconds: float) -> bool:
        return self._clock() - self._quiet_since >= seconds
