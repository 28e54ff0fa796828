"""Requests that overlap: at random, and then in each way that has once gone wrong."""

import pytest

from tests.harness.overlaps import run_overlaps


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
async def test_overlapping_requests_misplace_no_write_lose_no_ending_and_leak_nothing(world, sandbox, seed):
    await run_overlaps(world, seed, rounds=15)
