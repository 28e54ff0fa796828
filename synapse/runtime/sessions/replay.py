"""Building a session's state in memory from its stored log. All of this runs in a reading thread."""

from dataclasses import dataclass, field

from synapse.agent.conversation import Conversation
from synapse.contract import events
from synapse.contract.runs import Run
from synapse.store.store import Reader
from synapse.store.tables import sessions as session_table
from synapse.store.tables.rows import SessionRow
from synapse.store.tables.sessions import StoredSession


@dataclass(frozen=True)
class QueuedRun:
    """A run that has not started, with its prompt."""

    run: Run
    prompt: events.TurnQueued


@dataclass
class LoadedSession:
    """What a `SessionRuntime` starts from."""

    stored: StoredSession
    conversation: Conversation | None = None
    active: Run | None = None
    queue: list[QueuedRun] = field(default_factory=list)
    turn_lengths: dict[str, int] = field(default_factory=dict)  # the latest `turn_sequence` of each of those runs


def load_session(db: Reader, project_id: str, thread_id: str) -> LoadedSession:
    """The stored session, or a new and empty one.

    Only a turn needs the conversation. So unless one is unfinished it is left out, and opening a long session costs no
    more than opening a new one.
    """
    stored = session_table.find_session(db, project_id, thread_id)
    if stored is None:
        return LoadedSession(StoredSession(SessionRow.new(project_id, thread_id)), Conversation())
    loaded = LoadedSession(stored)
    for run in stored.unfinished:
        its_events = list(session_table.run_events(db, stored.row.id, run))
        loaded.turn_lengths[run.id] = its_events[-1].turn_sequence
        if run.status == "queued":
            prompt = its_events[0].decode()
            assert isinstance(prompt, events.TurnQueued)
            loaded.queue.append(QueuedRun(run, prompt))
        else:
            loaded.active = run
    if stored.unfinished:
        loaded.conversation = replay(db, stored.row)
    return loaded


def replay(db: Reader, row: SessionRow) -> Conversation:
    """The conversation of all turns that have started."""
    conversation = Conversation()
    for run in session_table.turns(db, row.id, 1, row.turns):
        if run.undone and run.undone.conversation:
            if not conversation.system_sections:
                _take_first_briefing(db, row, run, conversation)
            continue
        for event in session_table.run_events(db, row.id, run):
            conversation.apply(run.id, event.decode())
        if run.undone and run.undone.paths:
            conversation.note_undone(run.undone.paths)
    return conversation


def _take_first_briefing(db: Reader, row: SessionRow, run: Run, conversation: Conversation) -> None:
    """Keep this much of a turn that the model is to forget, since later turns were briefed only on what changed."""
    for event in session_table.run_events(db, row.id, run):
        payload = event.decode()
        if isinstance(payload, events.Briefing):
            conversation.brief(payload.sections)
            return
