"""Putting a turn's approval request to the person at the terminal."""

import msgspec

from synapse.cli.keyboard import has_keyboard, read_line
from synapse.cli.render.terminal import show_diff, styled, tell
from synapse.contract.events import Action, Decision, DecisionKind
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.turns import MAX_DECISION_MESSAGE_BYTES

NOBODY_THERE = "Nobody is at a terminal to approve it. Do what you can without it, and say what is left."
QUESTION = "Allow? [y]es, [a]lways, [n]o, or say what to do instead: "
ANSWERS: dict[str, DecisionKind] = {
    **dict.fromkeys(("y", "yes"), "allow_once"),
    **dict.fromkeys(("a", "always"), "allow_always"),
    **dict.fromkeys(("n", "no", ""), "reject_once"),
}


async def decide(actions: list[Action]) -> list[Decision]:
    if has_keyboard():
        return [await _ask(action) for action in actions]
    tell("Declined, since there is no terminal to ask on. To allow more, see `--network` and `--mode`.", fg="yellow")
    return [Decision("reject_once", NOBODY_THERE) for _ in actions]


def show_action(action: Action, position: str = "") -> None:
    who = "A sub-agent" if action.subagent else "The agent"
    tell(f"\n{who} asks to use {action.name}{' with no sandbox' * action.outside}{position}:", fg="yellow", bold=True)
    if reason := action.args.get("outside_reason"):
        tell(f"  Its reason: {one_line(str(reason), 400)}")
    if action.diff:
        show_diff(action.diff)
    else:
        tell("  " + action.subject.replace("\n", "\n  "), reset=True)
    if action.name == "mcp":
        tell(f"  {msgspec.json.encode(action.args.get('arguments', {})).decode()}", reset=True)


async def _ask(action: Action) -> Decision:
    show_action(action)
    answer = await read_line(styled(QUESTION, bold=True))
    if kind := ANSWERS.get(answer.lower()):
        return Decision(kind)
    return Decision("reject_once", clip_bytes(answer.replace("\0", ""), MAX_DECISION_MESSAGE_BYTES))
