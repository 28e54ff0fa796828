"""The long form of the test of overlapping requests, with more seeds and more rounds. It exits with 1 if one fails."""

import argparse
import sys
import traceback

import trio

from tests.harness.overlaps import run_overlaps
from tools.scratch import scratch_world


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.chaos.overlaps")
    parser.add_argument("--seed", type=int, default=100, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds to try")
    parser.add_argument("--rounds", type=int, default=60, help="how many rounds each seed has")
    options = parser.parse_args()

    failed = []
    for seed in range(options.seed, options.seed + options.seeds):
        try:
            with scratch_world() as world:
                trio.run(run_overlaps, world, seed, options.rounds)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
    print(f"{len(failed)} of {options.seeds} seeds failed: {failed}")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
