"""A run as people read it: a list of entries, folded from its events.

The first entry is the prompt, and it also carries how the run ended. The model's messages, its tool calls and the
daemon's own notes follow in the order in which they began.
"""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from synapse.contract import events
from synapse.contract.values import clip, json_size


class HistoryCall(Struct):
    """A tool call that the model made."""

    id: str
    name: str
    args: dict[str, Any]


class HistoryResult(Struct):
    """What the call with the same `id` returned."""

    id: str
    name: str
    content: str
    status: str


class Attached(Struct):
    """A picture that came with a prompt."""

    attachment_id: str
    image_id: int  # It counts the prompt's pictures, from 1.
    name: str
    mime: str
    size: int
    revision: str | None = None


class Entry(Struct):
    """One item of a history: a user's message, an answer, reasoning, a batch of tool calls, or a note (`meta`)."""

    kind: Literal["user", "answer", "thought", "tools", "meta"]
    text: str = ""
    tool_calls: list[HistoryCall] = []
    tool_results: list[HistoryResult] = []
    attachments: list[Attached] = []
    changes: list[events.Change] = []
    changes_total: int = 0
    reverted_paths: list[str] = []
    turn_id: str | None = None
    elapsed_s: float | None = None
    collaboration: dict[str, Any] | None = None
    cut_off: bool = False  # The model was stopped in the middle of this message.
    # Only the prompt's entry has the next three: how the run ended, why it failed, and what it used.
    status: str | None = None
    error: str | None = None
    usage: events.Usage | None = None
    plan: list[events.PlanEntry] = []


def fold_turn(log: Iterable[events.Event]) -> list[Entry]:
    """Turn the events of one run, ended or not, into its entries."""
    fold = _HistoryFold()
    for event in log:
        fold.apply(event)
    return fold.finish()


class _HistoryFold:
    """The state of `fold_turn` between events."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._unseen_steering: list[Entry] = []  # Each is placed where the model first saw it, at its next call.
        self._messages: dict[str, tuple[Entry, list[str]]] = {}  # By message id, the entry and its text in pieces.
        self._calls: dict[str, tuple[Entry, events.RequestedCall]] = {}  # By item id, the batch's entry and the call.

    def apply(self, event: events.Event) -> None:
        entries = self._entries
        payload = event.decode()
        match payload:
            case events.Delta() | events.Completed():
                self._add_message_text(payload)
            case events.TurnQueued():
                entries.append(Entry("user", payload.text, turn_id=event.turn_id, status="queued"))
            case events.ActivityStarted():
                entries.clear()  # The prompt is about to come again, no longer queued.
            case events.UserMessage(steering=True):
                self._unseen_steering.append(Entry("user", payload.text, turn_id=event.turn_id))
            case events.UserMessage():
                entries.append(Entry("user", payload.text, attachments=_attached(payload), turn_id=event.turn_id))
            case events.ModelCallStarted():
                entries.extend(self._unseen_steering)
                self._unseen_steering.clear()
            case events.ContextCompacted(summary=str(summary)):
                entries.append(Entry("meta", f"From here on, the model sees this summary of the above:\n\n{summary}"))
            case events.SetupFinished() | events.CheckFinished():
                entries.append(Entry("meta", f"{payload.stage}: {payload.status}\n{payload.output}".strip()))
            case events.PlanUpdated():
                entries.append(Entry("meta", plan=payload.entries))
            case events.TurnChanges():
                entry = Entry("meta", changes=payload.changes, changes_total=payload.total, turn_id=event.turn_id)
                entries.append(entry)
            case events.ToolBatchStarted():
                self._add_calls(payload)
            case events.ToolFinished():
                entry, call = self._calls[payload.item_id]
                entry.tool_results.append(HistoryResult(call.call_id, call.name, payload.output, payload.status))
            case events.UsageUpdated() if entries:
                prompt = entries[0]
                prompt.usage = payload.turn
            case events.Ending() if entries:
                prompt = entries[0]
                prompt.elapsed_s = payload.elapsed_s
                prompt.status = payload.status
                prompt.error = payload.error

    def finish(self) -> list[Entry]:
        for entry, pieces in self._messages.values():
            entry.text = "".join(pieces)
        return self._entries + self._unseen_steering

    def _add_message_text(self, payload: events.Delta | events.Completed) -> None:
        if payload.message_id not in self._messages:
            is_answer = isinstance(payload, events.AnswerDelta | events.AnswerCompleted)
            entry = Entry("answer" if is_answer else "thought")
            self._entries.append(entry)
            self._messages[payload.message_id] = (entry, [])
        entry, pieces = self._messages[payload.message_id]
        if isinstance(payload, events.Completed):  # The whole text replaces its deltas.
            pieces.clear()
            entry.cut_off = payload.cut_off
        pieces.append(payload.text)

    def _add_calls(self, batch: events.ToolBatchStarted) -> None:
        entry = Entry("tools")
        self._entries.append(entry)
        for call in batch.calls:
            entry.tool_calls.append(HistoryCall(call.call_id, call.name, msgspec.json.decode(call.arguments)))
            self._calls[call.item_id] = (entry, call)


def _attached(message: events.UserMessage) -> list[Attached]:
    return [Attached(**asdict(image), image_id=number) for number, image in enumerate(message.images, 1)]


def abridge(turn: list[Entry], max_entries: int, max_bytes: int) -> list[Entry]:
    """Shrink one oversized run, in place, until it fits a page, and return it with a note that says so.

    Its tool calls and results are cut first, and then its text. In the end, entries after the prompt are left out.
    """
    note = Entry("meta", "This turn is abridged to fit one page. Its events hold all of it.")

    def fits() -> bool:
        page = [*turn, note]
        return len(page) <= max_entries and json_size(page) <= max_bytes

    for tool_chars, text_chars in ((2000, max_bytes), (200, max_bytes), (200, 100_000), (40, 2000)):
        for entry in turn:
            _clip_entry(entry, tool_chars, text_chars)
        if fits():
            break
    while not fits():
        del turn[1 : len(turn) // 2 + 1]
    return [*turn, note]


def _clip_entry(entry: Entry, tool_chars: int, text_chars: int) -> None:
    entry.text = clip(entry.text, text_chars)
    for result in entry.tool_results:
        result.content = clip(result.content, tool_chars)
    for call in entry.tool_calls:
        arguments = msgspec.json.encode(call.args)
        if len(arguments) > tool_chars:
            call.args = {"abridged": clip(arguments.decode(), tool_chars)}
