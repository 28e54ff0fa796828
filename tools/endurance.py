"""Two long runs of a daemon.

`python -m tools.endurance soak` runs 10,000 turns, and shows whether memory, descriptors, threads or tasks pile up.
`python -m tools.endurance scale` fills a store with many sessions and one long one, and times requests on it.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import trio

from synapse.client import events, wire
from tests.harness.script import read, shell
from tools.scratch import scratch_world

CLIENTS = 10
SOAK_BATCHES = 10
SOAK_SESSIONS_PER_CLIENT = 10  # Each client has this many in each batch.
SOAK_PROMPTS = ["talk", "read", "talk", "talk", "run"] * 2  # Each session is given these.
SHORT_SESSIONS = 10_000
LONG_SESSION_TURNS = 5000


async def run_turn(client, session, text="go"):
    async with client.run(wire.turns.SubmitTurn(session, text)) as run:
        seen = [event async for event in run]
    assert isinstance(seen[-1].decode(), events.TurnCompleted)


async def on_each_client(world, work):
    async def connect_and_work():
        async with world.connect() as client:
            await work(client)

    async with trio.open_nursery() as nursery:
        for _ in range(CLIENTS):
            nursery.start_soon(connect_and_work)


def soak_reply(request):
    last_message = tuple(request.api.texts(request.body)[-1])
    if last_message == ("user", "read"):
        return read("a")
    if last_message == ("user", "run"):
        return shell("echo hi")
    return ["word "] * 50


async def describe_usage(world, pid):
    async with world.connect() as client:
        diagnosis = await client.call(wire.daemon.Diagnose())
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    megabytes = int(status["VmRSS"].split()[0]) / 1000
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    threads = int(status["Threads"])
    return f"{megabytes:.1f} MB, {descriptors} descriptors, {threads} threads, {diagnosis.gauges['tasks']} tasks"


async def soak(world):
    async def converse(client):
        for _ in range(SOAK_SESSIONS_PER_CLIENT):
            session = await client.new_session(world.work)
            for prompt in SOAK_PROMPTS:
                await run_turn(client, session, prompt)
            await client.call(wire.sessions.CloseSession(session))

    world.write("a", "content")
    world.model.otherwise = soak_reply
    turns_per_batch = CLIENTS * SOAK_SESSIONS_PER_CLIENT * len(SOAK_PROMPTS)
    with world.daemon_process() as daemon:
        for batch in range(1, SOAK_BATCHES + 1):
            await on_each_client(world, converse)
            print(f"{batch * turns_per_batch:>6,} turns: {await describe_usage(world, daemon.pid)}")


async def fill_store(world):
    """Gives the long session."""

    async def make_short_sessions(client):
        for number in range(SHORT_SESSIONS // CLIENTS):
            session = await client.new_session(world.work, f"session number {number}")
            await run_turn(client, session)
            await client.call(wire.sessions.CloseSession(session))

    await on_each_client(world, make_short_sessions)
    async with world.connect() as client:
        long_session = await client.new_session(world.work)
        for _ in range(LONG_SESSION_TURNS):
            await run_turn(client, long_session)
    return long_session


async def print_time(name, function, *arguments):
    began = time.perf_counter()
    await function(*arguments)
    print(f"{name}: {(time.perf_counter() - began) * 1000:.1f} ms")


async def time_requests(world, long_session):
    project_id = long_session.project_id
    requests = {
        "open the long session": wire.sessions.OpenSession(long_session),
        "list sessions": wire.sessions.ListSessions(project_id),
        "their last page": wire.sessions.ListSessions(project_id, offset=SHORT_SESSIONS - 50),
        "search them": wire.sessions.SearchSessions(project_id, text="number 77"),
        "list runs": wire.runs.ListRuns(detailed=True),
        "the inbox": wire.runs.ListInbox(),
        "the latest history page": wire.sessions.ReadHistory(long_session),
        "the first history page": wire.sessions.ReadHistory(long_session, before_turn=21),
    }
    async with world.connect() as client:
        for name, request in requests.items():
            await print_time(name, client.call, request)
        await print_time(f"turn {LONG_SESSION_TURNS + 1:,}, which loads the session", run_turn, client, long_session)
        await print_time(f"turn {LONG_SESSION_TURNS + 2:,}", run_turn, client, long_session)


def median_start_ms(world):
    times_ms = []
    for _ in range(9):
        began = time.perf_counter()
        with world.daemon_process() as daemon:
            times_ms.append((time.perf_counter() - began) * 1000)
            daemon.terminate()
            daemon.wait()
    return statistics.median(times_ms)


async def scale(world):
    world.configure(tables="context_window = 16000")
    print(f"start on an empty store: {median_start_ms(world):.0f} ms")
    with world.daemon_process():
        long_session = await fill_store(world)
    print(f"start on the full store: {median_start_ms(world):.0f} ms")
    with world.daemon_process():
        await time_requests(world, long_session)


def main():
    kinds = {"soak": soak, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    options = parser.parse_args()
    with scratch_world() as world:
        world.model.keeps_requests = False
        trio.run(kinds[options.kind], world)


if __name__ == "__main__":
    main()
