"""One round of chaos.

A round runs against a *deployment*, which is `SingleDaemon` or `cluster.Cluster`. It starts the daemons, a schedule,
and a user and two watchers for each session. It disrupts the deployment again and again. Then it lets all work end,
and gives what was seen to the checker.
"""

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
from tools.chaos.checker import SLOT_PERIOD_US, Observations, find_violations

REPOSITORY = Path(__file__).parents[2]
SETTLE_S = 120
# This finds a run that has not ended, or a webhook that has not been delivered.
UNFINISHED_WORK = """SELECT 1 FROM runs WHERE ended_us IS NULL
    UNION SELECT 1 FROM cursors WHERE position < (SELECT MAX(position) FROM announcements)"""


class DaemonProcess:
    """A real daemon that can be stopped and started again, with a planted fault if one is named."""

    def __init__(self, world, fault):
        self.world = world
        self.name = world.state.path.name
        self.process = None
        self.port = 0
        self.failures = []
        module = ["tools.chaos.faults", fault] if fault else ["synapse.runtime.daemon"]
        self._command = [sys.executable, "-m", *module, "--port", "0", "--state-dir", world.state.path]

    async def start(self):
        self.process = await trio.lowlevel.open_process(
            self._command, stdout=subprocess.PIPE, cwd=REPOSITORY, start_new_session=True
        )
        async with self.process.stdout as stdout:
            ready = json.loads(await stdout.receive_some())
        self.port = ready["port"]

    async def stop(self, signal_number):
        self.process.send_signal(signal_number)
        with trio.CancelScope(shield=True):
            status = await self.process.wait()
        if status > 0:  # A negative status only says that the signal killed it.
            since_start = self.world.state.log.read_text().rpartition("log started")[2]
            errors = since_start.partition(" ERROR synapse.runtime.lifecycle")[2]
            self.failures.append(f"a daemon exited with {status}: {errors[:3000]}")


class SingleDaemon:
    """A deployment of one daemon on SQLite, which is killed and started again."""

    def __init__(self, world, fault=None):
        self.daemons = [DaemonProcess(world, fault)]
        self._world = world

    async def disrupt(self, number, rng):
        [daemon] = self.daemons
        await daemon.stop(signal.SIGKILL if rng.random() < 0.75 else signal.SIGTERM)
        await daemon.start()

    def find_violations(self):
        return [
            f"the database is damaged: {row}" for (row,) in self._world.sql("PRAGMA integrity_check") if row != "ok"
        ]


async def run_round(world, deployment, *, seed, kills, sessions=20):
    """Gives the violations, and counts of what happened."""
    observations = Observations()
    world.model.otherwise = actors.unreliable_model(random.Random(seed))
    with open_receiver() as receiver:
        world.configure(tables=receiver.settings())
        observations.webhooks = receiver.messages
        async with AsyncExitStack() as stack:
            for daemon in deployment.daemons:
                await daemon.start()
                stack.push_async_callback(daemon.stop, signal.SIGKILL)
            await _Workload(world, deployment, random.Random(seed), observations).run(sessions, kills)

    observations.processes = await _leftover_processes()
    effects_file = world.work / "effects"
    if effects_file.exists():
        observations.effects = effects_file.read_text().split()

    violations = [*find_violations(world.sql, observations), *deployment.find_violations()]
    for daemon in deployment.daemons:
        violations += daemon.failures

    counts = dict(Counter(status for (status,) in world.sql("SELECT status FROM runs")))
    [(resumptions,)] = world.sql("SELECT COUNT(*) FROM events WHERE kind = 'turn_resumed'")
    return violations, {**counts, "resumptions": resumptions, "commands": len(observations.effects)}


async def _leftover_processes():
    """The supervisor gets a moment to clean up after the last kill."""
    command_line = actors.SLEEP.replace(" ", "\0")
    with trio.move_on_after(2):
        while processes_with(command_line):
            await trio.sleep(0.01)
    return processes_with(command_line)


