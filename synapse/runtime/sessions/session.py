"""One session in memory: its row, its log and its queue of runs.

Only `SessionRuntime` changes any of the three. It runs one turn at a time, and leaves each to a `TurnDriver`.

No method awaits between checking that state and changing it, so the state needs no lock. The session's *folder* does.
Making a run's spec takes awaits, and so do an undo and the making or removing of a worktree. The folder lock keeps
them apart, and those that change the folder also need the session to have no run. So the folder in a run's spec is
the session's from the moment that the spec is made until the run has ended.
"""

import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import trio
from msgspec.structs import replace

from synapse.agent.context import ParentCall
from synapse.agent.conversation import Conversation, Turn
from synapse.contract import events
from synapse.contract.errors import ServiceError
from synapse.contract.events import Actor
from synapse.contract.runs import Endpoint, Mode, Run, RunSpec, Worktree
from synapse.contract.values import json_size, new_id, now_us
from synapse.runtime.placement import Claim
from synapse.runtime.sessions.driver import TurnDriver
from synapse.runtime.sessions.replay import LoadedSession, QueuedRun, replay
from synapse.runtime.sessions.services import DaemonServices, ProjectServices
from synapse.store.tables.rows import SessionRow
from synapse.tasks import Signal

log = logging.getLogger(__name__)

MAX_QUEUED_TURNS = 256
MAX_STEERING_MESSAGES = 64
MAX_WAITING_BYTES = 8 * 1024**2  # of queued prompts, and again of steering messages
RESUME_WITHIN_S = 15 * 60
MAX_CRASHES = 3


