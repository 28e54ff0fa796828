"""Carrying out the calls that a model asked for, as far as the mode and the user allow."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import trio

from synapse.agent.context import AwaitsApproval, ToolContext, subagent_thread
from synapse.agent.conversation import Conversation, OpenCall
from synapse.agent.policy import verdict
from synapse.agent.prompt import nested_briefing
from synapse.agent.tools.tool import Result, Tool, ToolSet
from synapse.contract import bounded_json, events
from synapse.contract.errors import ModelError, ServiceError, StoreError, ToolError
from synapse.contract.values import clip, json_size, new_id, one_line
from synapse.models.messages import ToolCall
from synapse.workspace.paths import shown

log = logging.getLogger(__name__)

MAX_CALLS = 256  # in one reply
MAX_ARGUMENT_BYTES = 400_000  # for all of one reply's calls, so that an approval of them fits in a frame
MAX_DIFF_BYTES = 150_000  # likewise
MAX_QUESTION_BYTES = 1_000_000  # sub-agents that ask for more between them are asked about in turn
PARALLEL_CALLS = 8
WARN_AFTER_FAILURES = 2  # of one call, with nothing changed in between
PREVIEW_CHARS = 400

TOO_LONG = "The call was not run, because your reply reached its output limit. Work in smaller parts."

Status = Literal["completed", "failed", "rejected"]


def announce(calls: Sequence[ToolCall], conversation: Conversation, *, cut_short: bool) -> events.ToolBatchStarted:
    """Record the calls in a form that any model server will take back."""
    if len(calls) > MAX_CALLS:
        raise ModelError(f"the model asked for {len(calls)} tool calls at once, and the limit is {MAX_CALLS}")
    requested: list[events.RequestedCall] = []
    room, earlier = MAX_ARGUMENT_BYTES, conversation.turn.tool_calls
    for number, call in enumerate(calls, earlier + 1):
        arguments = call.arguments.strip() or "{}"
        if problem := _unusable(arguments, room):
            arguments, problem = "{}", TOO_LONG if cut_short else problem
        room -= json_size(arguments)
        name = re.sub(r"[^\w-]", "_", call.name[:64], flags=re.ASCII) or "unnamed"
        is_taken = call.id in conversation.call_ids or any(call.id == each.call_id for each in requested)
        call_id = call.id if 0 < len(call.id) <= 256 and not is_taken else f"call_{new_id()[:24]}"
        requested.append(events.RequestedCall(f"t{number}", call_id, name, clip(arguments, 120), arguments, problem))
    return events.ToolBatchStarted(requested, len(requested) > 1, f"g{earlier + 1}")


def _unusable(arguments: str, room: int) -> str | None:
    if json_size(arguments) > room:
        return f"The arguments of one reply are limited to {MAX_ARGUMENT_BYTES} bytes. Work in smaller parts."
    try:
        if isinstance(bounded_json.parse(arguments), dict):
            return None
        cause = "they are no object"
    except ValueError as error:
        cause = str(error)
    return f"The call was not run, because its arguments are not a whole JSON object ({cause}). Send it again."


@dataclass
class _Step:
    call: events.RequestedCall
    tool: Tool | None = None
    subject: str = ""
    changes_things: bool = False
    delegates: bool = False
    outside: bool = False
    asks: bool = False
    refusal: tuple[Status, Result] | None = None


class CallRunner:
    def __init__(self, tools: ToolSet, context: ToolContext) -> None:
        self._journal, self._tools, self._context = context.journal, tools, context
        self._waiting: list[events.Action] = []  # of sub-agents that have paused

    async def run_open_calls(self) -> bool:
        """Reads and sub-agents that stand together run together, the rest in order. False if it stopped to ask."""
        turn = self._journal.conversation.turn
        reads: list[_Step] = []
        for call in list(turn.calls.values()):
            step = await self._assess(call)  # as late as possible, since an earlier call may have moved a link
            if step.delegates or not step.changes_things:
                reads.append(step)
                continue
            await self._run_together(reads)
            reads = []
            if actions := self._waiting or (await self._actions(step) if step.asks else []):
                return await self._ask(actions)
            await self._run(step)
        await self._run_together(reads)
        if self._waiting:
            return await self._ask(self._waiting)
        if turn.batch_id:
            self._journal.emit(events.ToolBatchFinished(turn.batch_id))
        return True

    async def _ask(self, actions: list[events.Action]) -> Literal[False]:
        while len(actions) > 1 and (len(actions) > MAX_CALLS or json_size(actions) > MAX_QUESTION_BYTES):
            actions = [each for each in actions if each.item_id != actions[-1].item_id] or actions[:-1]
        await self._context.bench.inspect()
        self._journal.emit(events.ApprovalRequired(actions, self._journal.conversation.turn.questions + 1))
        return False

    async def _assess(self, call: OpenCall) -> _Step:
        step, mode = _Step(call.request), self._context.spec.mode
        try:
            if call.request.problem:
                raise ToolError(call.request.problem)
            step.tool = self._tools.parse(call.request.name, msgspec.json.decode(call.request.arguments))
            step.subject = step.tool.subject(self._context.workspace)
            effect = await step.tool.effect(self._context)
        except (ToolError, OSError) as error:
            step.refusal = "failed", Result(str(error))
            return step
        step.outside, step.delegates = effect == "command-outside", effect == "delegate"
        ruling, grant = verdict(mode, effect), events.grant(call.request.name, step.subject, outside=step.outside)
        decision = next((answer for asked, answer in call.answers if asked.grant == grant and not asked.subagent), None)
        if ruling == "refuse":
            step.refusal = "rejected", Result(f"The mode is {mode}, which forbids this. Say what you would do instead.")
        elif decision and decision.kind.startswith("reject"):
            step.refusal = "rejected", Result(f"The user declined this call. {decision.message or ''}".strip())
        elif ruling == "ask" and not decision and self._is_rejected_for_good(grant):
            step.refusal = "rejected", Result("The user declined this call for the whole session.")
        else:
            step.changes_things = effect != "read"
            step.asks = ruling == "ask" and not decision and grant not in self._journal.allowances
        return step

    def _is_rejected_for_good(self, grant: tuple[str, str]) -> bool:
        return any(grant in each.journal.conversation.always_rejected for each in self._context.lineage())

    async def _actions(self, first: _Step) -> list[events.Action]:
        """What to ask about: this call, and the later ones as far as their effect can be shown already."""
        later = list(self._journal.conversation.turn.calls.values())[1:]
        actions: list[events.Action] = []
        room = MAX_DIFF_BYTES
        for step in [first, *[await self._assess(call) for call in later]]:
            if not (step.asks and step.tool):
                continue
            try:
                diff = await step.tool.preview(self._context)
            except ToolError as error:
                step.refusal = "failed", Result(str(error))  # nobody is asked about a call that cannot work
                break
            if diff and actions and (json_size(diff) > room or step.subject in (each.subject for each in actions)):
                break
            room -= json_size(diff := _fitted(diff))
            name, arguments = step.call.name, msgspec.json.decode(step.call.arguments)
            description = clip(f"{name} {step.subject}", PREVIEW_CHARS)
            actions.append(
                events.Action(step.call.item_id, name, arguments, description, step.subject, step.outside, diff)
            )
        return actions

    async def _run_together(self, steps: list[_Step]) -> None:
        remaining = iter(steps)

        async def work() -> None:
            for step in remaining:
                await self._run(step)

        if len(steps) < 2:
            await work()
            return
        async with trio.open_nursery() as nursery:
            for _ in range(min(len(steps), PARALLEL_CALLS)):
                nursery.start_soon(work)

    async def _run(self, step: _Step) -> None:
        call, turn = step.call, self._journal.conversation.turn
        if not turn.calls[call.item_id].started:  # else it is a sub-agent, or a read that a restart cut short
            self._journal.emit(started := self._started(step))
            if parent := self._context.parent:
                parent[0].journal.emit(events.ToolOutput(f"• {one_line(started.label, 160)}\n", parent[1]))
            if started.workspace_changed and not (step.tool and step.tool.flushes_itself):
                await self._journal.flush()  # else a crash could hide that it ran
        try:
            status, result = step.refusal or await self._outcome(step)
        except AwaitsApproval as paused:
            self._waiting += paused.actions
            return
        output, failed = result.output, status != "completed"
        if failed and turn.failures[call.name, call.arguments] >= WARN_AFTER_FAILURES:
            output += "\n[This same call keeps failing. Do something else, or the turn will be stopped.]"
        preview, diff = one_line(output, PREVIEW_CHARS), _fitted(result.diff)
        self._journal.emit(
            events.ToolFinished(call.item_id, status, failed, preview, output, diff, result.known, list(result.images))
        )
        is_on_file = step.tool and step.tool.category in ("read", "edit") and not failed and "/" in step.subject
        if is_on_file and (sections := nested_briefing(self._context, self._context.workspace.root / step.subject)):
            self._journal.emit(events.Briefing(sections))

    def _started(self, step: _Step) -> events.ToolStarted:
        call, category = step.call, step.tool.category if step.tool else "other"
        return events.ToolStarted(
            item_id=call.item_id,
            call_id=call.call_id,
            name=call.name,
            category=category,
            label=clip(f"{call.name} {step.subject}".strip(), PREVIEW_CHARS),
            path=clip(step.subject, 4096) if step.subject and category in ("read", "edit") else None,
            workspace_changed=step.changes_things and not step.refusal,
            subagent_thread_id=subagent_thread(self._context.run_id, call.item_id) if step.delegates else None,
        )

    async def _outcome(self, step: _Step) -> tuple[Status, Result]:
        assert step.tool is not None
        try:
            return "completed", await step.tool.run(self._context, step.call.item_id)
        except (ToolError, OSError) as error:
            return "failed", Result(shown(str(error)))
        except (StoreError, AwaitsApproval):
            raise
        except ServiceError as error:
            return "failed", Result(str(error))
        except Exception as error:
            log.exception("the tool %s broke", step.call.name)
            return "failed", Result(f"The tool broke ({type(error).__name__}). Try another way.")


def _fitted(diff: str | None) -> str | None:
    if not diff or json_size(diff) <= MAX_DIFF_BYTES:
        return diff
    kept = diff[: MAX_DIFF_BYTES // 6]  # a character takes at most six bytes of JSON
    return f"{kept}\n[The diff is cut here. {len(diff) - len(kept):,} more characters follow.]\n"
