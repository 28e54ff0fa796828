"""The same small and large turn through each way in."""

import json
import subprocess

import trio

from synapse.cli.group import COMMANDS
from synapse.client import connect_blocking, wire
from tests.harness.browser import open_console
from tests.harness.http import open_api
from tests.harness.talk import open_talk
from tools.pressure.measures import spread, timed

LARGE = ["word "] * 20_000
LISTINGS = "runs", "inbox", "sessions", "schedule", "webhooks", "token", "audit", "doctor"


def compare(world, name, turn):
    small, large = [], []
    for times_ms, reply in [([], "ok"), *[(small, "ok")] * 15, *[(large, LARGE)] * 3]:
        world.model.script(reply)
        with timed(times_ms):
            turn("go")
    print(f"{name}: a one-token turn {spread(small)}; 20,000 deltas {spread(large)}")


async def in_thread(world, name, turn):
    await trio.to_thread.run_sync(compare, world, name, lambda text: trio.from_thread.run(turn))


async def clients(world):
    async def over_http():
        run = (await api.post(path, json={"prompt": "go"})).json()["runId"]
        assert "turn_completed" in (await api.get(f"{path}/{run}/stream")).text

    def without_an_event_loop():
        def turn(text):
            with client.run(wire.turns.SubmitTurn(session, text)) as events:
                assert list(events)[-1].kind == "turn_completed"

        with connect_blocking(world.state.path) as client:
            session = client.new_session(world.work)
            compare(world, "Blocking client", turn)

    with world.daemon_process():
        async with open_talk(world) as talk, open_api(world) as api:
            path = f"/projects/{talk.ref.project_id}/runs"
            await in_thread(world, "Trio client", talk.turn)
            await in_thread(world, "HTTP", over_http)
        await trio.to_thread.run_sync(without_an_event_loop)
        compare(world, "synapse run", lambda text: world.synapse("run", text))


async def editor(world):
    def ask(method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=acp.stdin, flush=True)
        return next(each for each in map(json.loads, acp.stdout) if "id" in each)["result"]

    with world.daemon_process(), world.process("synapse", "acp", stdin=subprocess.PIPE) as acp:
        with timed(start := []):
            ask("initialize", protocolVersion=1)
            session = ask("session/new", cwd=str(world.work), mcpServers=[])["sessionId"]
        print(f"ACP: the first session after {start[0]:.0f} ms")
        compare(
            world, "ACP", lambda text: ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
        )


async def console(world):
    def use():
        def turn(text):
            finished = page.locator(".ending").count()
            page.get_by_role("textbox").fill(text)
            page.keyboard.press("Enter")
            page.wait_for_function("count => document.querySelectorAll('.ending').length > count", arg=finished)

        with open_console(world) as page:
            compare(world, "Console", turn)

    world.commit()
    with world.daemon_process():
        world.synapse("run", "go")
        await trio.to_thread.run_sync(use)


async def commands(world):
    def time_of(*arguments):
        times_ms = []
        for _ in range(5):
            with timed(times_ms):
                world.synapse(*arguments)
        return sorted(times_ms)[2]

    print(f"synapse --version {time_of('--version'):.0f} ms, --help {time_of('--help'):.0f} ms")
    print(f"With no daemon: run {time_of('run', 'go'):.0f} ms, sessions {time_of('sessions'):.0f} ms")
    with world.daemon_process():
        print("Attached:", ", ".join(f"{name} {time_of(name):.0f}" for name in LISTINGS), "ms")
    print("To its --help:", ", ".join(f"{name} {time_of(name, '--help'):.0f}" for name in COMMANDS), "ms")
