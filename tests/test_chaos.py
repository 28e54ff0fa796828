import pytest

from tools.chaos.storm import Alone, storm

pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.timeout(300)]


async def test_a_short_round_finds_no_violation(world):
    found, tally = await storm(world, Alone(world), seed=7, kills=5, sessions=8)
    assert found == []
    assert min(tally["succeeded"], tally["resumptions"], tally["commands"]) > 0


async def test_the_checker_catches_a_planted_fault(world):
    found, _ = await storm(world, Alone(world, "lose-text"), seed=7, kills=2, sessions=8)
    assert any("lacks text that was shown" in violation for violation in found)
