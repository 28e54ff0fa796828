"""Building a session's conversation from its stored log. It runs in a reading thread."""

from synapse.agent.conversation import Conversation
from synapse.contract import events
from synapse.contract.runs import Run
from synapse.store.store import Reader
from synapse.store.tables import sessions as session_table


def replay(db: Reader, session_id: int, turns: int, queue: list[Run]) -> tuple[Conversation, dict[str, int]]:
    """With the latest `turn_sequence` of each unfinished Run."""
    conversation, lengths = Conversation(), {}
    for run in [*session_table.turns(db, session_id, 1, turns), *queue]:
        if run.undone and run.undone.conversation:
            if not conversation.system_sections:
                for event in session_table.run_events(db, session_id, run):
                    if isinstance(payload := event.decode(), events.Briefing):
                        conversation.brief(payload.sections)
                        break
            continue
        for event in session_table.run_events(db, session_id, run):
            conversation.apply(run.id, event.decode())
            if run.ended_us is None:
                lengths[run.id] = event.turn_sequence
        if run.undone and run.undone.paths:
            conversation.note_undone(run.undone.paths)
    return conversation, lengths
