"""The approval request that waits, put to the user one action at a time."""

from synapse.cli.approvals import ANSWERS, show_action
from synapse.cli.chat.intents import Answer, Question
from synapse.cli.options import valid_text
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


class Approval:
    def __init__(self) -> None:
        self.question: Question | None = None
        self.shown: set[str] = set()  # the calls of the latest request that were shown in full
        self._turn_id = ""
        self._request: events.ApprovalRequired | None = None
        self._decisions: list[events.Decision] = []

    def notice(self, event: events.Event, payload: events.Payload | None) -> None:
        match payload:
            case events.ApprovalRequired():
                self._turn_id, self._request, self.shown = event.turn_id, payload, set()
                self.ask_again()
            case events.ApprovalResolved() if self._request:
                for action, decision in zip(self._request.actions, payload.decisions, strict=True):
                    _show_verdict(action, decision)
                self._request = self.question = None
            case events.CancelRequested() | events.Ending() if event.turn_id == self._turn_id:
                self._request = self.question = None

    def decide(self, answer: Answer) -> list[events.Decision] | None:
        """Gives all the decisions once there is one for each action."""
        if answer.question != self.question:  # another client was first
            return None
        message = clip_bytes(valid_text(answer.message), MAX_DECISION_MESSAGE_BYTES)
        self._decisions.append(events.Decision(ANSWERS[answer.key], message or None))
        self._ask_next()
        return None if self.question else self._decisions

    def ask_again(self) -> None:
        self._decisions = []
        self._ask_next()

    def _ask_next(self) -> None:
        self.question, index = None, len(self._decisions)
        if self._request and index < len(actions := self._request.actions):
            show_action(actions[index], f" ({index + 1} of {len(actions)})" * (len(actions) > 1))
            self.shown.add(actions[index].item_id)
            self.question = Question(self._turn_id, self._request.question, index)


def _show_verdict(action: events.Action, decision: events.Decision) -> None:
    note = f" ({one_line(decision.message, 256)})" if decision.message else ""
    colour = "green" if decision.kind.startswith("allow") else "red"
    tell(f"{_VERDICTS[decision.kind]}: {one_line(action.subject, 80)}{note}", fg=colour)
