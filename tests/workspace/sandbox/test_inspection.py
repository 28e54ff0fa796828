"""A repository that a sandboxed command makes is disarmed, however its run or its daemon ends."""

import signal

import pytest

from synapse.client import events
from tests.harness.script import Hold, shell
from tests.harness.talk import open_talk
from tests.harness.world import PATIENCE_S, until

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]

PLANT = "git init -q sub && echo 'touch ~/ran' > sub/.git/hooks/pre-commit"


def is_armed(world, name="sub"):
    return (world.work / name / ".git/hooks/pre-commit").exists()


def findings(talk):
    return [notice.text for notice in talk.seen(events.Notice) if "set aside" in notice.text]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("is_still_running", [False, True])
async def test_it_is_disarmed_and_announced_if_the_daemon_stops_first(world, number, is_still_running):
    world.commit()
    world.git("init", "-q", "mine")
    world.write("mine/.git/hooks/pre-commit", "true")
    hold = Hold()
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            if is_still_running:
                await talk.begin(shell(f"{PLANT}; sleep 60"))
                await until(lambda: is_armed(world))
            else:
                await talk.begin(shell(PLANT), hold)
                await until(hold.reached.is_set)
        daemon.send_signal(number)
        daemon.wait(PATIENCE_S)
    assert is_armed(world) == (number == signal.SIGKILL)

    async with world.daemon():
        assert not is_armed(world)
        async with open_talk(world, talk) as talk:
            await talk.until(events.TurnCompleted)
    [finding] = findings(talk)
    assert "sub/.git/hooks.disarmed-" in finding
    assert is_armed(world, "mine")
    assert list(world.state.path.glob("inspections/*")) == []


async def test_what_a_job_plants_after_its_run_is_disarmed_when_the_job_ends(world, talk):
    await talk.result(shell(f"until [ -e go ]; do sleep 0.01; done; {PLANT}", background=True))
    world.write("go", "")
    await until(lambda: list(world.state.path.glob("scratch/*/findings")))
    assert not is_armed(world)

    await talk.turn()
    assert len(findings(talk)) == 1
    await talk.turn()
    assert findings(talk) == []


async def test_it_is_disarmed_when_a_bug_ends_the_run(world, talk, monkeypatch):
    hold = Hold()
    await talk.begin(shell(PLANT), [hold, "done"])
    await until(hold.reached.is_set)
    monkeypatch.setattr("synapse.agent.turn.account", None)
    hold.released.set()
    assert "internal error" in (await talk.until(events.TurnFailed)).error
    assert not is_armed(world)
