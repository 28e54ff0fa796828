"""A run's stages (set-up, agent and check), and the budgets and the timeout that end it."""

import pytest
import trio

from synapse.client import events, wire
from synapse.tasks import open_background
from tests.harness.script import Hold, call, read, shell, write
from tests.harness.talk import open_talk, refused
from tests.harness.world import until

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]

PRICE = "price = {input = 10000, output = 0}"  # a dollar a call


def stages(talk):
    return [(each.stage, each.status) for each in talk.seen(events.StageFinished)]


async def test_a_failed_check_goes_back_to_the_agent_until_it_passes(world, talk):
    replies = ["all done", write("a", ""), "now it is"]
    ending = await talk.turn(*replies, setup="touch ready; ! touch ~/x", until="ls ready a")
    assert ending.status == "completed"
    assert ending.final_text == "now it is"
    assert stages(talk) == [
        ("setup", "succeeded"),
        ("agent", "succeeded"),
        ("check", "failed"),
        ("agent", "succeeded"),
        ("check", "succeeded"),
    ]
    assert "cannot access 'a'" in world.model.requests[1].texts("user")[-1]
    assert talk.seen(events.TurnChanges)[0].total == 2


@pytest.mark.parametrize(("stage", "reason", "calls"), [("until", "check_failed", 2), ("setup", "setup_failed", 0)])
async def test_the_run_fails_whatever_the_model_claims(world, talk, stage, reason, calls):
    ending = await talk.turn(attempts=2, **{stage: "false"})
    assert ending.reason == reason
    assert len(world.model.requests) == calls


@pytest.mark.parametrize(("stage", "times"), [("setup", 1), ("until", 2)])
async def test_after_a_restart_the_agent_hears_that_the_outcome_is_unknown(world, stage, times):
    command = "echo >> ran; test -e restarted || sleep 60"
    async with world.daemon(), open_talk(world) as talk:
        await talk.begin(**{stage: command}, attempts=1)
        await until((world.work / "ran").exists)

    world.write("restarted", "")
    async with world.daemon(), open_talk(world, talk) as talk:
        await talk.until(events.TurnCompleted)
    assert "outcome is unknown" in world.model.requests[-1].texts("user")[-1]
    assert (world.work / "ran").read_text() == "\n" * times


@pytest.mark.parametrize(("limit", "amount"), [("max_cost", 2.5), ("max_tokens", 330), ("max_steps", 3)])
async def test_a_budget_covers_sub_agents_and_the_ending_names_it(world, talk, limit, amount):
    world.configure(tables=PRICE)
    world.model.otherwise = call("glob", pattern="*")
    ending = await talk.turn(call("task", prompt="job"), **{limit: amount})
    assert ending.reason == limit
    assert len(world.model.requests) == 3


async def test_the_daily_cap_is_the_projects_and_outlives_its_sessions(world, talk):
    world.configure(tables=f"{PRICE}\n[budget]\ndaily_cost = 2")
    async with open_talk(world) as other:
        await other.turn()
        await other.call(wire.sessions.DeleteSession)

    ending = await talk.turn(read("a"))
    assert ending.reason == "daily_cost"
    assert len(world.model.requests) == 2

    [spent] = (await talk.client.call(wire.unattended.GetSpending())).days
    assert spent.tokens == 220
    assert spent.cost_usd == 2


async def test_a_cost_cap_needs_a_known_price(talk):
    with refused("invalid_settings", "price of scripted"):
        await talk.begin(max_cost=1)


@pytest.mark.parametrize("waits_for", ["model", "command", "approval"])
async def test_the_timeout_stops_a_call_a_command_or_a_wait_for_approval(world, daemon, talk, waits_for):
    replies = {"model": Hold(), "command": shell("sleep 60"), "approval": call("fetch", url=world.model.url)}

    async def sweep_until_it_ends():
        while True:
            await daemon.router.sweep()
            await trio.sleep(0.05)

    async with open_background() as nursery:
        nursery.start_soon(sweep_until_it_ends)
        assert (await talk.turn(replies[waits_for], timeout_s=0.3)).reason == "timeout"


@pytest.mark.parametrize(
    ("stage", "reply", "options"),
    [
        ("setup", "ok", {"setup": "sleep 60"}),
        ("agent", Hold(), {"until": "true"}),
        ("check", "ok", {"until": "sleep 60"}),
    ],
)
async def test_each_stage_is_cut_short_when_the_runs_time_is_up(daemon, talk, monkeypatch, stage, reply, options):
    def clock():
        """The run's time is nearly up just as that stage begins, and the stage would never end by itself."""
        return session.active.deadline_us - microseconds_left.pop(0)

    session = await daemon.router.session(talk.ref.project_id, talk.ref.thread_id)
    microseconds_left = [100_000]
    if stage == "check":
        microseconds_left.insert(0, 3600 * 10**6)  # the agent's stage comes first, and has the whole hour
    monkeypatch.setattr("synapse.agent.stages.now_us", clock)

    assert (await talk.turn(reply, timeout_s=3600, **options)).reason == "timeout"
    assert stages(talk)[-1] == (stage, "interrupted")


async def test_a_finished_background_command_wakes_the_run_that_waits_for_it(world, talk):
    command = shell("until [ -e go ]; do sleep 0.01; done; echo built", background=True)
    await talk.begin(command, call("job", id=1, wait_s=3600))
    await talk.until(events.ToolFinished)  # the command is in the background
    await talk.until(events.ToolStarted)  # and the run waits for it

    world.write("go", "")
    await talk.until(events.TurnCompleted)
    assert world.model.requests[-1].texts("tool")[-1] == "built"
    assert len(world.model.requests) == 3


async def test_continuing_keeps_what_never_ran_and_takes_todays_settings(world, talk):
    async def continued(run_id):
        talk.turn_id = (await talk.client.call(wire.runs.ContinueRun(talk.ref.project_id, run_id))).turn_id
        return await talk.until(events.Ending)

    # A set-up that has not succeeded is run again.
    await talk.turn(setup="false")
    assert (await continued(talk.turn_id)).reason == "setup_failed"

    # A prompt that was cancelled in the queue reaches the model after all.
    hold = Hold()
    first = await talk.begin(hold)
    second = await talk.begin(text="the second task", queue=True)
    await talk.cancel()
    await talk.until(events.TurnCancelled)
    hold.released.set()
    await talk.until(events.TurnCompleted)
    await continued(second)
    assert world.model.requests[-1].texts("user")[-1] == "the second task"

    # A cap that was set since then applies.
    world.configure(tables=f"{PRICE}\n[budget]\ndaily_cost = 0")
    assert (await continued(first)).reason == "daily_cost"
