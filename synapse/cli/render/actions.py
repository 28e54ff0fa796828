"""Showing an action that waits for approval, with all that a person must see to decide on it."""

import msgspec

from synapse.cli.render.terminal import show_diff, tell
from synapse.contract.events import Action
from synapse.contract.values import one_line


def describe_tool(action: Action) -> str:
    if action.outside:
        return f"{action.name} with no sandbox"
    return action.name


def show_action(action: Action, position: str = "") -> None:
    """Print the whole command or diff. `position`, such as " (1 of 3)", ends the heading."""
    who = "A sub-agent" if action.subagent else "The agent"
    tell(f"\n{who} asks to use {describe_tool(action)}{position}:", fg="yellow", bold=True)
    if reason := action.args.get("outside_reason"):
        tell(f"  Its reason: {one_line(str(reason), 400)}")
    if action.diff:
        show_diff(action.diff)
    else:
        tell("  " + action.subject.replace("\n", "\n  "), reset=True)
    if action.name == "mcp":
        arguments = msgspec.json.encode(action.args.get("arguments", {})).decode()
        tell(f"  {arguments}", reset=True)
