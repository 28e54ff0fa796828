"""What the model is sent, and where the current turn stands.

Both come from applying a session's events one after another. The same code does that as events are appended and when
a stored log is replayed, so a turn cannot tell whether the daemon has restarted.

A tool call has a result from the moment that it is requested, which is replaced as the call proceeds. So the messages
are a valid conversation after any prefix of the log, whatever cut it short.
"""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from synapse.agent import sizes
from synapse.contract import events
from synapse.contract.values import clip
from synapse.models.messages import IMAGE_LEFT_OUT, Assistant, Message, ToolCall, ToolResult, User

NOT_RUN = "This call was not run, because the turn ended first."
OUTCOME_UNKNOWN = "This call was interrupted, and its outcome is unknown. Check before you repeat it."
CONTINUE = "[Your reply was cut off. Go on from exactly where it stopped, and repeat nothing.]"
NESTED = "Instructions for "  # names the sections that a summary drops, since they are shown again when needed
MAX_PRINTED_CHARS = 30_000
MAX_JOINED_ANSWER_CHARS = 150_000  # so that the turn's ending fits in a frame
MAX_UNDONE_CHARS = 2000


@dataclass
class OpenCall:
    """A tool call that has no final result yet."""

    request: events.RequestedCall
    result: ToolResult  # its message, which is filled in when it ends
    started: bool = False
    changes_things: bool = False
    path: str | None = None
    printed: str = ""  # the end of its live output
    answers: list[tuple[events.Action, events.Decision]] = field(default_factory=list)  # to the latest question

    def decision_on(self, grant: tuple[str, str]) -> events.Decision | None:
        """The user's answer about this call itself, as opposed to one of its sub-agent's."""
        for action, decision in self.answers:
            if action.grant == grant and not action.subagent:
                return decision
        return None


@dataclass
class Turn:
    """Where a turn stands."""

    id: str = ""
    goal: User = field(default_factory=lambda: User(""))  # its prompt
    steering: list[str] = field(default_factory=list)  # messages that are accepted, but not yet shown to the model
    cancel_requested: bool = False
    suspended: bool = False  # a daemon stopped in good order while it ran
    crashes: int = 0  # how many it has been resumed after

    # The model's replies
    streaming: dict[str, tuple[type[events.Delta], list[str]]] = field(default_factory=dict)  # by message id
    answer: str = ""  # the latest
    cut_off: bool = False  # that answer is unfinished
    answered: bool = False  # the latest reply has ended, and asks for no call
    usage: events.UsageUpdated = field(default_factory=events.UsageUpdated)
    compactions: int = 0

    # Tool calls
    calls: dict[str, OpenCall] = field(default_factory=dict)  # by item id
    batch_id: str | None = None  # of those calls
    tool_calls: int = 0  # how many it has asked for in all
    subagents: list[str] = field(default_factory=list)  # the item ids of the calls that started one
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)  # by name and arguments, since the last change
    changed_things: bool = False  # a call or a stage has begun that can change files
    asking: list[events.Action] = field(default_factory=list)  # what it waits for the user to decide
    questions: int = 0  # how often it has asked

    # Stages
    stage: events.StageStarted | None = None  # the one that is open
    setup: str | None = None  # how the set-up ended
    passed: bool = False  # the check has passed since the model was last called
    failed_checks: int = 0


