"""Three daemons on a primary with a synchronous standby, and the blows that they take in turn."""

import os
import signal
import time
from contextlib import contextmanager

import trio

from tests.harness.cluster import as_node
from tests.harness.postgres import run_postgres
from tools.chaos.storm import Daemon

RESUME_WITHIN_S = 15
HELD = """SELECT 1 FROM runs JOIN sessions ON sessions.id = session_id
    WHERE status = 'running' AND parent_id IS NULL AND sessions.node = ? AND runs.created_us < ?"""


class Cluster:
    def __init__(self, world, servers, fault):
        self._world, self._servers = world, servers
        self.daemons = [Daemon(as_node(world, name), fault) for name in "abc"]
        self.takeovers_s = []

    async def strike(self, number, chance):
        blows = self._kill, self._promote, self._freeze, self._upgrade, self._restart
        await blows[number % len(blows)](self._busiest())

    def violations(self, world):
        print(f"runs went on elsewhere after at most {max(self.takeovers_s, default=0):.1f} s")
        return [f"a takeover took {each:.1f} s" for each in self.takeovers_s if each > RESUME_WITHIN_S]

    def _busiest(self):
        [(name,)] = self._world.sql("SELECT name FROM nodes ORDER BY runs DESC LIMIT 1")
        return next(each for each in self.daemons if each.world.state.path.name == name)

    async def _kill(self, daemon):
        await daemon.stop(signal.SIGKILL)
        await self._takeover(daemon)
        await daemon.start()

    async def _freeze(self, daemon):
        daemon.process.send_signal(signal.SIGSTOP)
        await self._takeover(daemon)
        daemon.process.send_signal(signal.SIGCONT)

    async def _restart(self, daemon):
        await daemon.stop(signal.SIGKILL)
        await daemon.start()

    async def _upgrade(self, _):
        for daemon in self.daemons:
            await daemon.stop(signal.SIGTERM)
            await daemon.start()

    async def _promote(self, _):
        def fail_over():
            primary.crash()
            time.sleep(1)
            standby.promote()
            primary.follow(standby)

        primary, standby = self._servers
        await trio.to_thread.run_sync(fail_over)
        self._servers = standby, primary

    async def _takeover(self, daemon):
        began, name = time.time(), daemon.world.state.path.name
        with trio.move_on_after(RESUME_WITHIN_S + 5):
            while self._world.sql(HELD, name, int(began * 1e6)):
                await trio.sleep(0.2)
        self.takeovers_s.append(time.time() - began)


@contextmanager
def open_cluster(world, fault=None):
    with run_postgres(standby=True) as servers:
        url = servers[0].url("postgres", servers[1])
        os.environ["SYNAPSE_DATABASE_URL"] = world.env["SYNAPSE_DATABASE_URL"] = url
        yield Cluster(world, servers, fault)
