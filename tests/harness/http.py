"""Reaches the HTTP API through a real client."""

from contextlib import asynccontextmanager

import httpx2

from synapse.client import wire
from synapse.contract.wire.request import Permission
from tests.harness.world import PATIENCE_S


@asynccontextmanager
async def open_api(world, secret=None):
    """Gives a client that sends `secret`, or else the daemon's own token."""
    async with httpx2.AsyncClient(
        base_url=f"http://127.0.0.1:{world.port}/api/v3",
        headers={"Authorization": f"Bearer {secret or world.token}"},
        timeout=PATIENCE_S,
        trust_env=False,
        verify=False,  # The daemon speaks plain HTTP, so this only saves the time of loading certificates.
    ) as api:
        yield api


async def issue(client, project_id, *allow, name="guest", **options):
    """Makes a credential with the permissions `allow`, and gives its secret."""
    request = wire.access.CreateToken(name, project_id, list(map(Permission, allow)), **options)
    return (await client.call(request)).secret


def outcome(response):
    return response.status_code, response.json()
