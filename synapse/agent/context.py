"""What a run's tools work with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from synapse.agent.log import TurnLog
from synapse.agent.workspace import RunWorkspace
from synapse.contract.events import Action
from synapse.contract.runs import RunSpec
from synapse.mcp.pool import McpPool
from synapse.network.http import Http


@dataclass(frozen=True)
class SharedServices:
    """What all runs share. Other modules own it."""

    http: Http
    mcp: McpPool


@dataclass
class SharedLimits:
    """What a run and its sub-agents keep track of together, beyond what is in its log."""

    deadline_us: int | None
    model_calls_in_flight: int = 0


class AwaitsApproval(Exception):
    """A sub-agent has paused. Its call stays open, and is made again with the user's answers."""

    def __init__(self, actions: list[Action]) -> None:
        self.actions = actions


class SubAgents(Protocol):
    """Runs sub-agents, which takes sessions, of which the agent knows nothing."""

    async def run(self, parent: "ParentCall", prompt: str, spec: RunSpec) -> str:
        """Start that call's sub-agent, or go on with it, and give its report. Raises ToolError or AwaitsApproval."""

    async def end_all(self, parent: "ToolContext") -> None:
        """Cancel the sub-agents that are still paused as their parent ends."""


@dataclass(frozen=True)
class ToolContext:
    """One run, with all that it may use."""

    project_id: str
    thread_id: str
    run_id: str
    spec: RunSpec
    log: TurnLog
    workspace: RunWorkspace
    limits: SharedLimits
    services: SharedServices
    subagents: SubAgents
    parent: "ParentCall | None"  # if it is a sub-agent's run

    def lineage(self) -> Iterator["ToolContext"]:
        """This run, then each one above it."""
        yield self
        if self.parent:
            yield from self.parent.context.lineage()

    @property
    def top(self) -> "ToolContext":
        """The run that the user submitted."""
        return self.parent.context.top if self.parent else self


@dataclass(frozen=True)
class ParentCall:
    """The call by which a run started a sub-agent."""

    context: ToolContext
    item_id: str

    @property
    def subagent_thread(self) -> str:
        """The id of the session that the sub-agent works in."""
        return f"{self.context.run_id}-{self.item_id}"
