"""One project in memory: its workspace, settings, agent factory and loaded sessions."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from synapse.agent.context import SharedServices, SubAgents
from synapse.contract.errors import ServiceError, SettingsError
from synapse.contract.runs import MODES, Budget, Mode, Run, RunSpec
from synapse.contract.wire.turns import RunOptions
from synapse.models.providers import check_caller, choose_endpoint, secret_variables
from synapse.runtime.placement import Elsewhere, Placement
from synapse.runtime.sessions.limiter import Turns
from synapse.runtime.sessions.session import AgentFactory, SessionRuntime
from synapse.runtime.sessions.subagents import SubAgentRunner
from synapse.settings import PROJECT_FILE, ProjectSettings, load_project_settings
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import ProjectRow, SessionRow
from synapse.store.tables.sessions import StoredSession
from synapse.store.tables.undo_index import UndoIndex
from synapse.workspace.changes.undoing import list_records
from synapse.workspace.paths import PathBoundary, is_within, real_path


class RuntimeManager:
    def __init__(
        self,
        project: ProjectRow,
        store: Store,
        services: SharedServices,
        make_agent: AgentFactory,
        turns: Turns,
        placement: Placement,
    ) -> None:
        self.project, self.project_id, self.root, self.placement = project, project.id, Path(project.path), placement
        self.store, self.services, self.workshop = store, services, services.workshop
        self.subagents: SubAgents = SubAgentRunner(self.session, turns)
        self.make_agent, self.turns = make_agent, turns
        self.allowances: set[tuple[str, str]] = set()
        self.sessions: dict[str, SessionRuntime] = {}
        self.last_used = trio.current_time()
        self._loading = trio.Lock()

    def settings(self) -> ProjectSettings:
        """Read anew each time, so that a change reaches later runs with no restart."""
        if self.placement.reaches(self.root):
            return load_project_settings(self.root, self.project.trusted)
        if self.project.settings is None:
            raise SettingsError(f"No node has read the settings in {self.root} yet. Start one that reaches it.")
        return load_project_settings(self.root, self.project.trusted, self.project.settings)

    def can_run(self, row: SessionRow) -> bool:
        return self.placement.reaches(self.root, row.worktree)

    def require_reach(self, row: SessionRow) -> None:
        """Its worktree would otherwise pass for one that is gone."""
        if not self.can_run(row) and row.node != self.placement.name:
            raise ServiceError("conflict", f"the session's worktree is on the node {row.node}, which is not running")

    def go_to_its_folder(self) -> None:
        self.placement.go_where_it_is(self.project_id, self.root)

    def trust(self, fingerprint: str | None) -> None:
        self.store.trust(self.project_id, fingerprint)
        self.project.trusted = fingerprint

    def workspace(self, row: SessionRow) -> PathBoundary:
        return self.workshop.workspace(row.worktree.root if row.worktree else self.root)

    def usual_mode(self, row: SessionRow) -> Mode | None:
        with suppress(SettingsError):
            return min(self.settings().effective.mode, row.bound_mode or "full", key=MODES.index)
        return None

    def plan(self, row: SessionRow, request: RunOptions[Any], loosest: Mode) -> RunSpec:
        should_be_here = self.can_run(row) or (row.worktree and row.node == self.placement.name)
        if not (root := self.workspace(row).root).is_dir() and should_be_here:
            raise ServiceError("invalid_request", f"the session's folder is gone: {root}")
        found = self.settings()
        settings = found.effective
        endpoint = choose_endpoint(settings, request.model or row.bound_alias)
        env = {str(name): value for name, value in request.env.items()}
        check_caller(settings, endpoint, env)
        ignored = f"Ignored in {PROJECT_FILE} until you run `synapse trust`: {', '.join(found.ignored)}"
        mode = request.mode or min(settings.mode, row.bound_mode or "full", loosest, key=MODES.index)
        budget = Budget(
            request.max_cost, request.max_tokens, request.max_steps, request.timeout_s, settings.budget.daily_cost
        )
        if (budget.max_cost or budget.daily_cost is not None) and not (
            endpoint.prices or endpoint.provider == "openrouter"
        ):
            raise SettingsError(f"A cost cap needs the price of {endpoint.alias}, which is unknown. Set its `price`.")
        if (request.setup or request.until) and mode != "full" and not self.workshop.sandbox.program:
            raise SettingsError("A set-up or check needs the sandbox, or the mode `full`. See `synapse doctor`.")
        return RunSpec(
            setup=request.setup,
            until=request.until,
            attempts=request.attempts,
            budget=budget,
            endpoint=replace(endpoint, effort=request.effort) if request.effort else endpoint,
            mcp=settings.mcp,
            mode=mode,
            root=str(root),
            network=request.network or settings.sandbox.network,
            writable=_writable(self.root, settings.sandbox.writable),
            env={name: value for name, value in env.items() if not name.endswith("_URL")},
            secret_env=secret_variables(settings),
            notices=(ignored,) if found.ignored else (),
        )

    async def share_records(self, thread_id: str) -> None:
        """After its undo records have changed other than by a turn."""
        if node := self.placement.name:
            records = await trio.to_thread.run_sync(list_records, self.workshop.snapshots(self.project_id), thread_id)
            (index := UndoIndex(self.store, node)).forget(self.project_id, thread_id)
            index.note(self.project_id, thread_id, records)

    def allow(self, tool: str, subject: str) -> None:
        self.store.allow(self.project_id, tool, subject)
        self.allowances.add((tool, subject))

    async def session(self, thread_id: str) -> SessionRuntime:
        """The session with this id, loaded or new. A new one is stored only once something changes it."""
        if not (session := self._loaded(thread_id)):
            claim = await self.placement.claim(self.project_id, thread_id)  # outside the lock, so many commit at once
            try:
                async with self._loading:
                    session = self._loaded(thread_id) or await self._load(thread_id)
            finally:
                self.placement.release(claim)
        session.last_used = trio.current_time()
        return session

    async def open_session(self, thread_id: str) -> SessionRuntime:
        session = await self.session(thread_id)
        if not session.row.is_open:
            raise ServiceError("not_found", "the session is not open")
        return session

    async def stored_session(self, thread_id: str) -> SessionRuntime:
        session = await self.session(thread_id)
        if not session.row.exists:
            raise ServiceError("not_found", "no such session")
        return session

    async def add_fork(self, parent: SessionRow, child: SessionRow, turns: Sequence[Run]) -> None:
        async with self._loading:
            try:
                taken = self._loaded(child.thread_id) or await self._load(child.thread_id)
            except Elsewhere:
                taken = None
            if not taken or taken.row.exists:
                raise ServiceError("conflict", "a session with that id already exists")
            self.store.delete_session(taken.row)  # the empty row of one that was only ever opened
            self.unload(taken)
            self.store.fork_session(parent, child, turns)

    def unload(self, session: SessionRuntime) -> None:
        session.log.close()
        session.commands.release()
        if self.sessions.get(session.row.thread_id) is session:
            del self.sessions[session.row.thread_id]
            self.placement.release(session.claim)

    def drop(self, session: SessionRuntime, error: ServiceError) -> None:
        """Unload it whatever it is doing. A request that still has it gets the error."""
        session.log.fail(error)
        self.turns.withdraw(self.project_id, session)
        self.unload(session)

    async def keep_house(self, unused_since: float) -> None:
        for session in list(self.sessions.values()):
            if session.log.error:
                await self.session(session.row.thread_id)  # ends its turn, once the store works again
            elif session.working:
                session.touch()  # so that a restart can tell a long command from an old run
            elif session.last_used <= unused_since and not session.in_use:
                if session.watchers:
                    session.release_memory()
                else:
                    self.unload(session)

    def _loaded(self, thread_id: str) -> SessionRuntime | None:
        session = self.sessions.get(thread_id)
        return None if session is None or session.log.error else session

    async def _load(self, thread_id: str) -> SessionRuntime:
        claim = await self.placement.claim(self.project_id, thread_id)
        try:
            stored = await self.store.read(lambda db: session_table.find_session(db, self.project_id, thread_id))
            session = SessionRuntime(self, stored or StoredSession(SessionRow.new(self.project_id, thread_id)), claim)
            await session.recover(after_failure=thread_id in self.sessions)
        except BaseException:
            self.placement.release(claim)
            raise
        if broken := self.sessions.get(thread_id):
            session.commands = broken.commands
            self.placement.release(broken.claim)
        self.sessions[thread_id] = session
        if broken:
            session.advance()
        return session


def _writable(root: Path, named: Sequence[str]) -> tuple[str, ...]:
    """One inside another is left out, since a command could turn it into a link to anywhere."""
    folders = [Path(os.path.normpath(root / os.path.expanduser(name))) for name in named]
    outer = [each for each in folders if not is_within(each, [root]) and not is_within(each.parent, folders)]
    return tuple(str(real_path(folder)) for folder in outer)
