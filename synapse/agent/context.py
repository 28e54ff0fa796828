"""What a run's tools work with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from synapse.agent.log import Journal
from synapse.agent.workspace import Bench
from synapse.contract.events import Action
from synapse.contract.runs import RunSpec
from synapse.mcp.pool import McpPool
from synapse.network.http import Http
from synapse.workspace.local import LocalWorkspaces
from synapse.workspace.paths import PathBoundary


@dataclass(frozen=True)
class SharedServices:
    """What all runs share. Other modules own it."""

    workshop: LocalWorkspaces
    http: Http
    mcp: McpPool


class AwaitsApproval(Exception):
    """A sub-agent has paused. Its call stays open, and is made again with the user's answers."""

    def __init__(self, actions: list[Action]) -> None:
        self.actions = actions


class SubAgents(Protocol):
    async def run(self, parent: "ToolContext", item_id: str, prompt: str, plan: RunSpec) -> str:
        """Start that call's sub-agent, or go on with it, and give its report. Raises ToolError or AwaitsApproval."""

    async def end_all(self, parent: "ToolContext") -> None: ...


@dataclass(frozen=True)
class ToolContext:
    thread_id: str
    run_id: str
    spec: RunSpec
    journal: Journal
    bench: Bench
    services: SharedServices
    subagents: SubAgents
    parent: "tuple[ToolContext, str] | None"  # with the item id of the call that started this run

    @property
    def workspace(self) -> PathBoundary:
        return self.bench.workspace

    def lineage(self) -> Iterator["ToolContext"]:
        """This run, and each above it."""
        yield self
        if self.parent:
            yield from self.parent[0].lineage()


def subagent_thread(run_id: str, item_id: str) -> str:
    return f"{run_id}-{item_id}"
