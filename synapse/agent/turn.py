"""The loop: call the model, carry out its calls, and again, until it has nothing more to ask."""

import base64
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from synapse.agent import compaction, sizes
from synapse.agent.batches import batch_of
from synapse.agent.calls import CallRunner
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
SCHEMA_BYTES_PER_TOKEN = 4


class AgentTurnRuntime:
    """Runs one turn, and is the only caller of models.

    All that it needs to go on is in the log. So a turn that has paused, even across a restart, goes on in a new one.
    """

    def __init__(self, models: ModelClient, tools: ToolSet, context: ToolContext) -> None:
        self._models = models
        self._tools = tools
        self._context = context
        self._endpoint = context.spec.endpoint
        self._log = context.log
        self._conversation = context.log.conversation
        self._calls = CallRunner(tools, context)
        self._window = self._endpoint.context_window or compaction.ASSUMED_WINDOW  # in tokens
        self._continuations = 0

    async def run(self) -> bool:
        """True once the turn is done, and False when it waits for an approval."""
        return await run_stages(self._context, self._work)

    async def _work(self) -> bool:
        turn = self._conversation.turn
        if not turn.usage.model_calls:
            await self._brief()
        if self._context.spec.compact:
            await self._compact(wholly=True)
            return True
        while await self._calls.run_open_calls():
            if turn.answered and not turn.cut_off and not turn.steering:
                return True
            self._stop_if_stuck()
            await self._log.keep_up()
            await self._answer()
        return False

    async def _brief(self) -> None:
        """Tell the model what is new in its surroundings."""
        surroundings = await self._context.workspace.surroundings()
        if sections := briefing(self._context, surroundings):
            self._log.emit(events.Briefing(sections))
            for problem in surroundings.problems:
                self._log.emit(events.Notice(problem))

    def _stop_if_stuck(self) -> None:
        for (name, arguments), times in self._conversation.turn.failures.items():
            if times >= MAX_SAME_FAILURES:
                raise ModelError(f"the model repeated a failing call {times} times: {name} {clip(arguments, 200)}")

    # Getting a reply, whatever goes wrong

    async def _answer(self) -> None:
        """Get the model's next reply. If the request is too long for it, assume a smaller window and try again."""
        for _ in range(MAX_SHORTENINGS):
            try:
                return await self._with_retries(self._try_to_answer)
            except ModelError as error:
                if error.remedy != "shorten":
                    raise
                refusal = error
            self._window = min(self._window, self._request_tokens()) * 9 // 10
            self._log.emit(events.ModelRetry(f"{refusal}; trying again with a shorter conversation"))
        raise refusal

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try again without what the provider refuses, or after a wait, for as long as either may help."""
        retries = Retries()
        withheld = None
        while True:
            try:
                return await attempt()
            except ModelError as error:
                failure = error
            withheld = self._what_to_withhold(failure, again=withheld is not None)
            if withheld:
                self._log.emit(events.ModelRetry(f"{failure}; trying again without the {withheld}", withheld))
            elif failure.remedy == "lighten":  # it has too many bytes, and no picture is left to take out
                raise ModelError(str(failure), "shorten")
            else:
                delay = retries.delay(failure)  # which raises the failure if waiting is no use
                self._log.emit(events.ModelRetry(f"{failure}; trying again in {delay:.0f} s"))
                await trio.sleep(delay)

    def _what_to_withhold(self, failure: ModelError, *, again: bool) -> events.Withheld | None:
        """At first, this is as little as might do."""
        images = self._conversation.images
        if failure.remedy in ("images", "lighten") and images:
            if again or len(images) == 1:
                return "images"
            return "latest images" if failure.remedy == "images" else "older images"
        messages = self._conversation.messages
        if failure.remedy == "reasoning" and any(isinstance(each, Assistant) and each.state for each in messages):
            return "reasoning"
        return None

    # One reply

    async def _try_to_answer(self) -> None:
        conversation = self._conversation
        turn = conversation.turn
        pictures = await self._pictures()
        tokens = self._request_tokens()
        if tokens > compaction.request_limit(self._window):
            await self._compact()
            tokens = self._request_tokens()

        continues = turn.cut_off and not turn.steering
        stream = ReplyStream(self._log, turn.answer if continues else "")
        system = system_prompt(conversation.system_sections)
        tools = self._tools.specs(conversation.sections)
        prompt = Prompt(system, tools, conversation.messages, pictures, self._context.thread_id)
        started = events.ModelCallStarted(self._endpoint.model, "answer", tokens, continues)
        reply = await self._call_model(started, prompt, stream)
        self._record(reply)
        self._stop_if_cut_short(reply)

    def _record(self, reply: Reply) -> None:
        """Record what a reply holds beyond its text, which was recorded as it came."""
        if reply.calls:
            self._log.emit(batch_of(reply.calls, self._conversation, cut_short=bool(reply.stop)))
        elif not self._conversation.turn.answer and not reply.stop:
            self._log.emit(events.Notice("The model ended the turn without a word."))
        if reply.parts and json_size(reply.parts) <= MAX_STATE_BYTES:
            self._log.emit(events.ModelState(self._endpoint.origin, reply.parts))

    def _stop_if_cut_short(self, reply: Reply) -> None:
        """An answer that the provider stopped is continued by the next call, a few times and if there is one at all."""
        can_continue = self._conversation.turn.cut_off
        self._continuations = self._continuations + 1 if can_continue else 0
        if reply.calls:
            return
        if reply.stop == "refusal":
            raise ModelError("the model's reply was cut short by the provider's content filter")
        if self._continuations > MAX_CONTINUATIONS or (reply.stop and not can_continue):
            raise ModelError("the model's reply was cut short by its output limit")

    async def _call_model(
        self, started: events.ModelCallStarted, prompt: Prompt, listener: ReplyStream | SummaryCollector
    ) -> Reply:
        async with within_budget(self._context):
            self._log.emit(started)
            began = trio.current_time()
            try:
                reply = await self._models.call(self._endpoint, prompt, listener)
            except ModelError:
                listener.finish(cut_off=True)
                raise
        seconds = trio.current_time() - began
        cut_short = bool(reply.stop)
        listener.finish(cut_off=cut_short)

        usage = reply.usage
        estimated = not usage.input  # the server gave no counts
        if estimated:
            written = listener.characters + sum(len(call.arguments) for call in reply.calls)
            usage = TokenUsage(started.tokens, int(written / sizes.BYTES_PER_TOKEN))
        account(self._context, usage, started.purpose, seconds, estimated=estimated, cut_short=cut_short)
        return reply

    async def _pictures(self) -> dict[str, str]:
        """The content of each picture in the conversation, in base64, by its id."""
        if self._endpoint.images is False:
            return {}
        loaded = self._conversation.pictures
        for image_id, image in list(self._conversation.images.items()):
            if image_id not in loaded and image.mime != "image/bmp":  # no provider takes that
                loaded[image_id] = base64.b64encode(await self._log.image_content(image)).decode()
        return loaded

    # Fitting the window

    async def _compact(self, *, wholly: bool = False) -> None:
        try:
            compacted = await compaction.compact(
                self._conversation, self._overhead, self._window, self._summarise, wholly=wholly
            )
        except ModelError as error:
            raise ModelError(str(error)) from None  # with no remedy, since it has had its retries
        self._log.emit(compacted)

    async def _summarise(self, prompt: Prompt) -> str:
        async def attempt() -> str:
            collector = SummaryCollector()
            started = events.ModelCallStarted(self._endpoint.model, "summary", sizes.tokens(prompt.messages))
            await self._call_model(started, prompt, collector)
            if not collector.text.strip():
                raise ModelError("the model gave an empty summary", "wait")
            return collector.text

        return await self._with_retries(attempt)

    def _request_tokens(self) -> int:
        return self._conversation.tokens(self._overhead(self._conversation.system_sections))

    def _overhead(self, sections: dict[str, str]) -> int:
        """The tokens of the tools, and of a system prompt with these sections."""
        tools = json_size(self._tools.specs(self._conversation.sections)) // SCHEMA_BYTES_PER_TOKEN
        return tools + sizes.text_tokens(system_prompt(sections))
