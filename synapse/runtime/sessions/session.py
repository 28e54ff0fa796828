"""One session in memory: it alone appends to its log, and it runs one turn at a time."""

import logging
import math
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import trio

from synapse.agent.context import SharedServices, SubAgents, ToolContext
from synapse.agent.conversation import Conversation, Turn
from synapse.agent.turn import AgentTurnRuntime
from synapse.agent.workspace import Bench
from synapse.contract import events
from synapse.contract.errors import ModelError, RunStopped, ServiceError, StoreError
from synapse.contract.events import Actor, Image
from synapse.contract.runs import Mode, Run, RunSpec
from synapse.contract.values import iso, json_size, new_id, now_us, one_line, today
from synapse.contract.wire.sessions import View, ViewStatus
from synapse.runtime.placement import Claim, Placement
from synapse.runtime.sessions.limiter import Turns
from synapse.runtime.sessions.replay import replay
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.attachments import Attachments
from synapse.store.tables.rows import SessionRow
from synapse.store.tables.sessions import StoredSession
from synapse.store.tables.undo_index import UndoIndex
from synapse.tasks import Signal
from synapse.workspace.paths import shown

log = logging.getLogger(__name__)

MAX_QUEUED_TURNS = 256
MAX_STEERING_MESSAGES = 64
MAX_WAITING_BYTES = 8 * 1024**2  # of queued prompts, and again of steering messages
MAX_UNSTORED_EVENTS = 64
RESUME_WITHIN_S = 15 * 60
MAX_CRASHES = 3

AgentFactory = Callable[[ToolContext], AgentTurnRuntime]


class Host(Protocol):
    """What a session needs of its project's manager."""

    store: Store
    services: SharedServices
    subagents: SubAgents
    turns: Turns
    make_agent: AgentFactory
    allowances: set[tuple[str, str]]
    placement: Placement

    def can_run(self, row: SessionRow) -> bool: ...

    def allow(self, tool: str, subject: str) -> None: ...

    def usual_mode(self, row: SessionRow) -> Mode | None: ...


