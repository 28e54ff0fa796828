"""One project in memory: its settings, its agent factory and its loaded sessions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from synapse.contract import events
from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError, SettingsError
from synapse.contract.ports import Principal
from synapse.contract.runs import Mode, Run, RunSpec
from synapse.contract.wire.turns import RunOptions, SubmitTurn
from synapse.runtime.placement import Elsewhere
from synapse.runtime.sessions.replay import load_session
from synapse.runtime.sessions.services import AgentFactory, DaemonServices, ProjectServices
from synapse.runtime.sessions.session import SessionRuntime, session_is_busy
from synapse.runtime.sessions.specs import build_spec
from synapse.runtime.sessions.subagents import SubAgentRunner
from synapse.settings import ProjectSettings, load_project_settings
from synapse.store.tables.rows import ProjectRow, SessionRow
from synapse.store.tables.undo_index import UndoIndex


class RuntimeManager:
    """Loads and unloads the sessions of one project, and makes the specs of their runs."""

    def __init__(self, project: ProjectRow, daemon: DaemonServices, make_agent: AgentFactory) -> None:
        self.project = project
        self.project_id = project.id
        self.make_agent = make_agent
        self.sessions: dict[str, SessionRuntime] = {}  # by thread id
        self.last_used = trio.current_time()
        self._daemon = daemon
        self._store = daemon.store
        self._placement = daemon.placement
        self._workspaces = daemon.workspaces
        self._services = ProjectServices(make_agent, SubAgentRunner(self.session, daemon.turns), allowances=set())
        self._loading = trio.Lock()
        self._pins = 0

    def refresh(self, project: ProjectRow, allowances: set[tuple[str, str]]) -> None:
        """Take in what the store holds of the project."""
        self.project = project
        self._services.allowances.update(allowances)

    def workspace_root(self, row: SessionRow) -> str:
        """The folder that the session works in."""
        return row.worktree.root if row.worktree else self.project.path

    # Settings

    async def settings(self) -> ProjectSettings:
        """They are read anew each time, so that a change reaches later runs with no restart."""
        return self._settings_in(await self._describe_folder())

    async def default_mode(self) -> Mode | None:
        """None while the settings are broken."""
        try:
            settings = await self.settings()
        except SettingsError:
            return None
        return settings.effective.mode

    def trust(self, fingerprint: str | None) -> None:
        self._store.trust(self.project_id, fingerprint)
        self.project = replace(self.project, trusted=fingerprint)

    async def _describe_folder(self) -> port.Folder:
        return await self._workspaces.call(port.DescribeFolder(self.project.path))

    def _settings_in(self, folder: port.Folder) -> ProjectSettings:
        path = self.project.path
        is_here = not self._placement.is_shared or (folder.exists and self._placement.serves(self.project))
        if is_here:
            if folder.settings_problem:
                raise SettingsError(folder.settings_problem)
            return load_project_settings(path, folder.settings, self.project.trusted)
        if self.project.settings is None:
            raise SettingsError(f"No node has read the settings in {path} yet. Start one that reaches it.")
        return load_project_settings(path, msgspec.json.decode(self.project.settings), self.project.trusted)

    # Runs

    async def submit(
        self, session: SessionRuntime, request: SubmitTurn, images: list[events.Image], caller: Principal
    ) -> Run:
        async def make_spec() -> RunSpec:
            await self.check_reach([session])
            spec = await self.make_spec(session.row, request, caller.loosest_mode)
            spec = replace(spec, compact=request.compact, mcp=request.mcp | spec.mcp)
            if request.worktree and not session.row.worktree:  # only now, so that a refused run leaves no worktree
                await self._add_worktree(session)
                spec = replace(spec, root=self.workspace_root(session.row))
            return spec

        prompt = events.TurnQueued(request.text, images)
        return await session.submit(prompt, make_spec, caller.actor, queue=request.queue)

    async def make_spec(self, row: SessionRow, options: RunOptions[Any], loosest_mode: Mode) -> RunSpec:
        """The spec that a run with these options would get in that session now."""
        folder = await self._describe_folder()
        await self._check_workspace_exists(row, folder)
        settings = self._settings_in(folder)
        writable = settings.effective.sandbox.writable
        if writable:
            writable = await self._workspaces.call(port.ResolveWritable(self.project.path, writable))
        return build_spec(
            options,
            row,
            settings,
            loosest_mode=loosest_mode,
            root=self.workspace_root(row),
            writable=writable,
            has_sandbox=folder.has_sandbox,
        )

    async def _check_workspace_exists(self, row: SessionRow, project_folder: port.Folder) -> None:
        """In a cluster, a folder that is not here may be on another node, unless it is this node's worktree."""
        if row.worktree:
            should_be_here = not self._placement.is_shared or row.node == self._placement.name
            is_gone = should_be_here and not await self._exists(row.worktree.root)
        else:
            is_gone = not self._placement.is_shared and not project_folder.exists
        if is_gone:
            raise ServiceError("invalid_request", f"the session's folder is gone: {self.workspace_root(row)}")

    async def _add_worktree(self, session: SessionRuntime) -> None:
        if session.busy:
            raise session_is_busy()
        session.set_worktree(await self._workspaces.call(port.CreateWorktree(self.project_id, self.project.path)))

    # A cluster's folders

    async def reaches_project(self) -> bool:
        if not self._placement.is_shared:
            return True
        return self._placement.serves(self.project) and await self._exists(self.project.path)

    async def check_reach(self, sessions: Iterable[SessionRuntime]) -> None:
        """Find out anew whether this node reaches the folder of each of these sessions."""
        if self._placement.is_shared:
            reaches_project = await self.reaches_project()
            for session in sessions:
                worktree = session.row.worktree
                session.is_within_reach = reaches_project and (not worktree or await self._exists(worktree.root))

    async def share_undo_records(self, thread_id: str) -> None:
        """Tell the other nodes of a session's undo records, after something other than a run has changed them."""
        if node := self._placement.name:
            records = await self._workspaces.call(port.ListRecords(self.project_id, thread_id))
            index = UndoIndex(self._store, node)
            index.forget(self.project_id, thread_id)
            index.note(self.project_id, thread_id, records)

    async def _exists(self, folder: str) -> bool:
        return await self._workspaces.call(port.FolderExists(folder))

    # Loading and unloading

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Keep the project from being unloaded as idle, which would let a second manager load the same sessions."""
        self._pins += 1
        try:
            yield
        finally:
            self._pins -= 1

    def is_unused_since(self, moment: float) -> bool:
        return self.last_used <= moment and not self.sessions and not self._pins

    async def session(self, thread_id: str) -> SessionRuntime:
        """The session with this id, or a new one, which is stored only once something changes it.

        In a cluster this raises `Elsewhere` if another node has the session.
        """
        session = self._loaded(thread_id)
        if session is None:
            with self.pinned():
                # Claimed before the lock too, so that the claims of many sessions share one commit.
                claim = await self._placement.claim(self.project_id, thread_id)
                try:
                    async with self._loading:
                        session = self._loaded(thread_id) or await self._load(thread_id)
                finally:
                    self._placement.release(claim)
        session.last_used = trio.current_time()
        return session

    async def add_fork(self, parent: SessionRuntime, child: SessionRow, turns: Sequence[Run]) -> None:
        """Store a new session with copies of these turns, unless its id is taken."""
        id_is_taken = ServiceError("conflict", "a session with that id already exists")
        async with self._loading:
            try:
                existing = self._loaded(child.thread_id) or await self._load(child.thread_id)
            except Elsewhere:
                raise id_is_taken from None
            if existing.row.exists or existing.is_folder_locked:  # a first submit may be making its worktree
                raise id_is_taken
            parent.log.check_writable()  # if it was deleted meanwhile, there is nothing to copy
            self._store.delete_session(existing.row)  # a session that was only opened and closed has left a row
            self.unload(existing)
            self._store.fork_session(parent.row, child, turns)

    def unload(self, session: SessionRuntime) -> None:
        session.log.close()
        self._daemon.turns.withdraw(self.project_id, session)
        if self.sessions.get(session.row.thread_id) is session:
            del self.sessions[session.row.thread_id]
            self._placement.release(session.claim)

    def drop(self, session: SessionRuntime, error: ServiceError) -> None:
        """Unload a session whatever it is doing. Whoever still has it gets the error."""
        session.log.fail(error)
        self.unload(session)

    async def keep_house(self, unused_since: float, sessions_with_jobs: set[int]) -> None:
        """Unload the sessions that have been idle since then, and look after the others."""
        for thread_id in list(self.sessions):
            session = self.sessions.get(thread_id)
            if session is None:
                continue
            if session.log.error:
                await self.session(thread_id)  # which ends its turn, once the store works again
            elif session.working:
                session.touch()  # so that the next daemon can tell a long command from a run of long ago
            elif session.waits_for_room or session.row.id in sessions_with_jobs:
                continue
            elif session.is_at_rest_since(unused_since):
                await self._evict(session)

    async def _evict(self, session: SessionRuntime) -> None:
        if session.watchers:
            session.release_memory()
        else:
            self.unload(session)
            await self._workspaces.call(port.ReleaseSession(session.row.id))

    def _loaded(self, thread_id: str) -> SessionRuntime | None:
        """None also if its log is broken, so that it is loaded anew."""
        session = self.sessions.get(thread_id)
        if session is None or session.log.error:
            return None
        return session

    async def _load(self, thread_id: str) -> SessionRuntime:
        claim = await self._placement.claim(self.project_id, thread_id)
        try:
            loaded = await self._store.read(lambda db: load_session(db, self.project_id, thread_id))
            session = SessionRuntime(loaded, claim, self._daemon, self._services)
            await self.check_reach([session])
            broken = self.sessions.get(thread_id)
            session.end_if_unable_to_resume(store_failed=broken is not None)
        except BaseException:
            self._placement.release(claim)
            raise
        self.sessions[thread_id] = session
        if broken:
            self._placement.release(broken.claim)
            session.advance()
        return session