class Conversation:
    """The messages that the model sees, with what else the log says of the session so far."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.turn = Turn()
        self.sections: dict[str, str] = {}  # all that the model has been told of its surroundings
        self.system_sections: dict[str, str] = {}  # those in the system prompt, which changes only at a compaction
        self.plan: list[events.PlanEntry] = []
        self.changed_files: dict[str, None] = {}  # an ordered set, with the latest last
        self.known_files: dict[str, str] = {}  # the digest of each, as the model last saw it
        self.call_ids: set[str] = set()
        self.images: dict[str, events.Image] = {}  # those in the messages, by id
        self.pictures: dict[str, str] = {}  # their content, once the agent has loaded it
        self.always_rejected: set[tuple[str, str]] = set()  # grants
        self._reply: Assistant | None = None  # the message of the latest model call
        # The latest request held this many of the messages, and had this many tokens in all.
        self._measured_messages = 0
        self._measured_tokens = 0

    def apply(self, turn_id: str, payload: events.Payload | None) -> None:
        """Take in the log's next event. Those of a queued run change nothing until it starts."""
        if turn_id == self.turn.id:
            self._apply_to_turn(payload)
        elif isinstance(payload, events.ActivityStarted):
            self.turn = Turn(turn_id)

    def brief(self, sections: dict[str, str]) -> None:
        """The first briefing goes into the system prompt. Later ones are added at the end, to keep that cached."""
        self.sections = {name: text for name, text in (self.sections | sections).items() if text}
        if not self.system_sections:
            self.system_sections = dict(self.sections)
            return
        news = "\n\n".join(f"# {name}\n{text or 'This no longer applies.'}" for name, text in sections.items())
        self.messages.append(User(f"[An update to your instructions, not a new request.]\n{news}"))

    def note_undone(self, paths: list[str]) -> None:
        self.messages.append(User(f"[I undid that turn's changes to: {clip(', '.join(paths), MAX_UNDONE_CHARS)}]"))

    def lasting_sections(self) -> dict[str, str]:
        """The sections that a system prompt would hold now."""
        return {name: text for name, text in self.sections.items() if not name.startswith(NESTED)}

    def tokens(self, fixed: int) -> int:
        """The size of the next request. `fixed` is an estimate for the system prompt and the tools."""
        measured = self._measured_tokens if self._measured_messages else fixed
        since = [*self.messages[self._measured_messages :], *map(User, self.turn.steering)]
        return measured + sizes.tokens(since)

    def whole_messages(self, *, cut_off: bool) -> list[events.Completed]:
        """The events that complete whatever is still streaming."""
        return [
            events.COMPLETES[delta]("".join(parts), message_id, cut_off)
            for message_id, (delta, parts) in self.turn.streaming.items()
        ]

    def loose_ends(self, *, goes_on: bool = False) -> list[events.Payload]:
        """The events that close what the turn has open. If it goes on later, what is safe to take up stays open."""
        turn = self.turn
        closing: list[events.Payload] = list(self.whole_messages(cut_off=True))
        for item_id, call in turn.calls.items():
            can_be_taken_up = not call.changes_things or item_id in turn.subagents
            if call.started and not (goes_on and can_be_taken_up):
                output = f"{call.printed}\n{OUTCOME_UNKNOWN}".lstrip()
                closing.append(events.ToolFinished(item_id, "interrupted", True, "interrupted", output))
        if turn.batch_id and not goes_on:
            closing.append(events.ToolBatchFinished(turn.batch_id))
        if turn.stage and (turn.stage.command or not goes_on):
            closing.append(events.FINISHES[turn.stage.stage]("interrupted"))
        return closing

    def _apply_to_turn(self, payload: events.Payload | None) -> None:
        turn = self.turn
        match payload:
            # The model's replies. Deltas are by far the most common event, so they come first.
            case events.Delta():
                if payload.message_id not in turn.streaming:
                    turn.streaming[payload.message_id] = type(payload), []
                _, parts = turn.streaming[payload.message_id]
                parts.append(payload.text)
            case events.Completed():
                self._complete_message(payload)
            case events.ModelCallStarted(purpose="answer"):
                self._begin_reply(payload)
            case events.ModelState() if self._reply:
                self._reply.state = payload
            case events.UsageUpdated():
                self._count_usage(payload)
            case events.ModelRetry(without=str(what)):
                self._replace_messages(_without(what, self.messages))
            case events.ContextCompacted():
                self._compact(payload)

            # What the model is told
            case events.UserMessage(steering=True):
                turn.steering.append(payload.text)
            case events.UserMessage():
                turn.goal = User(payload.text, payload.images)
                self.messages.append(turn.goal)
                self._add_images(payload.images)
            case events.Briefing():
                self.brief(payload.sections)

            # Tool calls
            case events.ToolBatchStarted():
                self._open_calls(payload)
            case events.ToolStarted():
                self._start_call(payload)
            case events.ToolOutput():
                call = turn.calls[payload.item_id]
                call.printed = (call.printed + payload.text)[-MAX_PRINTED_CHARS:]
            case events.ToolFinished():
                self._finish_call(payload)
            case events.ToolBatchFinished():
                turn.batch_id = None
            case events.ApprovalRequired():
                self._ask(payload)
            case events.ApprovalResolved():
                self._take_answers(payload.decisions)
            case events.PlanUpdated():
                self.plan = payload.entries

            # The run's life
            case events.StageStarted():
                turn.stage = payload
                if payload.command is not None:
                    turn.changed_things = True
            case events.StageFinished():
                self._finish_stage(payload)
            case events.CancelRequested():
                turn.cancel_requested = True
            case events.TurnSuspended():
                turn.suspended = True
            case events.TurnResumed():
                turn.suspended = False
                if payload.after_crash:
                    turn.crashes += 1
            case events.Ending():
                self._deliver_steering()

    # The model's replies

    def _begin_reply(self, started: events.ModelCallStarted) -> None:
        turn = self.turn
        self._deliver_steering()
        if not started.continues:
            turn.answer = ""
            turn.cut_off = False
        elif isinstance(self.messages[-1], Assistant):
            self.messages.append(User(CONTINUE))
        turn.answered = False
        turn.passed = False
        self._reply = None
        self._measured_messages = len(self.messages)
        self._measured_tokens = started.tokens

    def _complete_message(self, message: events.Completed) -> None:
        turn = self.turn
        turn.streaming.pop(message.message_id, None)
        if not isinstance(message, events.AnswerCompleted):
            return
        if len(turn.answer) + len(message.text) <= MAX_JOINED_ANSWER_CHARS:
            turn.answer += message.text
        else:
            turn.answer = message.text
        turn.cut_off = True  # until the call's usage shows that it has ended well
        self._current_reply().text += message.text

    def _count_usage(self, usage: events.UsageUpdated) -> None:
        turn = self.turn
        turn.usage = usage
        if usage.purpose == "answer":
            turn.answered = True
            if not usage.cut_short:
                turn.cut_off = False
            self._measured_tokens = max(self._measured_tokens, usage.last_input)

    def _current_reply(self) -> Assistant:
        if self._reply is None:
            self._reply = Assistant("")
            self.messages.append(self._reply)
        return self._reply

    def _deliver_steering(self) -> None:
        self.messages += map(User, self.turn.steering)
        self.turn.steering.clear()

    def _add_images(self, images: list[events.Image]) -> None:
        for image in images:
            self.images[image.attachment_id] = image

    def _compact(self, compacted: events.ContextCompacted) -> None:
        self.turn.compactions += 1
        summary = None if compacted.summary is None else User(compacted.summary, compacted.images)
        self._replace_messages(sizes.compacted(self.messages, summary, compacted.kept, compacted.max_output_chars))
        self.system_sections = self.lasting_sections()
        if summary is not None:
            self.sections = self.lasting_sections()

    def _replace_messages(self, messages: list[Message]) -> None:
        self.messages = messages
        self._measured_messages = 0
        self._measured_tokens = 0
        self.call_ids = {each.call_id for each in messages if isinstance(each, ToolResult)}
        self.images = {}
        for message in messages:
            if not isinstance(message, Assistant):
                self._add_images(list(message.images))
        self.pictures = {image_id: data for image_id, data in self.pictures.items() if image_id in self.images}

    # Tool calls

    def _open_calls(self, batch: events.ToolBatchStarted) -> None:
        turn = self.turn
        turn.batch_id = batch.group_id
        turn.answered = False
        turn.cut_off = False
        turn.tool_calls += len(batch.calls)
        reply = self._current_reply()
        for request in batch.calls:
            reply.calls.append(ToolCall(request.call_id, request.name, request.arguments))
            result = ToolResult(request.call_id, NOT_RUN, error=True)
            self.messages.append(result)
            self.call_ids.add(request.call_id)
            turn.calls[request.item_id] = OpenCall(request, result)

    def _start_call(self, started: events.ToolStarted) -> None:
        call = self.turn.calls[started.item_id]
        call.started = True
        call.changes_things = started.workspace_changed
        call.path = started.path
        if started.workspace_changed:
            self.turn.changed_things = True
        if started.subagent_thread_id:
            self.turn.subagents.append(started.item_id)

    def _finish_call(self, finished: events.ToolFinished) -> None:
        call = self.turn.calls.pop(finished.item_id)
        call.result.text = finished.output
        call.result.images = finished.images
        call.result.error = finished.error
        self._add_images(finished.images)
        if finished.known:
            self.known_files[finished.known.path] = finished.known.digest
        if finished.diff and call.path:
            self.changed_files.pop(call.path, None)
            self.changed_files[call.path] = None
        if finished.status == "completed" and call.changes_things:
            self.turn.failures.clear()  # after a change, a call that failed before may well work
        elif finished.error:
            self.turn.failures[call.request.name, call.request.arguments] += 1

    def _ask(self, question: events.ApprovalRequired) -> None:
        self.turn.asking = question.actions
        self.turn.questions = question.question
        for action in question.actions:
            self.turn.calls[action.item_id].answers = []

    def _take_answers(self, decisions: list[events.Decision]) -> None:
        for action, decision in zip(self.turn.asking, decisions, strict=True):
            self.turn.calls[action.item_id].answers.append((action, decision))
            if decision.kind == "reject_always":
                self.always_rejected.add(action.grant)
        self.turn.asking = []

    # Stages

    def _finish_stage(self, finished: events.StageFinished) -> None:
        turn = self.turn
        command = turn.stage.command if turn.stage else None
        succeeded = finished.status == "succeeded"
        turn.stage = None
        if finished.stage == "setup":
            turn.setup = finished.status
        elif finished.stage == "check":
            turn.passed = succeeded
            turn.answered = succeeded  # else the model has more to do
            if finished.status == "failed":
                turn.failed_checks += 1
        if command and not succeeded:
            self.messages.append(User(_stage_failure(command, finished)))


def _stage_failure(command: str, finished: events.StageFinished) -> str:
    """What the model is told of a set-up or check that did not succeed."""
    outcome = "was interrupted, and its outcome is unknown" if finished.status == "interrupted" else "failed"
    news = f"The {finished.stage} `{command}` {outcome}."
    if finished.stage == "check":
        news += " The task is done only once it passes."
    return f"[{news}]\n{finished.output}".strip()


def _without(what: str, messages: list[Message]) -> list[Message]:
    """The messages without what a provider has refused: their reasoning, or some or all of their pictures."""
    if what == "reasoning":
        return [replace(each, state=None) if isinstance(each, Assistant) else each for each in messages]
    places = [place for place, each in enumerate(messages) if not isinstance(each, Assistant) and each.images]
    if what == "latest images":
        places = places[-1:]
    elif what == "older images":
        places = places[:-1]
    changed = list(messages)
    for place in places:
        changed[place] = replace(messages[place], text=f"{messages[place].text}\n{IMAGE_LEFT_OUT}", images=())
    return changed
