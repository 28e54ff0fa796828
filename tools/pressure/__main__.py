import sys

import trio

from tools.pressure import entrances, loads
from tools.scratch import scratch_world

SCENARIOS = (
    *(loads.tls, loads.watchers, loads.flood, loads.repository, loads.slow_disk, loads.stalls, loads.idle),
    *(entrances.clients, entrances.editor, entrances.console, entrances.commands),
)

for scenario in SCENARIOS:
    if scenario.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with scratch_world() as world:
            world.model.keeps_requests = False
            trio.run(scenario, world)
