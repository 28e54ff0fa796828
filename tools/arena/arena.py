"""Measures coding-agent daemons on identical scripted work. docs/performance.md has the method.

A *peer* is a daemon that is measured, and ours is one of them. Each has a driver in `drivers/`, which speaks its
protocol. Each scenario in `scenarios.py` opens a fresh bench (`bench.py`), and has the peer talk to `fake_model.py`.
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
from bench import fresh_bench
from drivers import DRIVERS
from procs import adopt_orphans
from scenarios import SCENARIOS


def isolate():
    """Starts this program again inside a new network namespace that holds nothing but loopback."""
    if not os.environ.get("ARENA_ISOLATED"):
        flags = "-n" if os.geteuid() == 0 else "-rn"
        os.execvpe(
            "unshare",
            ["unshare", flags, sys.executable, "-B", *sys.argv],
            {**os.environ, "ARENA_ISOLATED": "1"},
        )
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run: this network namespace has more than loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def foreign_cpu_s():
    """Gives the CPU time that this machine has spent on anything but us and the children that we have waited for."""
    machine = psutil.cpu_times()
    own = os.times()
    busy_s = machine.user + machine.nice + machine.system
    return busy_s - (own.user + own.system + own.children_user + own.children_system)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return round(value, 3) if isinstance(value, float) else value


async def measure(peer, name, options):
    """Runs one scenario, and gives its figures. If it failed, they have the key FAILED."""
    out = {}
    started = time.monotonic()
    foreign_before = foreign_cpu_s()
    try:
        async with asyncio.timeout(options.limit):
            await SCENARIOS[name](partial(fresh_bench, DRIVERS[peer], options, out), out)
    except TimeoutError:
        out["FAILED"] = f"not finished within {options.limit:g} s"
    except Exception as error:
        out["FAILED"] = f"{type(error).__name__}: {error}"[:600]
    out["took_s"] = time.monotonic() - started
    out["foreign_load_cores"] = max(0.0, foreign_cpu_s() - foreign_before) / out["took_s"]
    return rounded(out)


def save(path, peer, fields):
    results = json.loads(path.read_text()) if path.exists() else {}
    results.setdefault(peer, {}).update(fields)
    path.write_text(json.dumps(results, indent=1) + "\n")


def scenarios_for(peer, chosen):
    """A driver may name the scenarios that suit it. Only our daemon is given a thousand sessions."""
    possible = set(getattr(DRIVERS[peer], "scenarios", SCENARIOS))
    if peer != "ours":
        possible.discard("conc1000")
    return [name for name in chosen or SCENARIOS if name in possible]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="+", choices=DRIVERS, metavar="PEER", help=", ".join(DRIVERS))
    parser.add_argument("--only", action="append", choices=SCENARIOS, help="may be repeated")
    parser.add_argument("--json", type=Path, metavar="FILE", help="merge the results into this file")
    parser.add_argument("--limit", type=float, default=165, help="seconds a scenario may take")
    parser.add_argument("--keep", action="store_true", help="keep scratch folders and daemon logs")
    parser.add_argument("--venv", type=Path, help="peer 'ours': the environment it is installed in")
    parser.add_argument("--mode", help="peer 'ours': a mode other than the default; not for published figures")
    options = parser.parse_args()
    if "ours" in options.peers and not options.venv:
        parser.error("peer 'ours' needs --venv")
    return options


def main():
    options = parse_options()
    isolate()
    adopt_orphans()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    failed = False
    for peer in options.peers:
        version = DRIVERS[peer](Path(), options).version()
        for name in scenarios_for(peer, options.only):
            result = asyncio.run(measure(peer, name, options))
            if "FAILED" in result:
                failed = True
            print(f"{peer} ({version}) {name}: {json.dumps(result)}", flush=True)
            if options.json:
                save(options.json, peer, {"version": version, name: result})
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
