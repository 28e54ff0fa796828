"""Times the same small turn and the same large one through each way in."""

import json
import statistics
import subprocess

import trio

from synapse.cli.group import COMMANDS
from synapse.client import connect_blocking, wire
from tests.harness.browser import open_console
from tests.harness.http import open_api
from tests.harness.talk import open_talk
from tools.measures import median_and_worst, timed

LARGE_REPLY = ["word "] * 20_000
LISTING_COMMANDS = ("runs", "inbox", "sessions", "schedule", "webhooks", "token", "audit", "doctor")


def time_turns(world, name, run_turn):
    """`run_turn` submits a prompt, and blocks until its run has ended."""

    def repeat(reply, count):
        times_ms = []
        for _ in range(count):
            world.model.script(reply)
            with timed(times_ms):
                run_turn()
        return median_and_worst(times_ms)

    repeat("ok", 1)  # The first turn loads code, and does not count.
    small = repeat("ok", 15)
    large = repeat(LARGE_REPLY, 3)
    print(f"{name}: a one-token turn {small}; 20,000 deltas {large}")


async def time_async_turns(world, name, run_turn):
    await trio.to_thread.run_sync(time_turns, world, name, lambda: trio.from_thread.run(run_turn))


async def clients(world):
    with world.daemon_process():
        async with open_talk(world) as talk:
            await time_async_turns(world, "Trio client", talk.turn)
            await time_http(world, talk.ref.project_id)
        await trio.to_thread.run_sync(time_blocking_client, world)
        time_turns(world, "synapse run", lambda: world.synapse("run", "go"))


async def time_http(world, project_id):
    async def run_turn():
        started = await api.post(f"/projects/{project_id}/runs", json={"prompt": "go"})
        stream = await api.get(f"/projects/{project_id}/runs/{started.json()['runId']}/stream")
        assert "turn_completed" in stream.text

    async with open_api(world) as api:
        await time_async_turns(world, "HTTP", run_turn)


def time_blocking_client(world):
    def run_turn():
        with client.run(wire.turns.SubmitTurn(session, "go")) as events:
            assert list(events)[-1].kind == "turn_completed"

    with connect_blocking(world.state.path) as client:
        session = client.new_session(world.work)
        time_turns(world, "Blocking client", run_turn)


async def editor(world):
    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=bridge.stdin, flush=True)
        for line in bridge.stdout:
            message = json.loads(line)
            if "id" in message:  # All that comes before the answer is notifications.
                return message["result"]
        raise EOFError("the ACP bridge exited")

    with world.daemon_process(), world.process("synapse", "acp", stdin=subprocess.PIPE) as bridge:
        start_ms = []
        with timed(start_ms):
            ask("initialize", protocolVersion=1)
            session_id = ask("session/new", cwd=str(world.work), mcpServers=[])["sessionId"]
        print(f"ACP: the first session after {start_ms[0]:.0f} ms")
        prompt = [{"type": "text", "text": "go"}]
        time_turns(world, "ACP", lambda: ask("session/prompt", sessionId=session_id, prompt=prompt))


async def console(world):
    world.commit()
    with world.daemon_process():
        world.synapse("run", "go")
        await trio.to_thread.run_sync(time_console, world)


def time_console(world):
    def run_turn():
        ended_before = page.locator(".ending").count()
        page.get_by_role("textbox").fill("go")
        page.keyboard.press("Enter")
        page.wait_for_function("count => document.querySelectorAll('.ending').length > count", arg=ended_before)

    with open_console(world) as page:
        time_turns(world, "Console", run_turn)


async def commands(world):
    """Times the `synapse` command from its start to its exit."""

    def median_ms(*arguments):
        times_ms = []
        for _ in range(5):
            with timed(times_ms):
                world.synapse(*arguments)
        return round(statistics.median(times_ms))

    print(f"synapse --version {median_ms('--version')} ms, --help {median_ms('--help')} ms")
    print(f"With no daemon: run {median_ms('run', 'go')} ms, sessions {median_ms('sessions')} ms")
    with world.daemon_process():
        print("Attached:", ", ".join(f"{name} {median_ms(name)}" for name in LISTING_COMMANDS), "ms")
    print("To its --help:", ", ".join(f"{name} {median_ms(name, '--help')}" for name in COMMANDS), "ms")
