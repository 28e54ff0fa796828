"""All projects in memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from synapse.agent.context import SharedServices
from synapse.contract.errors import ServiceError
from synapse.contract.values import now_us
from synapse.runtime.placement import Elsewhere, Placement
from synapse.runtime.sessions.limiter import Turns
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import AgentFactory, SessionRuntime
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.attachments import drop_abandoned_uploads
from synapse.tasks import open_background

IDLE_AFTER_S = 120


class RuntimeManagerRouter:
    def __init__(
        self,
        turns: Turns,
        store: Store,
        placement: Placement,
        services: SharedServices,
        agent_factory: Callable[[], AgentFactory],
    ) -> None:
        self.turns, self._store, self._services, self._agent_factory = turns, store, services, agent_factory
        self._placement = placement
        self.managers: dict[str, RuntimeManager] = {}

    async def manager(self, project_id: str) -> RuntimeManager:
        manager = self.managers.get(project_id)
        if manager is None or self._placement.is_shared:  # another node may have changed what is trusted or allowed
            project = await self._store.project(project_id)
            if project is None:
                raise ServiceError("not_found", "no such project")
            allowances = await self._store.allowances(project.id)
            if not (manager := self.managers.get(project_id)):
                parts = self._services, self._agent_factory(), self.turns, self._placement
                manager = self.managers[project_id] = RuntimeManager(project, self._store, *parts)
            manager.project = project
            manager.allowances.update(allowances)
        manager.last_used = trio.current_time()
        return manager

    async def session(self, project_id: str, thread_id: str) -> SessionRuntime:
        return await (await self.manager(project_id)).session(thread_id)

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
            (await self.session(project_id, thread_id)).advance()
        await self._end_orphans()

    async def sweep(self) -> None:
        """Memory follows active work, and the disk final content."""
        unused_since = trio.current_time() - IDLE_AFTER_S
        for project_id, manager in list(self.managers.items()):
            await manager.keep_house(unused_since)
            if not manager.sessions and manager.last_used <= unused_since:
                del self.managers[project_id]
                await self._services.workshop.put_away(project_id)
        for project_id, thread_id in await self._store.read(lambda db: session_table.overdue(db, now_us())):
            with suppress(Elsewhere):
                (await self.session(project_id, thread_id)).advance()
        await self._end_orphans()
        await self._services.workshop.sweep()
        await self._store.prune(now_us())
        await drop_abandoned_uploads(self._store, now_us())

    async def _end_orphans(self) -> None:
        for project_id, thread_id in await self._store.read(session_table.orphans):
            with suppress(Elsewhere):
                await (await self.session(project_id, thread_id)).cancel_all("parent")


@asynccontextmanager
async def open_router(
    store: Store,
    placement: Placement,
    services: SharedServices,
    agent_factory: Callable[[], AgentFactory],
    max_active_runs: int,
    will_resume: Callable[[], bool],
) -> AsyncIterator[RuntimeManagerRouter]:
    async with open_background() as nursery:
        router = RuntimeManagerRouter(Turns(nursery, max_active_runs), store, placement, services, agent_factory)
        try:
            yield router
        finally:
            router.turns.accepting, router.turns.suspending = False, will_resume()
