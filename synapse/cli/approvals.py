"""Asking the person at the terminal to decide on a run's approval request, a line for each action."""

from synapse.cli.keyboard import has_keyboard, read_line
from synapse.cli.render.actions import show_action
from synapse.cli.render.terminal import styled, tell
from synapse.contract.events import Action, Decision, DecisionKind
from synapse.contract.values import clip_bytes
from synapse.contract.wire.turns import MAX_DECISION_MESSAGE_BYTES

NOBODY_THERE = "Nobody is at a terminal to approve it. Do what you can without it, and say what is left."
QUESTION = "Allow? [y]es, [a]lways, [n]o, or say what to do instead: "
ANSWERS: dict[str, DecisionKind] = {
    "y": "allow_once",
    "yes": "allow_once",
    "a": "allow_always",
    "always": "allow_always",
    "n": "reject_once",
    "no": "reject_once",
    "": "reject_once",
}


async def decide(actions: list[Action]) -> list[Decision]:
    """Ask about each action. With nobody there to ask, decline them all and tell the model why."""
    if has_keyboard():
        return [await _ask(action) for action in actions]
    tell("Declined, since there is no terminal to ask on. To allow more, see `--network` and `--mode`.", fg="yellow")
    return [Decision("reject_once", NOBODY_THERE) for _ in actions]


async def _ask(action: Action) -> Decision:
    show_action(action)
    answer = await read_line(styled(QUESTION, bold=True))
    if kind := ANSWERS.get(answer.lower()):
        return Decision(kind)
    message = clip_bytes(answer.replace("\0", ""), MAX_DECISION_MESSAGE_BYTES)
    return Decision("reject_once", message)
