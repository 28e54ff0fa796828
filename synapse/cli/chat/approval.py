"""The approval request that waits in the chat's session, put to the user one action at a time."""

from synapse.cli.approvals import ANSWERS
from synapse.cli.chat.messages import AnswerGiven, AskedAction
from synapse.cli.options import valid_text
from synapse.cli.render.actions import show_action
from synapse.cli.render.terminal import tell
from synapse.contract import events
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.turns import MAX_DECISION_MESSAGE_BYTES

_VERDICTS = {
    "allow_once": "Allowed",
    "allow_always": "Always allowed",
    "reject_once": "Declined",
    "reject_always": "Always declined",
}


class ApprovalDialog:
    """Learns of requests from the session's events, and collects the user's decisions until there is one for each."""

    def __init__(self) -> None:
        self.asked: AskedAction | None = None
        self._run_id = ""
        self._request: events.ApprovalRequired | None = None
        self._decisions: list[events.Decision] = []
        self._shown_item_ids: set[str] = set()

    def observe(self, event: events.Event, payload: events.Payload | None) -> None:
        match payload:
            case events.ApprovalRequired():
                self._run_id = event.turn_id
                self._request = payload
                self._shown_item_ids = set()
                self.start_over()
            case events.ApprovalResolved() if self._request:
                for action, decision in zip(self._request.actions, payload.decisions, strict=True):
                    _show_verdict(action, decision)
                self._close()
            case events.CancelRequested() | events.Ending() if event.turn_id == self._run_id:
                self._close()

    def has_shown(self, item_id: str) -> bool:
        """Tell whether this call was shown in full, as a part of the latest request."""
        return item_id in self._shown_item_ids

    def decide(self, answer: AnswerGiven) -> list[events.Decision] | None:
        """Take one answer and ask about the next action. After the last, return all the decisions."""
        if answer.asked != self.asked:  # Another client answered first.
            return None
        message = clip_bytes(valid_text(answer.message), MAX_DECISION_MESSAGE_BYTES)
        self._decisions.append(events.Decision(ANSWERS[answer.key], message or None))
        self._ask_next()
        if self.asked:
            return None
        return self._decisions

    def start_over(self) -> None:
        self._decisions = []
        self._ask_next()

    def _ask_next(self) -> None:
        self.asked = None
        if self._request is None:
            return
        actions = self._request.actions
        index = len(self._decisions)
        if index >= len(actions):
            return
        position = f" ({index + 1} of {len(actions)})" if len(actions) > 1 else ""
        show_action(actions[index], position)
        self._shown_item_ids.add(actions[index].item_id)
        self.asked = AskedAction(self._run_id, self._request.question, index)

    def _close(self) -> None:
        self._request = None
        self.asked = None


def _show_verdict(action: events.Action, decision: events.Decision) -> None:
    text = f"{_VERDICTS[decision.kind]}: {one_line(action.subject, 80)}"
    if decision.message:
        text += f" ({one_line(decision.message, 256)})"
    colour = "green" if decision.kind.startswith("allow") else "red"
    tell(text, fg=colour)
