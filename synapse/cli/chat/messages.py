"""What passes between the chat's two threads. A `ScreenState` goes to the screen, and a `UserInput` comes back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AskedAction:
    """Names the one action of an approval request that the user is being asked about."""

    run_id: str
    question: int  # The number of the request within its run.
    index: int  # The action's place in that request.


@dataclass(frozen=True)
class ScreenState:
    """All that is drawn around the user's draft."""

    live_lines: list[str]  # Styled lines that may still change, and so are not in the scrollback yet.
    activity: str  # What the run is doing. It is empty when none is running.
    asked: AskedAction | None
    status: str


@dataclass(frozen=True)
class TextEntered:
    """The user sent a prompt, a steering message or a slash command."""

    text: str


@dataclass(frozen=True)
class AnswerGiven:
    """The user decided on an action, with the key y, a or n."""

    asked: AskedAction
    key: str
    message: str = ""


class CancelPressed:
    """The user wants the run to stop."""


UserInput = TextEntered | AnswerGiven | CancelPressed
