"""What sessions and their turns use, but do not own."""

from collections.abc import Callable
from dataclasses import dataclass

from synapse.agent.context import SharedServices, SubAgents, ToolContext
from synapse.agent.turn import AgentTurnRuntime
from synapse.contract.workspace_port import WorkspacePort
from synapse.runtime.placement import Placement
from synapse.runtime.sessions.limiter import TurnLimiter
from synapse.store.store import Store

AgentFactory = Callable[[ToolContext], AgentTurnRuntime]


@dataclass(frozen=True)
class DaemonServices:
    """What all projects share."""

    store: Store
    placement: Placement
    workspaces: WorkspacePort
    turns: TurnLimiter
    for_tools: SharedServices


@dataclass(frozen=True)
class ProjectServices:
    """What the sessions of one project share beyond that."""

    make_agent: AgentFactory
    subagents: SubAgents
    allowances: set[tuple[str, str]]  # the grants that the user has given for good
