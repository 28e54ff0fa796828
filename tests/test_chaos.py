"""A short round of chaos finds nothing, and its checker does find a fault that was planted."""

import pytest

from tools.chaos.rounds import SingleDaemon, run_round

pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.timeout(300)]


async def test_a_short_round_finds_no_violation(world):
    violations, counts = await run_round(world, SingleDaemon(world), seed=7, kills=5, sessions=8)
    assert violations == []
    assert counts["succeeded"] > 0
    assert counts["resumptions"] > 0
    assert counts["commands"] > 0


async def test_the_checker_catches_a_planted_fault(world):
    violations, _ = await run_round(world, SingleDaemon(world, "lose-text"), seed=7, kills=2, sessions=8)
    assert any("lacks text that was shown" in violation for violation in violations)
