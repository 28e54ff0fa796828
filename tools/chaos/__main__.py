import argparse
import sys
from contextlib import nullcontext
from functools import partial

import trio

from tools.chaos.cluster import open_cluster
from tools.chaos.faults import FAULTS
from tools.chaos.storm import Alone, storm
from tools.scratch import scratch_world

parser = argparse.ArgumentParser(prog="nox -s chaos --")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--fault", choices=FAULTS, help="plant this in the daemon, for the checker to find")
parser.add_argument("--cluster", action="store_true", help="three daemons on PostgreSQL, with a standby")
given = parser.parse_args()
with (
    scratch_world() as world,
    open_cluster(world, given.fault) if given.cluster else nullcontext(Alone(world, given.fault)) as victim,
):
    world.model.keeps_requests = False
    found, tally = trio.run(partial(storm, world, victim, seed=given.seed, kills=given.kills))
print(*found[:50], f"{len(found)} violations; {tally}", sep="\n")
sys.exit(bool(found))
