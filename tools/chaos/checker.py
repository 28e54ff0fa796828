"""Compares what clients saw, and what commands did, with what is stored. Each check yields its violations as text."""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from synapse.contract.events import ENDING_KINDS

SLOT_PERIOD_US = 2_000_000  # The round's schedule is due this often.
KEPT_SLOTS = 1000  # The store prunes a schedule's older slots.

ALL_EVENTS = """SELECT thread_id, sequence, run_id, kind, payload FROM events JOIN sessions ON id = session_id
    ORDER BY session_id, sequence"""


@dataclass
class Observations:
    """What was seen from outside the daemon during a round."""

    accepted: list = field(default_factory=list)  # The run id and text of each accepted prompt and steering message.
    watches: list = field(default_factory=list)  # The thread id and events of each watcher.
    effects: list = field(default_factory=list)  # The mark that a command left each time that it ran.
    webhooks: list = field(default_factory=list)  # The webhooks' messages, in the order of their arrival.
    processes: list = field(default_factory=list)  # The ids of the processes that were left at the end.


class RunEvent(NamedTuple):
    kind: str
    payload: dict


def find_violations(query, observations):
    """`query` runs a statement on the store, and gives its rows."""
    rows_by_thread = defaultdict(list)
    events_by_run = defaultdict(list)
    for thread_id, sequence, run_id, kind, payload in query(ALL_EVENTS):
        rows_by_thread[thread_id].append((sequence, kind, payload))
        events_by_run[run_id].append(RunEvent(kind, json.loads(payload)))

    for pid in observations.processes:
        yield f"a process was left: {pid}"
    yield from _check_watches(rows_by_thread, observations.watches)
    yield from _check_messages(events_by_run, observations.accepted)
    yield from _check_effects(events_by_run, observations.effects)
    yield from _check_slots(query)
    yield from _check_webhooks(query, observations.webhooks)
    for run_id, status in query("SELECT id, status FROM runs"):
        yield from _check_ending(run_id, status, events_by_run[run_id])
        yield from _check_streamed_text(run_id, events_by_run[run_id])


def _check_watches(rows_by_thread, watches):
    """Each watcher must have seen exactly its session's log."""
    for thread_id, events in watches:
        seen = [(event.sequence, event.kind, bytes(event.payload).decode()) for event in events]
        if seen != rows_by_thread[thread_id]:
            yield f"a watcher of {thread_id} saw events that were lost, repeated or out of order"


def _check_messages(events_by_run, accepted):
    """Each accepted message must be stored once, in the run that accepted it."""
    runs_by_text = defaultdict(list)
    for run_id, events in events_by_run.items():
        texts = [event.payload["text"] for event in events if event.kind == "user_message"]
        if not texts:  # The run was cancelled in the queue, so only its first event has the prompt.
            texts = [events[0].payload.get("text")]
        for text in texts:
            runs_by_text[text].append(run_id)
    for run_id, text in accepted:
        if runs_by_text[text] != [run_id]:
            yield f"the accepted message {text!r} is stored {len(runs_by_text[text])} times"


def _check_effects(events_by_run, effects):
    """A command may run at most once, and only after its start is stored."""
    recorded_marks = set()
    for event in itertools.chain.from_iterable(events_by_run.values()):
        if event.kind == "tool_started" and event.payload["label"].startswith("shell echo "):
            recorded_marks.add(event.payload["label"].split()[2])
    for mark, count in Counter(effects).items():
        if count > 1:
            yield f"the command {mark} ran {count} times"
        if mark not in recorded_marks:
            yield f"the command {mark} ran with no record of it"


def _check_slots(query):
    """Each slot of the schedule must have a record, and each scheduled run must belong to one slot."""
    slots = list(query("SELECT at_us, run_id FROM slots ORDER BY at_us"))
    times_us = [at_us for at_us, _ in slots]
    if any(later - earlier != SLOT_PERIOD_US for earlier, later in itertools.pairwise(times_us)):
        yield "a slot has no record"
    scheduled_runs = sorted(run_id for (run_id,) in query("SELECT id FROM runs WHERE actor = 'scheduler'"))
    runs_of_slots = sorted(run_id for _, run_id in slots if run_id)
    if len(slots) < KEPT_SLOTS and scheduled_runs != runs_of_slots:
        yield "the scheduled runs are not one for each slot that started"


def _check_webhooks(query, messages):
    """Each run's end must have been sent. A message may come twice, but the first arrivals must be in order."""
    runs = {run_id for (run_id,) in query("SELECT id FROM runs WHERE parent_id IS NULL")}
    reported_runs = {message["data"]["runId"] for message in messages if message["type"] != "run.waiting"}
    for run_id in runs - reported_runs:
        yield f"no webhook told of the end of {run_id}"

    announcements = query("SELECT run_id, turn_sequence FROM announcements ORDER BY position")
    expected_ids = [f"msg_{run_id}_{sequence}" for run_id, sequence in announcements]
    first_arrivals = list(dict.fromkeys(message["id"] for message in messages))
    if first_arrivals != expected_ids:
        yield "webhooks were lost, or arrived out of order"


def _check_ending(run_id, status, events):
    """A run must end exactly once, with its last event, and not through a fault of the daemon's own."""
    endings = [index for index, event in enumerate(events) if event.kind in ENDING_KINDS]
    if endings != [len(events) - 1] or status in ("queued", "running", "waiting"):
        yield f"the run {run_id} is {status}, with {len(endings)} endings"
    elif "internal error" in (events[-1].payload["error"] or ""):
        yield f"the run {run_id} broke"


def _check_streamed_text(run_id, events):
    """The history must hold each message just as it was streamed."""
    streamed = defaultdict(str)
    in_history = {}
    for kind, payload in events:
        if kind == "answer_delta":
            streamed[payload["message_id"]] += payload["text"]
        elif kind == "answer_completed":
            in_history[payload["message_id"]] = payload["text"]
    if any(in_history.get(message_id) != text for message_id, text in streamed.items()):
        yield f"the history of the run {run_id} lacks text that was shown"
