"""Driving a turn: running the agent from where the log stands to an ending or a pause, and wrapping up after it."""

import logging
from collections.abc import Callable

import trio

from synapse.agent.context import ParentCall, SharedLimits, ToolContext
from synapse.agent.conversation import Conversation
from synapse.agent.workspace import RunWorkspace
from synapse.contract import events
from synapse.contract.errors import ModelError, RunStopped, StoreError, ToolError
from synapse.contract.runs import Run
from synapse.contract.values import now_us, today
from synapse.contract.workspace_port import ListedRecord, RunScope
from synapse.runtime.sessions.services import DaemonServices, ProjectServices
from synapse.store.log import SessionLog
from synapse.store.tables import sessions as session_table
from synapse.store.tables.attachments import Attachments
from synapse.store.tables.undo_index import UndoIndex

log = logging.getLogger(__name__)

MAX_UNSTORED_EVENTS = 64


class TurnDriver:
    """Drives one run once. A run that pauses, or outlives its daemon, gets a new driver when it goes on.

    It is the agent's `TurnLog`. It changes nothing of the session itself: events go through the session's `emit`, and
    the session records the outcome that `drive` gives.
    """

    def __init__(
        self,
        run: Run,
        parent: ParentCall | None,
        conversation: Conversation,
        session_log: SessionLog,
        emit: Callable[[events.Payload], None],
        daemon: DaemonServices,
        project: ProjectServices,
    ) -> None:
        self.conversation = conversation
        self.is_wrapping_up = False
        self._run = run
        self._parent = parent
        self._log = session_log
        self._row = session_log.row
        self._emit = emit
        self._daemon = daemon
        self._project = project
        self._attachments = Attachments(daemon.store, self._row)
        self._agent_scope = trio.CancelScope()

    def stop(self) -> None:
        """Cancel the agent, also if it has not begun. The wrapping up still happens."""
        self._agent_scope.cancel()

    async def drive(self) -> events.Outcome:
        """How the turn has ended or paused. Only the daemon's stop, which cancels this, leaves it with no outcome."""
        context = self._context()
        outcome = await self._run_agent(context)
        if isinstance(outcome, events.Ending) or self.conversation.turn.cancel_requested:
            self.is_wrapping_up = True
            try:
                await self._wrap_up(context)
            except Exception as error:
                return self._broke(error)
        return outcome

    async def _run_agent(self, context: ToolContext) -> events.Outcome:
        try:
            with self._agent_scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._daemon.turns.stagger_start()
                if not self._run.parent_id:
                    await context.workspace.begin()
                is_done = await self._project.make_agent(context).run()
                return events.TurnCompleted() if is_done else events.TurnWaitingApproval()
        except (ModelError, ToolError) as error:
            return events.TurnFailed(error=str(error))
        except RunStopped as error:
            return events.TurnFailed(error=str(error), reason=error.reason)
        except Exception as error:
            return self._broke(error)
        return events.TurnCancelled()  # on request, or because its log broke, and then no outcome is recorded

    async def _wrap_up(self, context: ToolContext) -> None:
        try:
            await self._project.subagents.end_all(context)
        finally:
            if not self._run.parent_id:  # a sub-agent's changes and jobs are those of the run at the top
                await context.workspace.finish(stop_jobs=self._was_cut_short())

    def _was_cut_short(self) -> bool:
        """A cancel or a timeout also ends the jobs that the run has left running."""
        deadline_us = self._run.deadline_us
        return self.conversation.turn.cancel_requested or (deadline_us is not None and deadline_us <= now_us())

    def _broke(self, error: Exception) -> events.TurnFailed:
        if not isinstance(error, StoreError):  # which the store has logged
            log.error("run %s broke", self._run.id, exc_info=error)
        return events.TurnFailed(error=f"internal error ({type(error).__name__}); see daemon.log")

    def _context(self) -> ToolContext:
        if self._parent:
            workspace = self._parent.context.workspace
            limits = self._parent.context.limits
        else:
            workspace = RunWorkspace(self._daemon.workspaces, self._scope(), self)
            limits = SharedLimits(self._run.deadline_us)
        return ToolContext(
            project_id=self._row.project_id,
            thread_id=self._row.thread_id,
            run_id=self._run.id,
            spec=self._run.spec,
            log=self,
            workspace=workspace,
            limits=limits,
            services=self._daemon.for_tools,
            subagents=self._project.subagents,
            parent=self._parent,
        )

    def _scope(self) -> RunScope:
        spec = self._run.spec
        return RunScope(
            project_id=self._row.project_id,
            session_id=self._row.id,
            thread_id=self._row.thread_id,
            run_id=self._run.id,
            root=spec.root,
            mode=spec.mode,
            network=spec.network,
            writable=spec.writable,
            env=spec.env,
            secret_env=spec.secret_env,
        )

    # The agent's `TurnLog`

    def emit(self, payload: events.Payload) -> None:
        self._emit(payload)
        if isinstance(payload, events.TurnChanges):
            self._index_undo_record()

    async def flush(self) -> None:
        await self._log.flush()

    async def keep_up(self) -> None:
        if self._log.appended - self._log.stored > MAX_UNSTORED_EVENTS:
            await self._log.flush()

    def is_allowed(self, grant: tuple[str, str]) -> bool:
        return grant in self._project.allowances

    async def keep_image(self, name: str, mime: str, content: bytes) -> events.Image:
        return await self._attachments.add(name, mime, content)

    async def image_content(self, image: events.Image) -> bytes:
        return await self._attachments.content(image.attachment_id)

    async def spent_today(self) -> float:
        models = await self._daemon.store.read(lambda db: session_table.spending(db, self._row.project_id, today()))
        return sum(each.cost_usd or 0 for each in models)

    def _index_undo_record(self) -> None:
        """In a cluster, tell the other nodes that this one can undo the run."""
        if node := self._daemon.placement.name:
            record = ListedRecord(self._run.id, self._run.spec.root, "undo", now_us())
            UndoIndex(self._daemon.store, node).note(self._row.project_id, self._row.thread_id, [record])
