"""Every test here runs on PostgreSQL. `a` and `b` are the world as two nodes see it, and `both` runs their daemons."""

import pytest

from tests.harness.cluster import as_node


@pytest.fixture
def database_url(new_database):
    return new_database


@pytest.fixture
def a(world):
    return as_node(world, "a")


@pytest.fixture
def b(world):
    return as_node(world, "b")


@pytest.fixture
async def both(a, b):
    async with a.daemon() as first, b.daemon() as second:
        yield first, second


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("synapse.runtime.cluster.membership.LEASE_S", 3)
