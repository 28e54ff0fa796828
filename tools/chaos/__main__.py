"""Runs one round of chaos from the command line, and exits with 1 if the checker found a violation."""

import argparse
import sys
from contextlib import ExitStack
from functools import partial

import trio

from tools.chaos.cluster import open_cluster
from tools.chaos.faults import FAULTS
from tools.chaos.rounds import SingleDaemon, run_round
from tools.scratch import scratch_world

MAX_PRINTED_VIOLATIONS = 50


def main():
    parser = argparse.ArgumentParser(prog="nox -s chaos --")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--fault", choices=FAULTS, help="plant this in the daemon, for the checker to find")
    parser.add_argument("--cluster", action="store_true", help="three daemons on PostgreSQL, with a standby")
    options = parser.parse_args()

    with scratch_world() as world, ExitStack() as stack:
        world.model.keeps_requests = False
        if options.cluster:
            deployment = stack.enter_context(open_cluster(world, options.fault))
        else:
            deployment = SingleDaemon(world, options.fault)
        violations, counts = trio.run(partial(run_round, world, deployment, seed=options.seed, kills=options.kills))

    for violation in violations[:MAX_PRINTED_VIOLATIONS]:
        print(violation)
    print(f"{len(violations)} violations; {counts}")
    sys.exit(1 if violations else 0)


if __name__ == "__main__":
    main()
