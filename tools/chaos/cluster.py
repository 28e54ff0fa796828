"""A deployment of three daemons on a PostgreSQL primary with a synchronous standby, and the ways to disrupt it."""

import os
import signal
import time
from contextlib import contextmanager

import trio

from tests.harness.cluster import as_node
from tests.harness.postgres import run_postgres
from tools.chaos.rounds import DaemonProcess

MAX_TAKEOVER_S = 15
RUNS_STILL_ON_NODE = """SELECT 1 FROM runs JOIN sessions ON sessions.id = session_id
    WHERE status = 'running' AND parent_id IS NULL AND sessions.node = ? AND runs.created_us < ?"""


class Cluster:
    """It has the same interface as `SingleDaemon`, and goes through its five kinds of disruption in turn."""

    def __init__(self, world, primary, standby, fault):
        self.daemons = [DaemonProcess(as_node(world, name), fault) for name in ("a", "b", "c")]
        self._world = world
        self._primary = primary
        self._standby = standby
        self._takeovers_s = []

    async def disrupt(self, number, rng):
        disruptions = (self._kill, self._fail_over, self._freeze, self._restart_each_gracefully, self._kill_and_restart)
        await disruptions[number % len(disruptions)]()

    def find_violations(self):
        print(f"runs went on elsewhere after at most {max(self._takeovers_s, default=0):.1f} s")
        return [f"a takeover took {seconds:.1f} s" for seconds in self._takeovers_s if seconds > MAX_TAKEOVER_S]

    async def _kill(self):
        daemon = self._busiest_daemon()
        await daemon.stop(signal.SIGKILL)
        await self._time_takeover(daemon)
        await daemon.start()

    async def _freeze(self):
        daemon = self._busiest_daemon()
        daemon.process.send_signal(signal.SIGSTOP)
        await self._time_takeover(daemon)
        daemon.process.send_signal(signal.SIGCONT)

    async def _kill_and_restart(self):
        """The node is back before the others have noticed that it was gone."""
        daemon = self._busiest_daemon()
        await daemon.stop(signal.SIGKILL)
        await daemon.start()

    async def _restart_each_gracefully(self):
        """This is what a rolling upgrade does."""
        for daemon in self.daemons:
            await daemon.stop(signal.SIGTERM)
            await daemon.start()

    async def _fail_over(self):
        def crash_and_promote():
            self._primary.crash()
            time.sleep(1)
            self._standby.promote()
            self._primary.follow(self._standby)

        await trio.to_thread.run_sync(crash_and_promote)
        self._primary, self._standby = self._standby, self._primary

    def _busiest_daemon(self):
        [(name,)] = self._world.sql("SELECT name FROM nodes ORDER BY runs DESC LIMIT 1")
        return next(daemon for daemon in self.daemons if daemon.name == name)

    async def _time_takeover(self, daemon):
        """Waits until each run of a dead or frozen node has ended or has moved to another."""
        began = time.time()
        with trio.move_on_after(MAX_TAKEOVER_S + 5):
            while self._world.sql(RUNS_STILL_ON_NODE, daemon.name, int(began * 1e6)):
                await trio.sleep(0.2)
        self._takeovers_s.append(time.time() - began)


@contextmanager
def open_cluster(world, fault=None):
    with run_postgres(standby=True) as (primary, standby):
        url = primary.url("postgres", standby)
        world.env["SYNAPSE_DATABASE_URL"] = url
        os.environ["SYNAPSE_DATABASE_URL"] = url
        yield Cluster(world, primary, standby, fault)
