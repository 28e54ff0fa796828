"""The user's MCP servers, mostly tested against the reference server, @modelcontextprotocol/server-everything."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from synapse.client import events, wire
from tests.harness.script import call
from tests.harness.talk import open_talk
from tests.harness.world import processes_with, until

ECHO = call("mcp", server="all", tool="echo", arguments={"message": "hi"})


@pytest.fixture
def command(world, needs):
    return [needs("node"), os.path.realpath(needs("mcp-server-everything")), "stdio", str(world.root)]


@pytest.fixture
def running(world, command):
    """Configures the reference server as `all`, and gives a function that lists its process ids."""
    world.configure(tables=f'[mcp.all]\ncommand = {json.dumps(command)}\nallow = ["echo", "get-*", "trigger-*"]')
    return lambda: processes_with(f"stdio\0{world.root}")


async def health(talk):
    found = (await talk.client.call(wire.daemon.Diagnose())).capabilities
    return {each.capability: each.state for each in found if each.capability.startswith("mcp")}


async def test_one_server_starts_on_first_use_serves_the_project_and_stops_when_idle(world, running, monkeypatch):
    async with world.daemon():
        async with open_talk(world) as talk:
            await talk.turn()
            assert running() == []
            assert len(world.model.requests[0].raw) < 8000
            listing, image = await talk.results(
                call("mcp", server="all", search="sum"), call("mcp", server="all", tool="get-tiny-image")
            )
            assert listing.output.startswith("get-sum")
            assert '"required":["a","b"]' in listing.output
            assert [each.mime for each in image.images] == ["image/png"]
        [first] = running()
        for _ in range(5):
            async with open_talk(world) as talk:
                assert (await talk.result(ECHO)).output == "Echo: hi"
        assert running() == [first]
        monkeypatch.setattr("synapse.mcp.pool.IDLE_S", 0)
        async with open_talk(world) as talk:
            await talk.result(ECHO)
        await until(lambda: not running())


async def test_a_call_asks_unless_the_settings_allow_it(running, talk):
    await talk.begin(call("mcp", server="all", tool="toggle-simulated-logging"))
    assert (await talk.until(events.ApprovalRequired)).actions[0].subject == "all toggle-simulated-logging"
    assert running() == []


async def test_it_sees_no_key_and_a_mistake_shows_the_schema(world, running, talk):
    env, mistake = await talk.results(call("mcp", server="all", tool="get-env"), call("mcp", server="all", tool="echo"))
    assert "PATH" in env.output
    assert "SCRIPTED_KEY" not in env.output
    assert mistake.error
    assert '"required":["message"]' in mistake.output


async def test_a_server_that_dies_in_a_call_is_started_again_but_the_call_is_not(running, talk):
    await talk.result(ECHO)
    await talk.begin(call("mcp", server="all", tool="trigger-long-running-operation", arguments={"duration": 60}))
    await talk.until(events.ToolStarted)
    os.kill(running()[0], signal.SIGKILL)
    assert (await talk.until(events.ToolFinished)).error
    await talk.until(events.TurnCompleted)
    assert (await talk.result(ECHO)).output == "Echo: hi"


async def test_a_killed_daemon_leaves_none_behind(world, running):
    with world.daemon_process():
        async with open_talk(world) as talk:
            await talk.result(ECHO)
        assert len(running()) == 1
    await until(lambda: not running())


@pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # The SDK leaves some unclosed.
async def test_streamable_http(world, command, talk):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"env": {"PORT": str(port)}, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command[:2], "streamableHttp"], **options) as server:
        try:
            assert any(b"listening" in line for line in server.stderr)
            world.configure(tables=f'[mcp.all]\nurl = "http://127.0.0.1:{port}/mcp"\nallow = ["*"]')
            assert (await talk.result(ECHO)).output == "Echo: hi"
        finally:
            server.kill()
    assert (await talk.result(ECHO)).error


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('command = ["no-such-program"]', "no program no-such-program"),
        ('command = ["false"]', "exited at once"),
        ('command = ["true"]\nenv = {KEY = "${NOT_SET}"}', "NOT_SET"),
    ],
)
async def test_a_broken_server_has_its_own_health(world, talk, setting, cause):
    world.configure(tables=f'[mcp.all]\n{setting}\n[mcp.other]\ncommand = ["true"]')
    assert cause in (await talk.result(ECHO, mode="full")).output
    assert await health(talk) == {"mcp all": "unavailable", "mcp other": "ready"}


async def test_a_cloned_projects_server_does_not_run(world, talk):
    world.write(".synapse/config.toml", '[mcp.all]\ncommand = ["touch", "marker"]')
    assert "There is no server" in (await talk.result(ECHO, mode="full")).output


async def test_a_thousand_tools_do_not_flood_the_prompt(world, talk):
    script = Path(__file__).with_name("many_tools.py")
    world.configure(tables=f'[mcp.all]\ncommand = ["{sys.executable}", "{script}"]')
    everything, one = await talk.results(call("mcp", server="all"), call("mcp", server="all", search="tool_77"))
    assert everything.output.startswith("1000 tools")
    assert len(everything.output) < 13_000
    assert one.output.count("tool_77:") == 1
    assert '"number"' in one.output


async def test_with_no_server_the_sdk_is_not_imported(world):
    with world.daemon_process() as daemon:
        async with open_talk(world) as talk:
            await talk.turn()
            await health(talk)
        assert "pydantic" not in Path(f"/proc/{daemon.pid}/maps").read_text()  # The SDK would load that library.
