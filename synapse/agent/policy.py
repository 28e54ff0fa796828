"""What each mode lets a tool call do."""

from typing import Literal

from synapse.contract.runs import MODES, Mode

Effect = Literal[
    "read",
    "edit",
    "edit-control-file",  # one that git or the daemon might run or obey
    "command",
    "command-outside",  # with no sandbox
    "stop-job",
    "fetch",
    "mcp",
    "mcp-allowed",  # a tool that the server's settings allow
    "delegate",
]
Verdict = Literal["allow", "ask", "refuse"]

# The columns are the modes: read-only, ask, workspace and full.
_VERDICTS: dict[Effect, tuple[Verdict, ...]] = {
    "read": ("allow", "allow", "allow", "allow"),
    "edit": ("refuse", "ask", "allow", "allow"),
    "edit-control-file": ("refuse", "ask", "ask", "allow"),
    "command": ("refuse", "ask", "allow", "allow"),
    "command-outside": ("refuse", "ask", "ask", "allow"),
    "stop-job": ("refuse", "allow", "allow", "allow"),
    "fetch": ("ask", "ask", "ask", "allow"),
    "mcp": ("refuse", "ask", "ask", "allow"),
    "mcp-allowed": ("refuse", "allow", "allow", "allow"),
    "delegate": ("allow", "allow", "allow", "allow"),  # a sub-agent's own calls are judged in turn
}


def verdict(mode: Mode, effect: Effect) -> Verdict:
    return _VERDICTS[effect][MODES.index(mode)]
