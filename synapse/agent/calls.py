"""Carrying out the calls that a model asked for, as far as the mode and the user allow.

Each call is first *judged*: its arguments are parsed, its tool says what it would act on and with what effect, and the
mode and the user's earlier answers decide whether it runs, is refused, or must be asked about. Asking pauses the turn.
The calls stay open in the log, and are judged again when the turn goes on, now with the answers.
"""

import logging
from dataclasses import dataclass
from typing import Literal

import msgspec
import trio

from synapse.agent.batches import MAX_CALLS
from synapse.agent.context import AwaitsApproval, ParentCall, ToolContext
from synapse.agent.conversation import OpenCall, Turn
from synapse.agent.policy import Effect, verdict
from synapse.agent.prompt import nested_briefing
from synapse.agent.tools.tool import Invocation, Result, Tool, ToolSet
from synapse.contract import events
from synapse.contract.errors import ServiceError, StoreError, ToolError
from synapse.contract.values import clip, json_size, one_line

log = logging.getLogger(__name__)

MAX_DIFF_BYTES = 150_000  # for one result, and for all the diffs of one question, so that it fits in a frame
MAX_QUESTION_BYTES = 1_000_000  # sub-agents that ask for more between them are asked about in turn
PARALLEL_CALLS = 8
WARN_AFTER_FAILURES = 2  # of one call, with nothing changed in between
PREVIEW_CHARS = 400
MAX_PATH_CHARS = 4096
ECHO_CHARS = 160  # of a sub-agent's call, where its parent shows it

Status = Literal["completed", "failed", "rejected"]


@dataclass
class _JudgedCall:
    request: events.RequestedCall
    tool: Tool | None = None
    subject: str = ""
    effect: Effect = "read"
    must_ask: bool = False
    refusal: tuple[Status, Result] | None = None  # what it gets in place of running

    @property
    def label(self) -> str:
        return clip(f"{self.request.name} {self.subject}".strip(), PREVIEW_CHARS)

    @property
    def is_outside(self) -> bool:
        return self.effect == "command-outside"

    @property
    def changes_things(self) -> bool:
        return self.effect != "read" and not self.refusal

    @property
    def runs_alone(self) -> bool:
        return self.changes_things and self.effect != "delegate"

    @property
    def invocation(self) -> Invocation:
        return Invocation(self.request.item_id, self.subject, self.effect)


