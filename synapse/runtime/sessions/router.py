"""All projects in memory. A project or session is loaded when it is asked for, and unloaded when it has been idle."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from synapse.agent.context import SharedServices
from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError
from synapse.contract.values import now_us
from synapse.runtime.placement import Elsewhere, Placement
from synapse.runtime.sessions.limiter import TurnLimiter
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.services import AgentFactory, DaemonServices
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.attachments import drop_abandoned_uploads
from synapse.tasks import open_background

IDLE_AFTER_S = 120


class RuntimeManagerRouter:
    """Finds each project's manager, and keeps house for them all."""

    def __init__(self, daemon: DaemonServices, new_agent_factory: Callable[[], AgentFactory]) -> None:
        self.turns = daemon.turns
        self.managers: dict[str, RuntimeManager] = {}  # by project id
        self._daemon = daemon
        self._store = daemon.store
        self._new_agent_factory = new_agent_factory

    async def manager(self, project_id: str) -> RuntimeManager:
        manager = self.managers.get(project_id)
        # In a cluster, another node may have changed what is trusted or allowed.
        if manager is None or self._daemon.placement.is_shared:
            manager = await self._load(project_id)
        manager.last_used = trio.current_time()
        return manager

    async def session(self, project_id: str, thread_id: str) -> SessionRuntime:
        manager = await self.manager(project_id)
        return await manager.session(thread_id)

    def gauges(self) -> dict[str, int]:
        return {
            "loaded_projects": len(self.managers),
            "loaded_sessions": sum(len(manager.sessions) for manager in self.managers.values()),
            "active_runs": self.turns.running,
            "sessions_waiting_for_room": self.turns.waiting,
        }

    async def pick_up_work(self) -> None:
        """Go on with each session that an earlier daemon left at work."""
        for project_id, thread_id in await self._store.read(session_table.sessions_at_work):
            session = await self.session(project_id, thread_id)
            session.advance()
        await self._end_orphans()

    async def sweep(self) -> None:
        """Keep in memory only what is at work, and on disk only what is final."""
        await self._unload_idle()
        await self._end_overdue()
        await self._end_orphans()
        await self._store.prune(now_us())
        await drop_abandoned_uploads(self._store, now_us())

    async def _load(self, project_id: str) -> RuntimeManager:
        project = await self._store.project(project_id)
        if project is None:
            raise ServiceError("not_found", "no such project")
        allowances = await self._store.allowances(project_id)
        if project_id not in self.managers:
            self.managers[project_id] = RuntimeManager(project, self._daemon, self._new_agent_factory())
        manager = self.managers[project_id]
        manager.refresh(project, allowances)
        return manager

    async def _unload_idle(self) -> None:
        workspaces = self._daemon.workspaces
        unused_since = trio.current_time() - IDLE_AFTER_S
        # This answer may grow old, but a session that starts a job later has been used since then.
        sessions_with_jobs = await workspaces.call(port.FindSessionsWithJobs())
        for project_id, manager in list(self.managers.items()):
            await manager.keep_house(unused_since, sessions_with_jobs)
            if manager.is_unused_since(unused_since) and self.managers.get(project_id) is manager:
                del self.managers[project_id]
                await workspaces.call(port.ReleaseProject(project_id))

    async def _end_overdue(self) -> None:
        """End the runs whose time ran out while they waited for an approval."""
        for project_id, thread_id in await self._store.read(lambda db: session_table.overdue(db, now_us())):
            with suppress(Elsewhere):
                session = await self.session(project_id, thread_id)
                session.advance()

    async def _end_orphans(self) -> None:
        """End the sub-agents whose parent has ended without them."""
        for project_id, thread_id in await self._store.read(session_table.orphans):
            with suppress(Elsewhere):
                session = await self.session(project_id, thread_id)
                await session.cancel_all("parent")


@asynccontextmanager
async def open_router(
    store: Store,
    placement: Placement,
    workspaces: port.WorkspacePort,
    for_tools: SharedServices,
    new_agent_factory: Callable[[], AgentFactory],
    max_active_runs: int,
    will_resume: Callable[[], bool],
) -> AsyncIterator[RuntimeManagerRouter]:
    """Leaving the block stops every turn. `will_resume` says then whether they are suspended, or end as interrupted."""
    async with open_background() as nursery:
        turns = TurnLimiter(nursery, max_active_runs)
        try:
            yield RuntimeManagerRouter(
                DaemonServices(store, placement, workspaces, turns, for_tools), new_agent_factory
            )
        finally:
            turns.accepting = False
            turns.suspending = will_resume()