class SessionRuntime:
    """No method awaits between checking the state and changing it, so none needs a lock."""

    def __init__(self, host: Host, stored: StoredSession, claim: Claim) -> None:
        self._host, self.claim = host, claim
        self.row = stored.row
        self.log = host.store.open_log(stored, on_break=self._stop_agent)
        self.active = next((run for run in stored.unfinished if run.status != "queued"), None)
        self.queue = deque(run for run in stored.unfinished if run.status == "queued")
        self.commands = host.services.workshop.commands(self.row.project_id, self.row.id)
        self.attachments = Attachments(host.store, self.row)
        self.parent: tuple[ToolContext, str] | None = None  # while a call of another run drives this one
        self.watchers = 0
        self.last_used = trio.current_time()
        self._conversation: Conversation | None = None if stored.latest_sequence else Conversation()
        self._agent_scope: trio.CancelScope | None = None
        self._wrapping_up = self._held = False
        self._released = Signal()
        self._told_to_wait: str | None = None  # the latest Run that was

    @property
    def busy(self) -> bool:
        return bool(self.active or self.queue)

    @property
    def working(self) -> bool:
        return self._agent_scope is not None

    @property
    def in_use(self) -> bool:
        return self.working or self._held or bool(self.commands.running or (self.queue and not self.active))

    @property
    def can_move(self) -> bool:
        return not (self.working or self._held or self.commands.running) and self.log.stored == self.log.appended

    @contextmanager
    def held(self, code: str = "conflict") -> Iterator[None]:
        """Keep turns from starting while something else changes the session's files."""
        if self.busy or self._held:
            raise ServiceError(code, "the session is busy; wait for its turn to end, or cancel that")
        self._held = True
        try:
            yield
        finally:
            self._held = False
            self._released.notify()

    def view(self) -> View:
        row = self.row
        return View(
            project_id=row.project_id,
            thread_id=row.thread_id,
            status=self._status(),
            active_turn_id=self.active.id if self.active else None,
            queued_turn_ids=[run.id for run in self.queue],
            latest_sequence=self.log.appended,
            usage=row.usage,
            last_error=row.last_error,
            last_activity_at=iso(row.updated_us),
            active_model=row.alias,
            model=row.model,
            context_tokens=row.context_tokens,
            context_size=row.context_size,
            mode=self.active.spec.mode if self.active else self._host.usual_mode(row),
        )

    def _status(self) -> ViewStatus:
        if self.active is None:
            ended: dict[str | None, ViewStatus] = {
                "cancelled": "cancelled",
                "failed": "failed",
                "interrupted": "failed",
            }
            return "queued" if self.queue else ended.get(self.row.last_status, "idle")
        if self.active.status == "waiting":
            return "waiting_approval"
        return "cancelling" if self.conversation.turn.cancel_requested else "running"

    def touch(self) -> None:
        """Store the row's changes, as the session's latest activity."""
        self.row.updated_us = now_us()
        self.log.save_row()
        if self.row.node != self._host.placement.name and self._host.can_run(self.row):
            self.row.node = self._host.placement.name

    # Loading

    async def load_conversation(self) -> None:
        """Only a turn needs it, so opening a long session costs no more than opening a new one."""
        if self._conversation is None:
            session_id, turns, queue = self.row.id, self.row.turns, list(self.queue)
            loaded, lengths = await self._host.store.read(lambda db: replay(db, session_id, turns, queue))
            if self._conversation is None:
                self._conversation = loaded
                self.log.turn_lengths.update(lengths)

    async def recover(self, *, after_failure: bool) -> None:
        """End a turn that the store shows as running, unless it is one that may go on."""
        if self.busy:
            await self.load_conversation()
        if not (self.active and self.active.status == "running"):
            return
        turn = self.conversation.turn
        if after_failure:
            self._end(_interrupted("the store failed"))
        elif turn.crashes + (not turn.suspended) >= MAX_CRASHES:
            self._end(_interrupted(f"the daemon died {MAX_CRASHES} times"))
        elif now_us() - self.row.updated_us > RESUME_WITHIN_S * 10**6 and not self.active.parent_id:
            self._end(_interrupted(f"the daemon was down for over {RESUME_WITHIN_S // 60} minutes"))

    def release_memory(self) -> None:
        self.log.drop_tail()
        if not self.busy and self.log.stored == self.log.appended:
            self.forget_conversation()

    def forget_conversation(self) -> None:
        self._conversation = None

    # What clients ask for

    async def submit(
        self, text: str, plan: RunSpec, images: Sequence[Image] = (), *, queue: bool = False, actor: Actor = "user"
    ) -> Run:
        while self._held or self._conversation is None:
            await (self._released.wait() if self._held else self.load_conversation())
        if not self._host.turns.accepting:
            raise ServiceError("closed", "the daemon is stopping")
        self.advance()
        if self.busy and not queue:
            raise ServiceError("conflict", "the session is busy with another turn; wait, or submit with `queue`")
        waiting = [each.text for each in self.conversation.queued.values()]
        if len(waiting) >= MAX_QUEUED_TURNS or sum(map(json_size, waiting)) > MAX_WAITING_BYTES:
            raise ServiceError("conflict", f"{len(waiting)} turns are already queued in this session, which is full")
        run, prompt = Run(new_id(), plan, now_us(), actor=actor), events.TurnQueued(text, list(images))
        run.parent_id = self.parent[0].run_id if self.parent else None
        self.row.listed, self.row.is_open = not self.parent, True
        can_run = self._host.can_run(self.row)
        if self.busy or not (self.parent or (can_run and self._host.turns.admit(self.row.project_id, self))):
            self.touch()
            self._append(run, prompt, actor)
            self.queue.append(run)
            self.advance()
        else:
            self._begin(run, prompt)
        return run

    def advance(self) -> None:
        """Go on with a turn that an earlier daemon left, end one that is overdue, or start the next queued one."""
        turns = self._host.turns
        if self.working or not turns.accepting or self.log.error or (self.row.root_id and not self.parent):
            return
        if not (self.parent or self._host.can_run(self.row)):
            self._say_why_it_waits()
        elif self.active and self.active.status == "running":
            self._close_loose_ends(goes_on=True)
            self.emit(events.TurnResumed(after_crash=not self.conversation.turn.suspended))
            self.touch()
            self._start_agent()
        elif self.active and (self.active.deadline_us or math.inf) <= now_us():
            self._start_agent()  # only to wrap up
        elif self.queue and not self.active and turns.admit(self.row.project_id, self):
            run = self.queue.popleft()
            self._begin(run, self.conversation.queued[run.id])

    def cancel(self, turn_id: str, reason: str, actor: Actor = "system") -> bool:
        """False if the turn was already winding down."""
        if queued := next((run for run in self.queue if run.id == turn_id), None):
            self._append(queued, events.TurnCancelled(), actor)
            self.queue.remove(queued)
            return True
        if is_first := not self._expect(turn_id).cancel_requested:
            self.emit(events.CancelRequested(reason), actor)
        if not self.working and self._host.turns.accepting:
            self._start_agent()  # only to wrap up
        self._stop_agent()
        return is_first

    async def cancel_all(self, reason: str, actor: Actor = "system") -> None:
        while self.busy and not self.log.error:
            for run in [*self.queue, *filter(None, [self.active])]:
                self.cancel(run.id, reason, actor)
            await self.log.changed.wait()

    async def at_rest(self) -> None:
        """Wait until its turn has ended or paused."""
        while self.working:
            await self._released.wait()

    def steer(self, turn_id: str, text: str, actor: Actor) -> int:
        turn = self._expect(turn_id)
        if turn.cancel_requested or self._wrapping_up:
            raise ServiceError("steering_unavailable", "the turn is ending")
        if len(turn.steering) >= MAX_STEERING_MESSAGES or sum(map(json_size, turn.steering)) > MAX_WAITING_BYTES:
            raise ServiceError("steering_unavailable", f"{len(turn.steering)} messages already wait for the model")
        self.emit(events.UserMessage(text, steering=True), actor)
        return len(turn.steering)

    def pending_actions(self, turn_id: str) -> list[events.Action]:
        turn = self._expect(turn_id)
        if self.working or not turn.asking:
            raise ServiceError("no_active_turn", "the turn is not waiting for an approval")
        return turn.asking

    def decide(self, turn_id: str, decisions: list[events.Decision], actor: Actor = "agent") -> None:
        actions = self.pending_actions(turn_id)
        if len(decisions) != len(actions):
            raise ServiceError("no_active_turn", f"the turn waits for {len(actions)} decisions, not {len(decisions)}")
        if not self._host.turns.accepting:
            raise ServiceError("closed", "the daemon is stopping")
        if not (self.parent or self._host.can_run(self.row)):
            raise ServiceError("conflict", "no running node reaches the session's folder; answer once one does")
        self.emit(events.ApprovalResolved(decisions), actor)
        self.touch()
        for action, decision in zip(actions, decisions, strict=True):
            if decision.kind == "allow_always":
                self._host.allow(*action.grant)
        self._start_agent()

    def _expect(self, turn_id: str) -> Turn:
        if self.active is None:
            raise ServiceError("no_active_turn", "the session has no turn in progress")
        if self.active.id != turn_id:
            raise ServiceError("turn_mismatch", "another turn is in progress")
        return self.conversation.turn

    # The agent's Journal

    @property
    def conversation(self) -> Conversation:
        assert self._conversation is not None
        return self._conversation

    @property
    def allowances(self) -> Container[tuple[str, str]]:
        return self._host.allowances

    def emit(self, payload: events.Payload, actor: Actor | None = None) -> None:
        assert self.active is not None
        self._append(self.active, payload, actor)
        if isinstance(payload, events.UsageUpdated):
            self.row.usage += payload.last
            self.row.context_tokens = payload.context_tokens or self.row.context_tokens
            self.row.context_size = payload.context_size
            self.touch()
        elif isinstance(payload, events.ContextCompacted):
            self.row.context_tokens = payload.tokens_after
        elif isinstance(payload, events.TurnChanges) and (node := self._host.placement.name):
            index, run = UndoIndex(self._host.store, node), self.active
            index.note(self.row.project_id, self.row.thread_id, [(run.id, run.spec.root, "undo", now_us())])

    async def keep_image(self, name: str, mime: str, content: bytes) -> events.Image:
        return await self.attachments.add(one_line(shown(name), 60), mime, content)

    async def image_content(self, image: events.Image) -> bytes:
        return await self.attachments.content(image.attachment_id)

    async def spent_today(self) -> float:
        days = await self._host.store.read(lambda db: session_table.spending(db, self.row.project_id, today()))
        return sum(each.cost_usd or 0 for each in days)

    async def flush(self) -> None:
        await self.log.flush()

    async def keep_up(self) -> None:
        if self.log.appended - self.log.stored > MAX_UNSTORED_EVENTS:
            await self.log.flush()

    # A turn's life

    def _append(self, run: Run, payload: events.Payload, actor: Actor | None = None) -> None:
        self.log.append(run, payload, actor)
        self.conversation.apply(run.id, payload)

    def _begin(self, run: Run, prompt: events.TurnQueued) -> None:
        row, endpoint = self.row, run.spec.endpoint
        self.touch()
        self.active, run.number = run, row.turns + 1
        if run.spec.budget.timeout_s and not run.parent_id:
            run.deadline_us = now_us() + int(run.spec.budget.timeout_s * 1e6)
        row.turns, row.last_error, row.alias, row.model = run.number, None, endpoint.alias, endpoint.model
        self.emit(events.ActivityStarted())
        self.emit(events.UserMessage(prompt.text, images=prompt.images), run.actor)
        for notice in run.spec.notices:
            self.emit(events.Notice(notice))
        self._start_agent()

    def _say_why_it_waits(self) -> None:
        if (run := self.queue[-1] if self.queue else self.active) and run.id != self._told_to_wait:
            self._told_to_wait = run.id
            self._append(run, events.Notice(f"Waiting for a node that reaches {run.spec.root}; none is running."))

    def _start_agent(self) -> None:
        self._agent_scope = trio.CancelScope()
        if self.conversation.turn.cancel_requested:
            self._agent_scope.cancel()
        self._host.turns.start(self._work, counted=not self.row.root_id)

    def _stop_agent(self) -> None:
        if self._agent_scope:
            self._agent_scope.cancel()

    async def _work(self) -> None:
        assert self.active is not None
        run = self.active
        outcome: events.Outcome | None = None  # if the daemon stops
        try:
            context = self._context(run)
            outcome = await self._run_agent(context)
            if isinstance(outcome, events.Ending) or self.conversation.turn.cancel_requested:
                self._wrapping_up = True
                await self._host.subagents.end_all(context)
                if not run.parent_id:
                    await context.bench.wrap_up()
        except Exception as error:
            if not isinstance(error, StoreError):
                log.exception("run %s broke", self.active.id)
            outcome = events.TurnFailed(error=f"internal error ({type(error).__name__}); see daemon.log")
        finally:
            # Appending never yields, so this needs no shield when the daemon is stopping.
            self._agent_scope, self._wrapping_up, self.last_used = None, False, trio.current_time()
            self._released.notify()
            if not self.log.error:
                self._settle(outcome)

    def _settle(self, outcome: events.Outcome | None) -> None:
        if outcome is None and self._host.turns.suspending:
            self._close_loose_ends(goes_on=True)
            self.emit(events.TurnSuspended())
            self.touch()
        else:
            self._end(outcome or _interrupted("the daemon was stopped"))
            self.advance()

    def _close_loose_ends(self, *, goes_on: bool) -> None:
        for payload in self.conversation.loose_ends(goes_on=goes_on):
            self.emit(payload, "system")

    def _context(self, run: Run) -> ToolContext:
        host, row = self._host, self.row
        if self.parent:
            bench = self.parent[0].bench
        else:
            bench = Bench(host.services.workshop, row.project_id, row.thread_id, run, self, self.commands)
        return ToolContext(row.thread_id, run.id, run.spec, self, bench, host.services, host.subagents, self.parent)

    async def _run_agent(self, context: ToolContext) -> events.Outcome:
        assert self._agent_scope is not None
        try:
            with self._agent_scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._host.turns.stagger_start()
                done = await self._host.make_agent(context).run()
                return events.TurnCompleted() if done else events.TurnWaitingApproval()
        except ModelError as error:
            return events.TurnFailed(error=str(error))
        except RunStopped as error:
            return events.TurnFailed(error=str(error), reason=error.reason)
        return events.TurnCancelled()  # or its log broke, and then nothing is recorded

    def _end(self, outcome: events.Outcome) -> None:
        """Record the outcome. After an ending the session is free before any client hears of it."""
        assert self.active is not None
        run, turn = self.active, self.conversation.turn
        if turn.cancel_requested:
            outcome = events.TurnCancelled()
        if ends := isinstance(outcome, events.Ending):
            self._close_loose_ends(goes_on=False)
            self.emit(events.ActivityStopped())
        outcome.final_text, outcome.tool_calls = turn.answer, turn.tool_calls
        outcome.input_tokens, outcome.output_tokens = turn.usage.turn_input, turn.usage.turn_output
        outcome.cache_tokens, outcome.cost_usd = turn.usage.turn_cache, turn.usage.turn_cost_usd
        outcome.compact_events = turn.compactions
        outcome.elapsed_s = round(max(now_us() - (run.started_us or 0), 0) / 1e6, 3)
        self.emit(outcome)
        self.touch()
        if ends:
            self.active, self.row.last_status, self.row.last_error = None, run.status, outcome.error
        log.info("run %s: %s", run.id, run.status)


def _interrupted(cause: str) -> events.TurnFailed:
    return events.TurnFailed(error=f"{cause} while this turn was running", reason="interrupted")
