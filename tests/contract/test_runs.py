"""The table of a run's statuses."""

import pytest

from synapse.contract import events
from synapse.contract.runs import IllegalTransition, next_status


def fold(*payloads):
    status = "new"
    for payload in payloads:
        status = next_status(status, payload)
    return status


START = events.ActivityStarted()
PAUSE = events.TurnWaitingApproval()
RESUME = events.ApprovalResolved([])


@pytest.mark.parametrize(
    ("payloads", "status"),
    [
        ([events.TurnQueued("x"), events.TurnCancelled()], "cancelled"),
        ([events.TurnQueued("x"), START, events.Notice("x")], "running"),
        ([START, PAUSE, RESUME, PAUSE], "waiting"),
        ([START, PAUSE, RESUME, events.TurnCompleted()], "succeeded"),
        ([START, events.TurnFailed()], "failed"),
        ([START, events.TurnFailed(reason="interrupted")], "interrupted"),
    ],
)
def test_status_is_a_fold(payloads, status):
    assert fold(*payloads) == status


@pytest.mark.parametrize(
    "payloads",
    [[events.TurnCompleted()], [START, START], [START, RESUME], [START, events.TurnCompleted(), events.Notice("x")]],
)
def test_what_the_status_rules_out_is_refused(payloads):
    with pytest.raises(IllegalTransition):
        fold(*payloads)
