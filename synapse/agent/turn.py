"""The loop: call the model, carry out its calls, and again, until it has nothing more to ask."""

import base64
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from synapse.agent import compaction, sizes
from synapse.agent.calls import CallRunner, announce
from synapse.agent.context import ToolContext
from synapse.agent.prompt import briefing, system_prompt
from synapse.agent.replies import ReplyStream, SummaryCollector
from synapse.agent.spending import account, within_budget
from synapse.agent.stages import run_stages
from synapse.agent.tools.tool import ToolSet
from synapse.contract import events
from synapse.contract.errors import ModelError
from synapse.contract.values import clip, json_size
from synapse.models.client import ModelClient
from synapse.models.failures import Retries
from synapse.models.messages import Assistant, Prompt, Reply, TokenUsage

T = TypeVar("T")

MAX_SAME_FAILURES = 5
MAX_CONTINUATIONS = 3  # of a reply that reaches the output limit
MAX_SHORTENINGS = 4  # of a request that the provider finds too long
MAX_STATE_BYTES = 900_000


class AgentTurnRuntime:
    """All that it needs to go on is in the log. So a turn that paused, even across a restart, goes on in a new one."""

    def __init__(self, models: ModelClient, tools: ToolSet, context: ToolContext) -> None:
        self._models, self._tools, self._context = models, tools, context
        self._endpoint, self._journal = context.spec.endpoint, context.journal
        self._conversation = context.journal.conversation
        self._calls = CallRunner(tools, context)
        self._window = self._endpoint.context_window or compaction.ASSUMED_WINDOW
        self._continuations = 0

    async def run(self) -> bool:
        """True once the turn is done, False when it waits for an approval."""
        return await run_stages(self._context, self._work)

    async def _work(self) -> bool:
        turn = self._conversation.turn
        if not turn.usage.model_calls and (sections := briefing(self._context)):
            self._journal.emit(events.Briefing(sections))
            for problem in self._context.bench.skills.problems:
                self._journal.emit(events.Notice(problem))
        if self._context.spec.compact:
            await self._compact(wholly=True)
            return True
        while await self._calls.run_open_calls():
            if turn.answered and not (turn.cut_off or turn.steering):
                return True
            for (name, arguments), times in turn.failures.items():
                if times >= MAX_SAME_FAILURES:
                    raise ModelError(f"the model repeated a failing call {times} times: {name} {clip(arguments, 200)}")
            await self._journal.keep_up()
            await self._answer()
        return False

    async def _answer(self) -> None:
        for _ in range(MAX_SHORTENINGS):
            try:
                return await self._persistently(self._try_to_answer)
            except ModelError as error:
                if error.remedy != "shorten":
                    raise
                refusal = error
            self._window = min(self._window, self._size()) * 9 // 10
            self._journal.emit(events.ModelRetry(f"{refusal}; trying again with a shorter conversation"))
        raise refusal

    async def _persistently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        retries, withheld = Retries(), None
        while True:
            try:
                return await attempt()
            except ModelError as error:
                failure = error
            if withheld := self._to_withhold(failure, again=bool(withheld)):
                self._journal.emit(events.ModelRetry(f"{failure}; trying again without the {withheld}", withheld))
                continue
            if failure.remedy == "lighten":
                raise ModelError(str(failure), "shorten")
            delay = retries.delay(failure)
            self._journal.emit(events.ModelRetry(f"{failure}; trying again in {delay:.0f} s"))
            await trio.sleep(delay)

    def _to_withhold(self, failure: ModelError, *, again: bool) -> events.Withheld | None:
        """At first as little as might do."""
        if failure.remedy in ("images", "lighten") and self._conversation.images:
            if again or len(self._conversation.images) == 1:
                return "images"
            return "latest images" if failure.remedy == "images" else "older images"
        has_state = any(isinstance(each, Assistant) and each.state for each in self._conversation.messages)
        return "reasoning" if failure.remedy == "reasoning" and has_state else None

    async def _try_to_answer(self) -> None:
        conversation, turn = self._conversation, self._conversation.turn
        pictures = await self._pictures()
        if (size := self._size()) > compaction.request_limit(self._window):
            await self._compact()
            size = self._size()
        continues = turn.cut_off and not turn.steering
        speech = ReplyStream(self._journal, turn.answer * continues)
        system, tools = system_prompt(conversation.system_sections), self._tools.specs(conversation.sections)
        prompt = Prompt(system, tools, conversation.messages, pictures, self._context.thread_id)
        started = events.ModelCallStarted(self._endpoint.model, "answer", size, continues)
        reply = await self._call(started, prompt, speech)
        if reply.calls:
            self._journal.emit(announce(reply.calls, conversation, cut_short=bool(reply.stop)))
        elif not (turn.answer or reply.stop):
            self._journal.emit(events.Notice("The model ended the turn without a word."))
        if reply.parts and json_size(reply.parts) <= MAX_STATE_BYTES:
            self._journal.emit(events.ModelState(self._endpoint.origin, reply.parts))
        self._continuations = self._continuations + 1 if turn.cut_off else 0
        if reply.stop == "refusal" and not reply.calls:
            raise ModelError("the model's reply was cut short by the provider's content filter")
        if self._continuations > MAX_CONTINUATIONS or (reply.stop and not (reply.calls or turn.cut_off)):
            raise ModelError("the model's reply was cut short by its output limit")

    async def _call(
        self, started: events.ModelCallStarted, prompt: Prompt, listener: ReplyStream | SummaryCollector
    ) -> Reply:
        async with within_budget(self._context):
            self._journal.emit(started)
            began = trio.current_time()
            try:
                reply = await self._models.call(self._endpoint, prompt, listener)
            except ModelError:
                listener.finish(cut_off=True)
                raise
        listener.finish(cut_off=bool(reply.stop))
        if estimated := not (usage := reply.usage).input:
            written = listener.characters + sum(len(call.arguments) for call in reply.calls)
            usage = TokenUsage(started.tokens, int(written / sizes.BYTES_PER_TOKEN))
        account(
            self._context,
            usage,
            started.purpose,
            trio.current_time() - began,
            estimated=estimated,
            cut_short=bool(reply.stop),
        )
        return reply

    async def _compact(self, *, wholly: bool = False) -> None:
        async def attempt(prompt: Prompt) -> str:
            started = events.ModelCallStarted(self._endpoint.model, "summary", sizes.tokens(prompt.messages))
            await self._call(started, prompt, collector := SummaryCollector())
            if not collector.text.strip():
                raise ModelError("the model gave an empty summary", "wait")
            return collector.text

        async def summarise(prompt: Prompt) -> str:
            return await self._persistently(lambda: attempt(prompt))

        try:
            compacted = await compaction.compact(
                self._conversation, self._overhead, self._window, summarise, wholly=wholly
            )
        except ModelError as error:
            raise ModelError(str(error)) from None  # it has had its retries
        self._journal.emit(compacted)

    def _size(self) -> int:
        return self._conversation.tokens(self._overhead(self._conversation.system_sections))

    def _overhead(self, sections: dict[str, str]) -> int:
        tools = json_size(self._tools.specs(self._conversation.sections)) // 4
        return tools + sizes.text_tokens(system_prompt(sections))

    async def _pictures(self) -> dict[str, str]:
        loaded = self._conversation.pictures
        if self._endpoint.images is False:
            return {}
        for name, image in list(self._conversation.images.items()):
            if name not in loaded and image.mime != "image/bmp":  # no provider takes that
                loaded[name] = base64.b64encode(await self._journal.image_content(image)).decode()
        return loaded