class SessionRuntime:
    """A loaded session. It is *busy* while it has an unfinished run, and *working* while a driver drives one."""

    def __init__(self, loaded: LoadedSession, claim: Claim, daemon: DaemonServices, project: ProjectServices) -> None:
        self.claim = claim
        self.log = daemon.store.open_log(loaded.stored, on_break=self._stop_driver)
        self.log.turn_lengths.update(loaded.turn_lengths)
        self.active = loaded.active  # the run that has started and not ended
        self.is_within_reach = True  # whether this node reaches its folder, as its manager last found
        self.watchers = 0
        self.last_used = trio.current_time()
        self._daemon = daemon
        self._project = project
        self._turns = daemon.turns
        self._queue = deque(loaded.queue)
        self._conversation = loaded.conversation
        self._driver: TurnDriver | None = None
        self._driver_ended = Signal()
        self._parent: ParentCall | None = None  # while a call of another run has this session as its sub-agent
        self._folder_lock = trio.Lock()
        self._pins = 0
        self._told_to_wait: str | None = None  # the latest run that was told that it waits for a node

    @property
    def row(self) -> SessionRow:
        return self.log.row

    @property
    def conversation(self) -> Conversation:
        """It is loaded whenever the session is busy."""
        assert self._conversation is not None
        return self._conversation

    @property
    def queued(self) -> list[Run]:
        return [each.run for each in self._queue]

    @property
    def unfinished(self) -> list[Run]:
        """The queued runs, then the active one."""
        return [*self.queued, self.active] if self.active else self.queued

    @property
    def busy(self) -> bool:
        return bool(self.active or self._queue)

    @property
    def working(self) -> bool:
        return self._driver is not None

    @property
    def waits_for_room(self) -> bool:
        return bool(self._queue) and not self.active

    def require_open(self) -> None:
        if not self.row.is_open:
            raise ServiceError("not_found", "the session is not open")

    def require_stored(self) -> None:
        if not self.row.exists:
            raise ServiceError("not_found", "no such session")

    # Staying in memory

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Keep the session from being unloaded as idle, or moved to another node."""
        self._pins += 1
        try:
            yield
        finally:
            self._pins -= 1

    def is_at_rest_since(self, moment: float) -> bool:
        """Whether nothing has used it since then, or uses it now. Then it could be loaded anew with no loss."""
        return self.last_used <= moment and not self.working and not self._pins

    async def load_conversation(self) -> None:
        if self._conversation is None:
            row = self.row
            replayed = await self._daemon.store.read(lambda db: replay(db, row))
            self._conversation = self._conversation or replayed

    def forget_conversation(self) -> None:
        """Have it replayed when it is next needed. The session must not be busy."""
        self._conversation = None

    def release_memory(self) -> None:
        """For an idle session that stays loaded because it is watched."""
        self.log.drop_tail()
        if not self.busy and self.log.is_all_stored:
            self.forget_conversation()

    # The row

    def touch(self, **changes: Any) -> None:
        """Store changes to the row as the session's latest activity, here on this node."""
        if self.is_within_reach:
            changes["node"] = self._daemon.placement.name
        self._change_row(updated_us=now_us(), **changes)

    def open(self) -> None:
        self._change_row(is_open=True)

    def mark_closed(self) -> None:
        self._change_row(is_open=False)

    def create(self, title: str | None) -> None:
        self.touch(listed=True, title=title or self.row.title)

    def rename(self, title: str) -> None:
        self.touch(title=title)

    def bind_model(self, endpoint: Endpoint) -> None:
        self.touch(bound_alias=endpoint.alias, alias=endpoint.alias, model=endpoint.model)

    def remember_choices(self, alias: str | None, mode: Mode | None) -> None:
        """Keep what a caller chose for one run, if anything, for the later ones."""
        self._change_row(bound_alias=alias or self.row.bound_alias, bound_mode=mode or self.row.bound_mode)

    def set_worktree(self, worktree: Worktree | None) -> None:
        assert self._folder_lock.locked()
        assert not self.busy
        self.touch(worktree=worktree)

    def _change_row(self, **changes: Any) -> None:
        self.log.save_row(replace(self.row, **changes))

    # The folder

    @property
    def is_folder_locked(self) -> bool:
        return self._folder_lock.locked()

    @asynccontextmanager
    async def folder_locked(self) -> AsyncIterator[None]:
        """Wait for the folder lock. No run is submitted while it is held, though there may be some already."""
        async with self._folder_lock:
            self.log.check_writable()  # whoever had the lock may have closed or deleted the session
            yield

    @contextmanager
    def exclusive(self, code: str = "conflict") -> Iterator[None]:
        """Have the folder with no run in it, or be refused at once with that code. A submit waits for the block.

        A request is cancelled when its client leaves or the daemon stops. So the block must shield itself from its
        first change on, or it would leave the folder half changed.
        """
        if self.busy or self._folder_lock.locked():
            raise session_is_busy(code)
        self.log.check_writable()
        self._folder_lock.acquire_nowait()
        try:
            yield
        finally:
            self._folder_lock.release()

    # What clients ask of runs

    async def submit(
        self,
        prompt: events.TurnQueued,
        make_spec: Callable[[], Awaitable[RunSpec]],
        actor: Actor,
        *,
        queue: bool = False,
    ) -> Run:
        """Start a run, or queue it. `make_spec` is called with the folder locked."""
        async with self.folder_locked():
            await self.load_conversation()
            spec = await make_spec()
            self._check_accepting()
            self.advance()  # a run that an earlier daemon left comes first
            self._check_room_in_queue(may_wait=queue)

            parent_id = self._parent.context.run_id if self._parent else None
            run = Run(new_id(), spec, now_us(), parent_id=parent_id, actor=actor)
            self.touch(listed=not self._parent, is_open=True)
            if self._parent or (not self.busy and self.is_within_reach and self._is_admitted()):
                self._begin(run, prompt)
            else:
                self.log.append(run, prompt, actor)
                self._queue.append(QueuedRun(run, prompt))
                self.advance()
            return run

    def cancel(self, turn_id: str, reason: str, actor: Actor = "system") -> bool:
        """Cancel a queued run at once, or ask the active one to stop. False if that had been asked already."""
        for queued in self._queue:
            if queued.run.id == turn_id:
                self.log.append(queued.run, events.TurnCancelled(), actor)
                self._queue.remove(queued)
                return True
        is_first_request = not self._turn(turn_id).cancel_requested
        if is_first_request:
            self._emit(events.CancelRequested(reason), actor)
        if not self.working and self._turns.accepting:
            self._start_driver()  # which only wraps up
        self._stop_driver()
        return is_first_request

    async def cancel_all(self, reason: str, actor: Actor = "system") -> None:
        """Cancel every run, and wait until all have ended."""
        while self.busy and not self.log.error:
            for run in self.unfinished:
                self.cancel(run.id, reason, actor)
            await self.log.changed.wait()

    def steer(self, turn_id: str, text: str, actor: Actor) -> int:
        """Add a message for the model's next call. Gives how many now wait for that."""
        turn = self._turn(turn_id)
        if turn.cancel_requested or (self._driver and self._driver.is_wrapping_up):
            raise ServiceError("steering_unavailable", "the turn is ending")
        if len(turn.steering) >= MAX_STEERING_MESSAGES or sum(map(json_size, turn.steering)) > MAX_WAITING_BYTES:
            raise ServiceError("steering_unavailable", f"{len(turn.steering)} messages already wait for the model")
        self._emit(events.UserMessage(text, steering=True), actor)
        return len(turn.steering)

    def pending_actions(self, turn_id: str) -> list[events.Action]:
        turn = self._turn(turn_id)
        if self.working or not turn.asking:
            raise ServiceError("no_active_turn", "the turn is not waiting for an approval")
        return turn.asking

    def decide(self, turn_id: str, decisions: list[events.Decision], actor: Actor = "agent") -> None:
        """Answer the turn's question, and go on with it."""
        actions = self.pending_actions(turn_id)
        if len(decisions) != len(actions):
            raise ServiceError("no_active_turn", f"the turn waits for {len(actions)} decisions, not {len(decisions)}")
        self._check_accepting()
        if not self._can_run_here():
            raise ServiceError("conflict", "no running node reaches the session's folder; answer once one does")
        self._emit(events.ApprovalResolved(decisions), actor)
        self.touch()
        for action, decision in zip(actions, decisions, strict=True):
            if decision.kind == "allow_always":
                self._daemon.store.allow(self.row.project_id, *action.grant)
                self._project.allowances.add(action.grant)
        self._start_driver()

    def expect_active(self, turn_id: str) -> Run:
        """The active run, if it is the one that the caller means."""
        if self.active is None:
            raise ServiceError("no_active_turn", "the session has no turn in progress")
        if self.active.id != turn_id:
            raise ServiceError("turn_mismatch", "another turn is in progress")
        return self.active

    def _turn(self, turn_id: str) -> Turn:
        self.expect_active(turn_id)
        return self.conversation.turn

    def _check_accepting(self) -> None:
        if not self._turns.accepting:
            raise ServiceError("closed", "the daemon is stopping")

    def _check_room_in_queue(self, *, may_wait: bool) -> None:
        if self.busy and not may_wait:
            raise ServiceError("conflict", "the session is busy with another turn; wait, or submit with `queue`")
        waiting_bytes = sum(json_size(each.prompt.text) for each in self._queue)
        if len(self._queue) >= MAX_QUEUED_TURNS or waiting_bytes > MAX_WAITING_BYTES:
            message = f"{len(self._queue)} turns are already queued in this session, which is full"
            raise ServiceError("conflict", message)

    # As a sub-agent's session

    @contextmanager
    def working_for(self, parent: ParentCall, root_id: int) -> Iterator[None]:
        """Let this session's run go on for that call. `root_id` names the user's session at the top."""
        if self.row.root_id is None:
            self._change_row(root_id=root_id)
        self._parent = parent
        try:
            yield
        finally:
            self._parent = None

    async def wait_for_driver(self) -> None:
        """Wait until the turn has ended or paused."""
        while self.working:
            await self._driver_ended.wait()

    # A run's life

    def advance(self) -> None:
        """Go on with a turn that an earlier daemon left, end one that is overdue, or start the next queued one."""
        is_orphaned_subagent = self.row.root_id and not self._parent
        if self.working or is_orphaned_subagent or self.log.error or not self._turns.accepting:
            return
        if not self._can_run_here():
            self._say_why_it_waits()
        elif self.active is None:
            if self._queue and self._is_admitted():
                queued = self._queue.popleft()
                self._begin(queued.run, queued.prompt)
        elif self.active.status == "running":
            self._resume()
        elif self.active.deadline_us is not None and self.active.deadline_us <= now_us():
            self._start_driver()  # which finds that the time is up, and wraps up

    def end_if_unable_to_resume(self, *, store_failed: bool) -> None:
        """Just after loading, end a turn that the log shows as running, unless it is one that may go on."""
        if self.active is None or self.active.status != "running":
            return
        turn = self.conversation.turn
        crashes = turn.crashes if turn.suspended else turn.crashes + 1
        down_for_s = (now_us() - self.row.updated_us) / 1e6
        if store_failed:
            self._record_outcome(_interrupted("the store failed"))
        elif crashes >= MAX_CRASHES:
            self._record_outcome(_interrupted(f"the daemon died {MAX_CRASHES} times"))
        elif down_for_s > RESUME_WITHIN_S and not self.active.parent_id:  # a sub-agent goes on if its parent does
            self._record_outcome(_interrupted(f"the daemon was down for over {RESUME_WITHIN_S // 60} minutes"))

    def _can_run_here(self) -> bool:
        return self.is_within_reach or self._parent is not None

    def _is_admitted(self) -> bool:
        return self._turns.admit(self.row.project_id, self)

    def _say_why_it_waits(self) -> None:
        run = self._queue[-1].run if self._queue else self.active
        if run and run.id != self._told_to_wait:
            self._told_to_wait = run.id
            self.log.append(run, events.Notice(f"Waiting for a node that reaches {run.spec.root}; none is running."))

    def _begin(self, run: Run, prompt: events.TurnQueued) -> None:
        spec = run.spec
        run.number = self.row.turns + 1
        if spec.budget.timeout_s and not run.parent_id:
            run.deadline_us = now_us() + int(spec.budget.timeout_s * 1e6)
        self.touch(turns=run.number, last_error=None, alias=spec.endpoint.alias, model=spec.endpoint.model)
        self.active = run
        self._emit(events.ActivityStarted())
        self._emit(events.UserMessage(prompt.text, images=prompt.images), run.actor)
        for notice in spec.notices:
            self._emit(events.Notice(notice))
        self._start_driver()

    def _resume(self) -> None:
        self._close_loose_ends(goes_on=True)
        self._emit(events.TurnResumed(after_crash=not self.conversation.turn.suspended))
        self.touch()
        self._start_driver()

    def _start_driver(self) -> None:
        assert self.active is not None
        self._driver = TurnDriver(
            self.active, self._parent, self.conversation, self.log, self._emit, self._daemon, self._project
        )
        if self.conversation.turn.cancel_requested:
            self._driver.stop()
        self._turns.start(self._drive, takes_place=not self.row.root_id)

    def _stop_driver(self) -> None:
        if self._driver:
            self._driver.stop()

    async def _drive(self) -> None:
        assert self._driver is not None
        outcome = None  # which it stays if the daemon stops
        try:
            outcome = await self._driver.drive()
        finally:
            # Appending never yields, so this needs no shield while the daemon is stopping.
            self._driver = None
            self.last_used = trio.current_time()
            self._driver_ended.notify()
            if not self.log.error:
                self._after_driver(outcome)

    def _after_driver(self, outcome: events.Outcome | None) -> None:
        if outcome is None and self._turns.suspending:
            self._close_loose_ends(goes_on=True)
            self._emit(events.TurnSuspended())
            self.touch()
        else:
            self._record_outcome(outcome or _interrupted("the daemon was stopped"))
            self.advance()

    def _record_outcome(self, outcome: events.Outcome) -> None:
        """Record a pause or an ending. After an ending, the session is free before any client hears of it."""
        assert self.active is not None
        run = self.active
        turn = self.conversation.turn
        if turn.cancel_requested:
            outcome = events.TurnCancelled()
        if isinstance(outcome, events.Ending):
            self._close_loose_ends(goes_on=False)
            self._emit(events.ActivityStopped())
            self._emit(_with_totals(outcome, run, turn))
            self.touch(last_status=run.status, last_error=outcome.error)
            self.active = None
        else:
            self._emit(_with_totals(outcome, run, turn))
            self.touch()
        log.info("run %s: %s", run.id, run.status)

    def _close_loose_ends(self, *, goes_on: bool) -> None:
        for payload in self.conversation.loose_ends(goes_on=goes_on):
            self._emit(payload, "system")

    def _emit(self, payload: events.Payload, actor: Actor | None = None) -> None:
        """Append an event to the active run, and bring the conversation and the row up to date with it."""
        assert self.active is not None
        self.log.append(self.active, payload, actor)
        self.conversation.apply(self.active.id, payload)
        if isinstance(payload, events.UsageUpdated):
            self.touch(
                usage=self.row.usage + payload.last,
                context_tokens=payload.context_tokens or self.row.context_tokens,
                context_size=payload.context_size,
            )
        elif isinstance(payload, events.ContextCompacted):
            self.touch(context_tokens=payload.tokens_after)


def session_is_busy(code: str = "conflict") -> ServiceError:
    return ServiceError(code, "the session is busy; wait for its turn to end, or cancel that")


def _interrupted(cause: str) -> events.TurnFailed:
    return events.TurnFailed(error=f"{cause} while this turn was running", reason="interrupted")


def _with_totals(outcome: events.Outcome, run: Run, turn: Turn) -> events.Outcome:
    elapsed_us = max(now_us() - (run.started_us or 0), 0)
    return replace(
        outcome,
        final_text=turn.answer,
        tool_calls=turn.tool_calls,
        input_tokens=turn.usage.turn_input,
        output_tokens=turn.usage.turn_output,
        cache_tokens=turn.usage.turn_cache,
        cost_usd=turn.usage.turn_cost_usd,
        compact_events=turn.compactions,
        elapsed_s=round(elapsed_us / 1e6, 3),
    )