class _Workload:
    """All that is done to the running daemons."""

    def __init__(self, world, deployment, rng, observations):
        self._world = world
        self._deployment = deployment
        self._rng = rng
        self._observations = observations
        self._winding_down = trio.Event()
        self._proxy = actors.FlakyProxy(lambda: random.choice(deployment.daemons).port)
        self._proxy_url = None
        self._connecting = 0  # This many actors have been started and have not connected yet.

    async def run(self, session_count, kills):
        first_daemon = self._deployment.daemons[0]
        async with first_daemon.world.connect() as client, open_background() as background:
            [listener] = await background.start(partial(trio.serve_tcp, self._proxy.serve, 0, host="127.0.0.1"))
            self._proxy_url = f"ws://127.0.0.1:{listener.socket.getsockname()[1]}"
            sessions = [await client.new_session(self._world.work) for _ in range(session_count)]
            schedule = await self._add_schedule(client, sessions[0].project_id)

            async with trio.open_nursery() as users:
                for number, session in enumerate(sessions):
                    self._start_user(users, session, through_proxy=number % 2 == 1)
                    self._start_watcher(background, session, through_proxy=False, stall_chance=0.01)
                    self._start_watcher(background, session, through_proxy=True, stall_chance=0)
                while self._connecting:
                    await trio.sleep(0.01)
                await self._disrupt(kills)
                self._winding_down.set()
                await client.call(wire.unattended.PauseSchedule(schedule.project_id, schedule.schedule_id))
                users.cancel_scope.relative_deadline = SETTLE_S

            with trio.move_on_after(SETTLE_S):
                await self._let_watchers_catch_up(client, sessions)
                while self._world.sql(UNFINISHED_WORK):
                    await trio.sleep(0.05)

    async def _add_schedule(self, client, project_id):
        """Adds a schedule that is due every two seconds. No user can ask for that, so it is written into the store."""
        run = wire.runs.StartRun(project_id, "scheduled", until="true")
        schedule = await client.call(wire.unattended.AddSchedule("@hourly", "UTC", run))
        now_us = time.time_ns() // 1000
        next_slot_us = (now_us // SLOT_PERIOD_US + 1) * SLOT_PERIOD_US
        self._world.sql(
            "UPDATE schedules SET definition = replace(definition, '@hourly', '*/2 * * * * *'), next_us = ?",
            next_slot_us,
        )
        return schedule

    def _start_user(self, nursery, session, *, through_proxy):
        user = actors.User(session, self._new_rng(), self._observations, self._winding_down)
        self._start_actor(nursery, user, through_proxy)

    def _start_watcher(self, nursery, session, *, through_proxy, stall_chance):
        watcher = actors.Watcher(session, self._new_rng(), self._winding_down, stall_chance)
        self._observations.watches.append((session.thread_id, watcher.events))
        self._start_actor(nursery, watcher, through_proxy)

    def _new_rng(self):
        """Each actor draws from a generator of its own, so that the order in which tasks run does not affect it."""
        return random.Random(self._rng.random())

    def _start_actor(self, nursery, actor, through_proxy):
        node = self._rng.choice(self._deployment.daemons).world
        options = {"url": self._proxy_url, "token": node.token} if through_proxy else {}

        async def connect_and_work():
            async with node.connect(**options) as client:
                self._connecting -= 1
                await actor.work(client)

        self._connecting += 1
        nursery.start_soon(connect_and_work)

    async def _disrupt(self, times):
        for number in range(times):
            await trio.sleep(self._rng.uniform(0, 1))
            self._proxy.disturb(self._rng)
            await trio.sleep(self._rng.uniform(0, 1.5))
            await self._deployment.disrupt(number, self._rng)

    async def _let_watchers_catch_up(self, client, sessions):
        latest_sequence = {}
        for session in sessions:
            view = await client.call(wire.sessions.GetSession(session))
            latest_sequence[session.thread_id] = view.latest_sequence
        for thread_id, events in self._observations.watches:
            while not events or events[-1].sequence < latest_sequence[thread_id]:
                await trio.sleep(0.05)
