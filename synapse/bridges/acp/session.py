"""A session that is open in the editor.

One task follows the session's log and shows all its runs, whichever client started them. A prompt from the editor only
submits a run, and then waits until that task has shown the run's ending. So the reply to a prompt always comes after
all of its updates.
"""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

import trio
from acp import schema

from synapse.bridges.acp import choices
from synapse.bridges.acp.editor import Editor
from synapse.bridges.acp.inputs import read_prompt
from synapse.bridges.acp.updates import EventTranslator, Update, WaitingApproval, remark
from synapse.client import Client, ServiceError, SessionRef, SynapseError, Watch, events, wire
from synapse.contract.runs import Mode
from synapse.contract.values import new_id, one_line
from synapse.tasks import open_background

TITLE_CHARS = 80
# The failures that ACP has a stop reason for. Any other is an error reply.
_STOP_REASONS: dict[events.Reason, schema.StopReason] = {"max_steps": "max_turn_requests", "max_tokens": "max_tokens"}
_TOO_LATE_CODES = ("no_active_turn", "turn_mismatch")


async def find_listed(client: Client, ref: SessionRef) -> wire.sessions.Item | None:
    """Find the session in its project's list. One that has had no prompt may be open without being listed."""
    page = await client.call(wire.sessions.SearchSessions(ref.project_id, limit=100, text=ref.thread_id[:200]))
    return next((item for item in page.items if item.thread_id == ref.thread_id), None)


@dataclass(eq=False)
class _OpenPrompt:
    """A prompt from the editor that has not had its reply."""

    run_id: str | None = None
    outcome: events.Ending | SynapseError | None = None
    cancel_requested: trio.Event = field(default_factory=trio.Event)
    ended: trio.Event = field(default_factory=trio.Event)

    def end(self, outcome: events.Ending | SynapseError) -> None:
        if self.outcome is None:
            self.outcome = outcome
        self.ended.set()

    def stop_reason(self) -> schema.StopReason:
        """Say why the run stopped, or raise the error that the editor should get as the reply."""
        outcome = self.outcome
        if isinstance(outcome, SynapseError):
            raise outcome
        if self.cancel_requested.is_set() or isinstance(outcome, events.TurnCancelled):
            return "cancelled"
        if not isinstance(outcome, events.TurnFailed):
            return "end_turn"
        if outcome.reason in _STOP_REASONS:
            return _STOP_REASONS[outcome.reason]
        raise SynapseError(outcome.error)


