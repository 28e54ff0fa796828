"""`synapse mcp`, with the official SDK's client."""

import os
from contextlib import asynccontextmanager

from mcp import Client
from mcp.client.stdio import StdioServerParameters

from tests.harness.http import issue
from tests.harness.script import Hold, shell
from tests.harness.world import PROGRAMS


@asynccontextmanager
async def open_mcp(world, *options):
    async def use(name, **arguments):
        """Call a tool, and return its result or else the text of its error."""
        result = await client.call_tool(f"synapse.run.{name}", arguments)
        return result.content[0].text if result.is_error else result.structured_content

    server = StdioServerParameters(
        command=str(PROGRAMS / "synapse"), args=["mcp", *options], env=dict(os.environ), cwd=world.work
    )
    async with Client(server) as client:
        yield use


async def test_runs_are_started_awaited_listed_and_cancelled(world, http, runs):
    world.model.script("the answer", shell("true"), Hold())
    async with open_mcp(world) as use:
        run_id = (await use("start", prompt="go"))["runId"]
        assert (await use("await", runId=run_id))["answer"] == "the answer"
        over_http = (await http.get(f"{runs}/{run_id}/events?after_sequence=1&limit=2")).json()
        assert await use("events.list", runId=run_id, afterSequence=1, limit=2) == {"found": True, **over_http}
        nothing = {"found": False, "events": [], "hasMore": False, "nextAfterSequence": 0}
        assert await use("events.list", runId="none") == nothing
        assert "limit" in await use("events.list", runId=run_id, limit=65)
        asking = (await use("start", prompt="go", mode="ask"))["runId"]
        assert (await use("await", runId=asking))["status"] == "waiting"
        await use("cancel", runId=asking)
        assert (await use("await", runId=asking))["status"] == "cancelled"
        assert [each["runId"] for each in (await use("list"))["runs"]] == [asking, run_id]


async def test_a_credential_that_may_only_diagnose(world, talk):
    await talk.turn()
    secret = await issue(talk.client, talk.ref.project_id, "run.read")
    file = world.root / "credential"
    file.write_text(secret + "\n")
    async with open_mcp(world, "--token-file", str(file)) as use:
        assert (await use("events.list", runId=talk.turn_id))["found"]
        assert "answer" not in await use("await", runId=talk.turn_id)
        assert "permission_denied" in await use("start", prompt="go")
