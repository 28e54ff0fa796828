"""One round of chaos."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import trio

from synapse.client import wire
from synapse.tasks import open_background
from tests.harness.receiver import open_receiver
from tests.harness.world import processes_with
from tools.chaos import actors
from tools.chaos.checker import Observations, violations

SETTLE_S = 120
UNSETTLED = """SELECT 1 FROM runs WHERE ended_us IS NULL
    UNION SELECT 1 FROM cursors WHERE position < (SELECT MAX(position) FROM announcements)"""


class Daemon:
    def __init__(self, world, fault):
        module = ["tools.chaos.faults", fault] if fault else ["synapse.runtime.daemon"]
        self._command = [sys.executable, "-m", *module, "--port", "0", "--state-dir", world.state.path]
        self.world, self.port, self.failures = world, 0, []

    async def start(self):
        options = {"stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2], "start_new_session": True}
        self.process = await trio.lowlevel.open_process(self._command, **options)
        async with self.process.stdout as output:
            self.port = json.loads(await output.receive_some())["port"]

    async def stop(self, number):
        self.process.send_signal(number)
        with trio.CancelScope(shield=True):
            if await self.process.wait() > 0:
                errors = (
                    self.world.state.log.read_text()
                    .rpartition("log started")[2]
                    .partition(" ERROR synapse.runtime.lifecycle")[2]
                )
                self.failures.append(f"a daemon exited with {self.process.returncode}: {errors[:3000]}")


class Alone:
    """One daemon on SQLite, which is killed and started again."""

    def __init__(self, world, fault=None):
        self.daemons = [Daemon(world, fault)]

    async def strike(self, number, chance):
        await self.daemons[0].stop(chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
        await self.daemons[0].start()

    def violations(self, world):
        return [f"the database is damaged: {row}" for (row,) in world.sql("PRAGMA integrity_check") if row != "ok"]


async def storm(world, victim, *, seed, kills, sessions=20):
    """Gives the violations, and how the runs ended."""
    chance, seen = random.Random(seed), Observations()
    world.model.otherwise = actors.unreliable_model(random.Random(seed))
    with open_receiver() as receiver:
        world.configure(tables=receiver.settings())
        seen.webhooks = receiver.messages
        async with AsyncExitStack() as stack:
            for daemon in victim.daemons:
                await daemon.start()
                stack.push_async_callback(daemon.stop, signal.SIGKILL)
            await _use_and_abuse(world, victim, chance, seen, kills, sessions)
    with trio.move_on_after(2):
        while processes_with(marker := actors.SLEEP.replace(" ", "\0")):
            await trio.sleep(0.01)
    seen.processes = processes_with(marker)
    seen.effects = [mark for path in world.work.glob("effects") for mark in path.read_text().split()]
    found = [*violations(world.sql, seen), *victim.violations(world)]
    found += [failure for daemon in victim.daemons for failure in daemon.failures]
    tally = Counter(status for (status,) in world.sql("SELECT status FROM runs"))
    [(tally["resumptions"],)] = world.sql("SELECT COUNT(*) FROM events WHERE kind = 'turn_resumed'")
    return found, {**tally, "commands": len(seen.effects)}


async def _use_and_abuse(world, victim, chance, seen, kills, sessions):
    async def as_client(work, through_proxy):
        home = chance.choice(victim.daemons).world
        options = {"url": f"ws://127.0.0.1:{proxy_port}", "token": home.token} if through_proxy else {}
        async with home.connect(**options) as client:
            connected.append(client)
            await work(client)

    network, connected, over = actors.Network(lambda: random.choice(victim.daemons).port), [], trio.Event()
    async with victim.daemons[0].world.connect() as own, open_background() as background:
        [listener] = await background.start(partial(trio.serve_tcp, network.serve, 0, host="127.0.0.1"))
        proxy_port = listener.socket.getsockname()[1]
        refs = [await own.new_session(world.work) for _ in range(sessions)]
        nightly = wire.runs.StartRun(refs[0].project_id, "scheduled", until="true")
        schedule = await own.call(wire.unattended.AddSchedule("@hourly", "UTC", nightly))
        every_two_seconds = "replace(definition, '@hourly', '*/2 * * * * *')"  # which no user can ask for
        world.sql(
            f"UPDATE schedules SET definition = {every_two_seconds}, next_us = ?",
            (int(time.time()) // 2 + 1) * 2 * 10**6,
        )
        async with trio.open_nursery() as drivers:
            for number, ref in enumerate(refs):
                own_chance = random.Random(chance.random())
                drive = partial(actors.drive, ref=ref, chance=own_chance, seen=seen, is_over=over.is_set)
                drivers.start_soon(as_client, drive, number % 2)
                for through_proxy, stall_s in enumerate((partial(_stall, own_chance, over), lambda: 0)):
                    seen.watches.append((ref.thread_id, found := []))
                    watch = partial(actors.watch_all, ref=ref, found=found, stall_s=stall_s)
                    background.start_soon(as_client, watch, through_proxy)
            while len(connected) < 3 * sessions:
                await trio.sleep(0.01)
            for number in range(kills):
                await trio.sleep(chance.uniform(0, 1))
                network.disturb(chance)
                await trio.sleep(chance.uniform(0, 1.5))
                await victim.strike(number, chance)
            over.set()
            await own.call(wire.unattended.PauseSchedule(schedule.project_id, schedule.schedule_id))
            drivers.cancel_scope.relative_deadline = SETTLE_S
        with trio.move_on_after(SETTLE_S):
            await _let_watchers_catch_up(own, refs, seen)
            while world.sql(UNSETTLED):
                await trio.sleep(0.05)


def _stall(chance, over):
    return 2 if chance.random() < 0.01 and not over.is_set() else 0


async def _let_watchers_catch_up(client, refs, seen):
    latest = {ref.thread_id: (await client.call(wire.sessions.GetSession(ref))).latest_sequence for ref in refs}
    while not all(found and found[-1].sequence >= latest[thread_id] for thread_id, found in seen.watches):
        await trio.sleep(0.05)
