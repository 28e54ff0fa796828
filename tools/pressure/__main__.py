"""Runs the scenarios that are named, or all of them. Each gets a fresh world."""

import sys

import trio

from tools.pressure import entrances, loads
from tools.scratch import scratch_world

SCENARIOS = {
    "tls": loads.tls,
    "watchers": loads.watchers,
    "flood": loads.flood,
    "repository": loads.repository,
    "slow_disk": loads.slow_disk,
    "stalls": loads.stalls,
    "idle": loads.idle,
    "clients": entrances.clients,
    "editor": entrances.editor,
    "console": entrances.console,
    "commands": entrances.commands,
}


def main():
    names = sys.argv[1:] or list(SCENARIOS)
    if not set(names) <= SCENARIOS.keys():
        sys.exit(f"The scenarios are: {', '.join(SCENARIOS)}")
    for name in names:
        with scratch_world() as world:
            world.model.keeps_requests = False
            trio.run(SCENARIOS[name], world)


if __name__ == "__main__":
    main()
