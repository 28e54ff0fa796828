"""A session that is open in the editor. One watch shows all its turns, whichever client started them."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

import trio
from acp import schema

from synapse.bridges.acp import choices
from synapse.bridges.acp.editor import Editor
from synapse.bridges.acp.inputs import read_prompt
from synapse.bridges.acp.updates import Narrator, Question, Update, remark
from synapse.client import Client, ServiceError, SessionRef, SynapseError, Watch, events, wire
from synapse.contract.runs import Mode
from synapse.contract.values import new_id, one_line
from synapse.tasks import open_background

TITLE_CHARS = 80
LIMITS: dict[events.Reason, schema.StopReason] = {"max_steps": "max_turn_requests", "max_tokens": "max_tokens"}


async def find_item(client: Client, ref: SessionRef) -> wire.sessions.Item | None:
    page = await client.call(wire.sessions.SearchSessions(ref.project_id, 100, text=ref.thread_id[:200]))
    return next((item for item in page.items if item.thread_id == ref.thread_id), None)


@dataclass(eq=False)
class _Prompt:
    turn_id: str | None = None
    outcome: events.Ending | SynapseError | None = None
    cancelled: trio.Event = field(default_factory=trio.Event)
    over: trio.Event = field(default_factory=trio.Event)

    def end(self, outcome: events.Ending | SynapseError) -> None:
        self.outcome = self.outcome or outcome
        self.over.set()


class Session:
    def __init__(
        self, client: Client, editor: Editor, nursery: trio.Nursery, ref: SessionRef, cwd: str, options: dict[str, Any]
    ) -> None:
        self._client, self._editor, self._nursery = client, editor, nursery
        self.ref, self._cwd, self._options = ref, cwd, options
        self.mode: Mode | None = options["mode"]
        self._narrator, self._cursor = Narrator(cwd), 0
        self._model: str | None = None  # as the editor's menu has it
        self._prompts: list[_Prompt] = []
        self._submitting = trio.Lock()  # a turn's events can arrive before the reply that says it is ours
        self._following: trio.CancelScope | None = None

    async def join(self, *, replay: bool) -> None:
        """Catch up with the log, and follow it once the editor has the reply to its request."""
        await self._look_up()
        request = wire.events.ReadEvents(self.ref, self._cursor, limit=1024)
        async with aclosing(self._client.read_events(request)) as pages:
            async for page in pages:
                self._cursor = page[-1].sequence if page else self._cursor
                updates = [update for event in page for update in self._narrator.tell(event)]
                if replay:
                    await self.show(*updates)
        unseen = [] if replay else self._narrator.unfinished_calls
        await self._nursery.start(self._follow, self._editor.reply_sent(), unseen)

    def leave(self) -> None:
        if self._following:
            self._following.cancel()

    async def show(self, *updates: Update) -> None:
        await self._editor.show(self.ref.thread_id, updates)

    async def config_options(self) -> list[schema.SessionConfigOptionSelect]:
        known = await self._client.call(wire.projects.ListModels(self.ref))
        self._model = (await self._client.call(wire.sessions.GetSession(self.ref))).active_model or known.default
        return choices.config_options(self.mode, self._model, known)

    async def prompt(self, blocks: Sequence[object]) -> schema.PromptResponse:
        self._prompts.append(prompt := _Prompt())
        try:
            await self._submit(prompt, blocks)
            async with open_background() as nursery:
                nursery.start_soon(self._cancel_when_asked, prompt)
                await prompt.over.wait()
        finally:
            self._prompts.remove(prompt)
            prompt.over.set()
        match prompt.outcome:
            case SynapseError() as error:
                raise error
            case events.Ending() as ending if prompt.cancelled.is_set() or ending.status == "cancelled":
                return schema.PromptResponse(stop_reason="cancelled")
            case events.TurnFailed(reason=reason) if reason in LIMITS:
                return schema.PromptResponse(stop_reason=LIMITS[reason])
            case events.TurnFailed(error=message):
                raise SynapseError(message)
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self) -> None:
        """The editor's own prompts only: a late cancel must not hit the turn that another client queued."""
        for prompt in (prompts := list(self._prompts)):
            prompt.cancelled.set()
        for prompt in prompts:
            await prompt.over.wait()

    async def _submit(self, prompt: _Prompt, blocks: Sequence[object]) -> None:
        text, pictures = read_prompt(blocks)
        async with self._submitting:
            if not self._following:  # another client closed the session, or the daemon stayed away
                await self._client.call(wire.sessions.OpenSession(self.ref))
                await self._nursery.start(self._follow, None, [])
            refs = [await self._client.attach(self.ref, picture) for picture in pictures]
            title = one_line(text.strip().partition("\n")[0], TITLE_CHARS) or None
            options: dict[str, Any] = self._options | {"mode": self.mode, "title": title}
            request = wire.turns.SubmitTurn(self.ref, text, queue=True, attachment_refs=refs, **options)
            prompt.turn_id = (await self._client.call(request)).turn_id

    async def _cancel_when_asked(self, prompt: _Prompt) -> None:
        assert prompt.turn_id is not None
        await prompt.cancelled.wait()
        with suppress(ServiceError):  # it has just ended
            await self._client.call(wire.turns.CancelTurn(self.ref, prompt.turn_id))

    async def _follow(self, after: trio.Event | None, unseen: list[Update], task_status: trio.TaskStatus[None]) -> None:
        async with self._client.watch(self.ref, self._cursor) as watch:
            problem = SynapseError("the session was closed")
            with trio.CancelScope() as self._following:
                task_status.started()
                try:
                    if after is not None:
                        await after.wait()
                    await self.show(*unseen)
                    await self._relay(watch)
                except SynapseError as error:
                    problem = error
            self._following = None
            for prompt in self._prompts:
                prompt.end(problem)

    async def _relay(self, watch: Watch) -> None:
        asked, asking = None, trio.CancelScope()
        async with open_background() as nursery:
            while True:
                if (question := self._narrator.question) is not asked:
                    asking.cancel()  # another client has answered, or the turn is over
                    asked, asking = question, trio.CancelScope()
                    if question:
                        nursery.start_soon(self._ask, question, asking)
                if not (batch := await watch.next_batch()):
                    return
                for event in batch:
                    await self._tell(event)

    async def _tell(self, event: events.Event) -> None:
        async with self._submitting:
            prompt = next((each for each in self._prompts if each.turn_id == event.turn_id), None)
        if event.kind == events.ActivityStarted.kind and (item := await self._look_up()):
            await self.show(schema.SessionInfoUpdate(title=item.title))
            if item.active_model != self._model:
                with suppress(ServiceError):  # such as broken settings, which the next prompt reports
                    await self.show(schema.ConfigOptionUpdate(config_options=[*await self.config_options()]))
        self._cursor = event.sequence
        await self.show(*self._narrator.tell(event, is_ours=bool(prompt)))
        if prompt and event.kind in events.ENDING_KINDS and isinstance(ending := event.decode(), events.Ending):
            prompt.end(ending)

    async def _look_up(self) -> wire.sessions.Item | None:
        """What the log does not say, and any turn may change: the title, the model and the worktree."""
        item = await find_item(self._client, self.ref)
        self._narrator.root = item.worktree.root if item and item.worktree else self._cwd
        return item

    async def _ask(self, question: Question, asking: trio.CancelScope) -> None:
        with asking:
            decisions = []
            for call in question.calls:
                chosen = await self._editor.ask(self.ref.thread_id, call, choices.PERMISSION_OPTIONS)
                if not (kind := next((each for each in choices.DECISIONS if each == chosen), None)):
                    return  # no answer is no refusal: another client may still give one
                decisions.append(events.Decision(kind))
            try:
                await self._client.call(wire.turns.ResumeTurn(self.ref, question.turn_id, decisions, question.number))
            except SynapseError as error:
                if getattr(error, "code", "") not in ("no_active_turn", "turn_mismatch"):  # another client was first
                    await self.show(remark(f"The answer was not taken: {error}", new_id()))