class EditorSession:
    """One session of the daemon, as this editor has it. The options are fields of `SubmitTurn`, for every prompt."""

    def __init__(
        self, client: Client, editor: Editor, nursery: trio.Nursery, ref: SessionRef, cwd: str, options: dict[str, Any]
    ) -> None:
        self.ref = ref
        self.mode: Mode | None = options["mode"]
        self._client = client
        self._editor = editor
        self._nursery = nursery
        self._cwd = cwd
        self._options = options
        self._translator = EventTranslator(cwd)
        self._cursor = 0  # The last event that was translated.
        self._model_in_menu: str | None = None
        self._prompts: list[_OpenPrompt] = []
        # A run's events can arrive before the reply that gives its id. They wait for this lock, so that it is known
        # whether the run is ours.
        self._submitting = trio.Lock()
        self._following: trio.CancelScope | None = None

    async def join(self, *, replay: bool) -> None:
        """Catch up with the log, and show it if `replay` is set. Follow it once the editor has its reply."""
        await self._refresh_workspace()
        request = wire.events.ReadEvents(self.ref, self._cursor, limit=1024)
        async with aclosing(self._client.read_events(request)) as pages:
            async for page in pages:
                updates: list[Update] = []
                for event in page:
                    updates += self._translate(event, is_ours=False)
                if replay:
                    await self.show(*updates)
        # Without a replay, the editor must still be told of the calls that later updates will refer to.
        unannounced = [] if replay else self._translator.unfinished_calls
        await self._nursery.start(self._follow, self._editor.reply_sent(), unannounced)

    def leave(self) -> None:
        if self._following:
            self._following.cancel()

    async def show(self, *updates: Update) -> None:
        await self._editor.show(self.ref.thread_id, updates)

    async def config_options(self) -> list[schema.SessionConfigOptionSelect]:
        known = await self._client.call(wire.projects.ListModels(self.ref))
        view = await self._client.call(wire.sessions.GetSession(self.ref))
        self._model_in_menu = view.active_model or known.default
        return choices.config_options(self.mode, self._model_in_menu, known)

    async def show_config_options(self) -> None:
        await self.show(schema.ConfigOptionUpdate(config_options=[*await self.config_options()]))

    async def prompt(self, blocks: Sequence[object]) -> schema.PromptResponse:
        prompt = _OpenPrompt()
        self._prompts.append(prompt)
        try:
            await self._submit(prompt, blocks)
            async with open_background() as nursery:
                nursery.start_soon(self._cancel_when_requested, prompt)
                await prompt.ended.wait()
        finally:
            self._prompts.remove(prompt)
            prompt.ended.set()  # `cancel` may be waiting for a prompt that was never submitted.
        return schema.PromptResponse(stop_reason=prompt.stop_reason())

    async def cancel(self) -> None:
        """Cancel only the editor's own prompts, so that a late cancel cannot hit a run that another client queued."""
        prompts = list(self._prompts)
        for prompt in prompts:
            prompt.cancel_requested.set()
        for prompt in prompts:
            await prompt.ended.wait()

    async def _submit(self, prompt: _OpenPrompt, blocks: Sequence[object]) -> None:
        text, pictures = read_prompt(blocks)
        first_line = text.strip().partition("\n")[0]
        title = one_line(first_line, TITLE_CHARS) or None
        async with self._submitting:
            if not self._following:  # Another client closed the session, or the daemon stayed away too long.
                await self._client.call(wire.sessions.OpenSession(self.ref))
                await self._nursery.start(self._follow, None, [])
            picture_ids = [await self._client.attach(self.ref, picture) for picture in pictures]
            fields: dict[str, Any] = self._options | {"mode": self.mode, "title": title}
            request = wire.turns.SubmitTurn(self.ref, text, queue=True, attachment_refs=picture_ids, **fields)
            submitted = await self._client.call(request)
            prompt.run_id = submitted.turn_id

    async def _cancel_when_requested(self, prompt: _OpenPrompt) -> None:
        assert prompt.run_id is not None
        await prompt.cancel_requested.wait()
        with suppress(ServiceError):  # The run has just ended.
            await self._client.call(wire.turns.CancelTurn(self.ref, prompt.run_id))

    async def _follow(
        self, start_after: trio.Event | None, unannounced: list[Update], task_status: trio.TaskStatus[None]
    ) -> None:
        """Show the session's events until it closes or the editor leaves it. Then fail the prompts that are open."""
        async with self._client.watch(self.ref, self._cursor) as watch:
            problem = SynapseError("the session was closed")
            with trio.CancelScope() as self._following:
                task_status.started()
                try:
                    if start_after is not None:
                        await start_after.wait()
                    await self.show(*unannounced)
                    await self._show_events_and_ask(watch)
                except SynapseError as error:
                    problem = error
            self._following = None
            for prompt in self._prompts:
                prompt.end(problem)

    async def _show_events_and_ask(self, watch: Watch) -> None:
        """Show events as they come. Between batches, make the editor's question match the approval that waits."""
        asked: WaitingApproval | None = None
        asking = trio.CancelScope()
        async with open_background() as nursery:
            while True:
                waiting = self._translator.waiting_approval
                if waiting is not asked:
                    asking.cancel()  # The earlier question has been answered, or its run is over.
                    asking = trio.CancelScope()
                    asked = waiting
                    if waiting:
                        nursery.start_soon(self._ask, waiting, asking)
                batch = await watch.next_batch()
                if not batch:
                    return
                for event in batch:
                    await self._show_event(event)

    async def _show_event(self, event: events.Event) -> None:
        async with self._submitting:
            our_prompt = next((prompt for prompt in self._prompts if prompt.run_id == event.turn_id), None)
        if event.kind == events.ActivityStarted.kind:
            await self._show_title_and_model()
        await self.show(*self._translate(event, is_ours=our_prompt is not None))
        if our_prompt and event.kind in events.ENDING_KINDS:
            ending = event.decode()
            assert isinstance(ending, events.Ending)
            our_prompt.end(ending)

    def _translate(self, event: events.Event, *, is_ours: bool) -> list[Update]:
        self._cursor = event.sequence
        return list(self._translator.translate(event, is_ours=is_ours))

    async def _show_title_and_model(self) -> None:
        """Look these up as each run starts. Any run may change them, and the log does not say so."""
        item = await self._refresh_workspace()
        if not item:
            return
        await self.show(schema.SessionInfoUpdate(title=item.title))
        if item.active_model != self._model_in_menu:
            with suppress(ServiceError):  # The settings may be broken, which the next prompt will report.
                await self.show_config_options()

    async def _refresh_workspace(self) -> wire.sessions.Item | None:
        """Find out whether the session works in a worktree now. Return its listing, which says so."""
        item = await find_listed(self._client, self.ref)
        if item and item.worktree:
            self._translator.workspace = item.worktree.root
        else:
            self._translator.workspace = self._cwd
        return item

    async def _ask(self, approval: WaitingApproval, asking: trio.CancelScope) -> None:
        with asking:
            decisions = []
            for call in approval.calls:
                option_id = await self._editor.ask(self.ref.thread_id, call, choices.PERMISSION_OPTIONS)
                kind = choices.read_decision(option_id)
                if kind is None:
                    return  # A dismissed question is not declined, since another client may still answer it.
                decisions.append(events.Decision(kind))
            await self._answer(approval, decisions)

    async def _answer(self, approval: WaitingApproval, decisions: list[events.Decision]) -> None:
        try:
            await self._client.call(wire.turns.ResumeTurn(self.ref, approval.run_id, decisions, approval.question))
        except SynapseError as error:
            another_was_first = isinstance(error, ServiceError) and error.code in _TOO_LATE_CODES
            if not another_was_first:
                await self.show(remark(f"The answer was not taken: {error}", new_id()))
