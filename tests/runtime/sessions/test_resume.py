"""Real daemon processes are killed, and one client stays connected throughout."""

import json
import signal
from contextlib import ExitStack

import pytest

from synapse.agent.conversation import OUTCOME_UNKNOWN
from synapse.client import events, wire
from tests.harness.script import Hold, call, shell, write
from tests.harness.talk import open_talk
from tests.harness.world import PATIENCE_S, until, wait_until


class Daemons:
    """One daemon process after another, on the same state directory."""

    def __init__(self, world, stack):
        self._world = world
        self._stack = stack
        self.start()

    def start(self):
        self._process = self._stack.enter_context(self._world.daemon_process("--port", 0))

    def stop(self, number=signal.SIGKILL):
        self._process.send_signal(number)
        self._process.wait(PATIENCE_S)

    def restart(self, number=signal.SIGKILL):
        self.stop(number)
        self.start()


@pytest.fixture
def daemons(world):
    with ExitStack() as stack:
        yield Daemons(world, stack)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_run_goes_on_with_its_text_spec_steering_and_queue(world, daemons, number):
    async with open_talk(world) as talk:
        first = await talk.begin(["half an ans", Hold()], "wer", "second", mode="read-only")
        await talk.until(events.AnswerDelta)
        await talk.call(wire.turns.SubmitTurn, "queued", queue=True)
        await talk.call(wire.turns.SteerTurn, first, "steered")

        # The settings no longer name the model that both runs were submitted with.
        world.config.write_text(f'[models.other]\nmodel = "openai:other"\nbase_url = "{world.model.url}"')
        daemons.restart(number)
        await talk.until(events.TurnCompleted)
        await talk.until(events.TurnCompleted)
        history = (await talk.call(wire.sessions.ReadHistory)).events

    assert {request.body["model"] for request in world.model.requests} == {"scripted"}
    assert [entry.text for entry in history] == ["go", "half an ans", "steered", "wer", "queued", "second"]
    assert [entry.text for entry in history if entry.cut_off] == ["half an ans"]
    [resumed] = talk.seen(events.TurnResumed)
    assert resumed.after_crash == (number == signal.SIGKILL)
    assert [event.sequence for event in talk.events] == list(range(1, len(talk.events) + 1))


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_command_in_flight_is_never_run_again(world, daemons, number, delegated):
    calls = [shell("echo once >> ran; sleep 60"), write("after", "")]
    replies = [call("task", prompt="job"), calls] if delegated else [calls]
    async with open_talk(world) as talk:
        await talk.begin(*replies, mode="full")
        await until((world.work / "ran").exists)
        daemons.restart(number)
        await talk.until(events.TurnCompleted)

    after_the_restart = world.model.requests[len(replies)]
    assert after_the_restart.texts("tool") == [OUTCOME_UNKNOWN, "Created after."]
    assert (world.work / "ran").read_text() == "once\n"


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([signal.SIGINT], "was stopped"),
        ([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL], "died 3 times"),
    ],
)
async def test_ctrl_c_or_three_crashes_interrupt_it_and_one_command_continues(world, daemons, numbers, cause):
    holds = [Hold() for _ in numbers]
    async with open_talk(world) as talk:
        await talk.begin(*holds, mode="read-only")
        for hold, number in zip(holds, numbers, strict=True):
            await until(hold.reached.is_set)
            await talk.call(wire.events.ReadEvents)  # so all that it has done is stored
            daemons.restart(number)
        ending = await talk.until(events.Ending)
    assert ending.reason == "interrupted"
    assert cause in ending.error

    world.model.script(shell("true"), "finished")
    assert world.synapse("runs", "continue", talk.turn_id[:8]).stdout == "finished\n"
    assert "The mode is read-only" in world.model.requests[-1].texts("tool")[0]


async def test_an_old_run_is_interrupted_with_its_sub_agent_but_an_approval_waits_for_ever(world, monkeypatch):
    async with world.daemon(), open_talk(world) as running, open_talk(world) as waiting:
        hold = Hold()
        await running.begin(call("task", prompt="job"), hold)
        await until(hold.reached.is_set)
        await waiting.begin(write("a", ""), mode="ask")
        await waiting.until(events.TurnWaitingApproval)

    monkeypatch.setattr("synapse.runtime.sessions.session.RESUME_WITHIN_S", 0)
    async with world.daemon(), open_talk(world, running) as running, open_talk(world, waiting) as waiting:
        assert (await running.until(events.Ending)).reason == "interrupted"
        child = wire.request.SessionRef(running.ref.project_id, f"{running.turn_id}-t1")
        assert (await running.client.call(wire.sessions.GetSession(child))).status == "cancelled"

        await waiting.decide("allow_once")
        await waiting.until(events.TurnCompleted)


def test_an_attached_command_simply_carries_on(world, daemons):
    hold = Hold()
    world.model.script(["one ", hold], "two")
    with world.process("synapse", "run", "--json", "go") as command:
        assert hold.reached.wait(PATIENCE_S)
        assert any("answer_delta" in line for line in command.stdout)

        daemons.stop(signal.SIGTERM)
        assert "The daemon has stopped" in command.stderr.readline()

        daemons.start()
        ending = json.loads(command.stdout.readlines()[-1])
        assert command.wait(PATIENCE_S) == 0
        assert ending["payload"]["final_text"] == "one two"


def test_a_person_can_leave_answer_from_the_inbox_and_come_back(world, daemons):
    world.model.script(write("a", ""), write("b", ""), "done")
    run_id = world.synapse("run", "--detach", "--mode", "ask", "make files").stdout.strip()
    wait_until(lambda: f"{run_id[:8]}.1" in world.synapse("inbox").stdout)
    daemons.restart()

    # Allow the first call, which can be done only once, and deny the second.
    assert world.synapse("inbox", "allow", f"{run_id[:8]}.1").returncode == 0
    assert world.synapse("inbox", "allow", f"{run_id[:8]}.1").returncode == 2
    assert "write_file: b" in world.synapse("inbox").stdout
    world.synapse("inbox", "deny", run_id, "not", "that")

    assert world.synapse("runs", "follow", run_id[:6]).stdout == "done\n"
    assert list(world.files()) == ["a"]
    assert world.model.requests[-1].texts("tool")[1].endswith("not that")
    assert "write_file b (rejected)\ndone" in world.synapse("runs", "show", run_id).stdout

    # A detached run can be cancelled too.
    world.model.script(Hold())
    other = world.synapse("run", "--detach", "wait").stdout.strip()
    world.synapse("runs", "cancel", other)
    assert [each["status"] for each in json.loads(world.synapse("runs", "--json").stdout)] == ["cancelled", "succeeded"]

    # With no daemon, there is nothing to leave a run with.
    daemons.stop()
    refusal = world.synapse("run", "--detach", "go")
    assert refusal.returncode == 2
    assert "synapse-runtime" in refusal.stderr