class CallRunner:
    """Works through the open calls of one turn."""

    def __init__(self, tools: ToolSet, context: ToolContext) -> None:
        self._tools = tools
        self._context = context
        self._log = context.log
        self._subagent_questions: list[events.Action] = []

    @property
    def _turn(self) -> Turn:
        return self._log.conversation.turn

    async def run_open_calls(self) -> bool:
        """True once each has its result, and False if the turn must pause to ask.

        Reads and sub-agents that stand next to each other run together. The rest run one by one, in order.
        """
        group: list[_JudgedCall] = []
        for open_call in list(self._turn.calls.values()):
            call = await self._judge(open_call)  # as late as possible, since an earlier call may have moved a link
            if not call.runs_alone:
                group.append(call)
                continue
            await self._run_together(group)
            group = []
            if self._subagent_questions:
                break
            if call.must_ask and (actions := await self._actions_to_ask_about(call)):
                await self._ask(actions)
                return False
            await self._run(call)
        await self._run_together(group)

        if self._subagent_questions:
            await self._ask(_as_many_as_fit(self._subagent_questions))
            return False
        if self._turn.batch_id:
            self._log.emit(events.ToolBatchFinished(self._turn.batch_id))
        return True

    # Judging

    async def _judge(self, open_call: OpenCall) -> _JudgedCall:
        request = open_call.request
        call = _JudgedCall(request)
        try:
            if request.problem:
                raise ToolError(request.problem)
            call.tool = self._tools.parse(request.name, msgspec.json.decode(request.arguments))
            call.subject = call.tool.subject()
            call.subject, call.effect = await call.tool.assess(self._context)
        except ToolError as error:
            call.refusal = "failed", Result(str(error))
            return call

        mode = self._context.spec.mode
        ruling = verdict(mode, call.effect)
        grant = events.grant(request.name, call.subject, outside=call.is_outside)
        decision = open_call.decision_on(grant)
        if ruling == "refuse":
            call.refusal = "rejected", Result(f"The mode is {mode}, which forbids this. Say what you would do instead.")
        elif decision:
            if decision.kind.startswith("reject"):
                call.refusal = "rejected", Result(f"The user declined this call. {decision.message or ''}".strip())
        elif ruling == "ask":
            if self._is_always_rejected(grant):
                call.refusal = "rejected", Result("The user declined this call for the whole session.")
            else:
                call.must_ask = not self._log.is_allowed(grant)
        return call

    def _is_always_rejected(self, grant: tuple[str, str]) -> bool:
        return any(grant in run.log.conversation.always_rejected for run in self._context.lineage())

    # Asking

    async def _actions_to_ask_about(self, first: _JudgedCall) -> list[events.Action]:
        """The first open call, and the later ones as far as their effect can be shown already.

        Nobody is asked about a call that cannot work. If the first is one, it gets a refusal, and the list is empty.
        """
        later = [await self._judge(each) for each in list(self._turn.calls.values())[1:]]
        actions: list[events.Action] = []
        room = MAX_DIFF_BYTES
        for call in [first, *later]:
            if not call.must_ask:
                continue
            assert call.tool is not None
            try:
                diff = await call.tool.preview(self._context, call.invocation)
            except ToolError as error:
                call.refusal = "failed", Result(str(error))
                break
            if diff and actions:
                # The diff of a second change to one file would be wrong, since the first is not made yet.
                is_second_change = any(action.subject == call.subject for action in actions)
                if is_second_change or json_size(diff) > room:
                    break
            diff = _cut_to_fit(diff)
            room -= json_size(diff)
            request = call.request
            arguments = msgspec.json.decode(request.arguments)
            actions.append(
                events.Action(request.item_id, request.name, arguments, call.label, call.subject, call.is_outside, diff)
            )
        return actions

    async def _ask(self, actions: list[events.Action]) -> None:
        if not self._context.parent:  # a sub-agent's question goes to its parent, which may have more to do first
            await self._context.workspace.pause()
        self._log.emit(events.ApprovalRequired(actions, self._turn.questions + 1))

    # Running

    async def _run_together(self, calls: list[_JudgedCall]) -> None:
        remaining = iter(calls)

        async def work() -> None:
            for call in remaining:
                await self._run(call)

        if len(calls) < 2:
            await work()
            return
        async with trio.open_nursery() as nursery:
            for _ in range(min(len(calls), PARALLEL_CALLS)):
                nursery.start_soon(work)

    async def _run(self, call: _JudgedCall) -> None:
        # A call has started already if it is a paused sub-agent, or a read that a restart cut short.
        if not self._turn.calls[call.request.item_id].started:
            await self._record_start(call)
        try:
            status, result = call.refusal or await self._outcome(call)
        except AwaitsApproval as paused:
            self._subagent_questions += paused.actions
        else:
            self._record_result(call.request, status, result)

    async def _record_start(self, call: _JudgedCall) -> None:
        request = call.request
        category = call.tool.category if call.tool else "other"
        started = events.ToolStarted(
            request.item_id, request.call_id, request.name, category, call.label, workspace_changed=call.changes_things
        )
        if call.subject and category in ("read", "edit"):
            started.path = clip(call.subject, MAX_PATH_CHARS)
        if call.effect == "delegate":
            started.subagent_thread_id = ParentCall(self._context, request.item_id).subagent_thread
        self._log.emit(started)

        if parent := self._context.parent:
            parent.context.log.emit(events.ToolOutput(f"• {one_line(call.label, ECHO_CHARS)}\n", parent.item_id))
        if call.changes_things and call.tool and not call.tool.flushes_itself:
            await self._log.flush()  # or a crash could hide that it ran

    async def _outcome(self, call: _JudgedCall) -> tuple[Status, Result]:
        assert call.tool is not None
        try:
            return "completed", await call.tool.run(self._context, call.invocation)
        except (StoreError, AwaitsApproval):
            raise
        except (ToolError, ServiceError) as error:
            return "failed", Result(str(error))
        except Exception as error:
            log.exception("the tool %s broke", call.request.name)
            return "failed", Result(f"The tool broke ({type(error).__name__}). Try another way.")

    def _record_result(self, request: events.RequestedCall, status: Status, result: Result) -> None:
        failed = status != "completed"
        output = result.output
        if failed and self._turn.failures[request.name, request.arguments] >= WARN_AFTER_FAILURES:
            output += "\n[This same call keeps failing. Do something else, or the turn will be stopped.]"
        self._log.emit(
            events.ToolFinished(
                item_id=request.item_id,
                status=status,
                error=failed,
                preview=one_line(output, PREVIEW_CHARS),
                output=output,
                diff=_cut_to_fit(result.diff),
                known=result.known,
                images=list(result.images),
            )
        )
        if sections := nested_briefing(result.instructions, self._log.conversation.sections):
            self._log.emit(events.Briefing(sections))


def _as_many_as_fit(actions: list[events.Action]) -> list[events.Action]:
    """The start of the sub-agents' questions that fits in one. A sub-agent's own are kept together if they can be."""
    while len(actions) > 1 and (len(actions) > MAX_CALLS or json_size(actions) > MAX_QUESTION_BYTES):
        without_last_subagent = [each for each in actions if each.item_id != actions[-1].item_id]
        actions = without_last_subagent or actions[:-1]
    return actions


def _cut_to_fit(diff: str | None) -> str | None:
    if not diff or json_size(diff) <= MAX_DIFF_BYTES:
        return diff
    kept = diff[: MAX_DIFF_BYTES // 6]  # a character takes at most six bytes of JSON
    return f"{kept}\n[The diff is cut here. {len(diff) - len(kept):,} more characters follow.]\n"
