"""The dispatcher knows a consumer only by its declaration."""

from contextlib import asynccontextmanager

from synapse.client import events, wire
from synapse.contract.errors import NetworkError
from synapse.runtime.composition import Module
from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Options
from synapse.runtime.daemon.root import open_daemon
from synapse.runtime.dispatcher import Consumer, Dispatcher
from tests.harness.talk import open_talk


class Pagers:
    """A capability that the dispatcher's own module does not require."""

    def names(self):
        return ["day", "night"]

    async def page(self, name, item):
        if name == "night":
            raise NetworkError("nobody is awake")
        return "paged"


@asynccontextmanager
async def boot_pagers(context):
    context.expose(Pagers, Pagers())
    yield


async def test_any_consumer_gets_its_own_modules_capability_and_has_its_lanes_in_the_health_report(world):
    consumer = Consumer("pagers", events.ENDING_KINDS, Pagers, Pagers.names, Pagers.page, lane_label="pager")
    pagers = Module("pagers", boot_pagers, exposes=(Pagers,), registers=(consumer,))
    async with open_daemon(Options(world.state, port=0), modules=(pagers, *MODULES)) as daemon:
        await daemon.lifecycle.start()
        async with open_talk(world) as talk:
            await talk.turn()
            await daemon.capabilities[Dispatcher].drain()
            diagnosis = await talk.client.call(wire.daemon.Diagnose())
    health = {each.capability: (each.state, each.detail) for each in diagnosis.capabilities}
    assert health["pager day"] == ("ready", "set up")
    assert health["pager night"] == ("degraded", "nobody is awake")
