"""Runs a daemon as a process of its own: the command line, the ready line, the messages and the exit status."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import trio

from synapse import __version__
from synapse.runtime.daemon.options import PROFILES, Options, Refusal, StartRefused, refusing
from synapse.runtime.daemon.root import Daemon, open_daemon
from synapse.statedir import Discovery, StateDir

EXIT_STOPPED = 0
EXIT_FAILED = 1  # while running or stopping
EXIT_NOT_STARTED = 2


def run(noted_signals: Sequence[int]) -> int:
    """Run the daemon until it stops, and give the exit status.

    `noted_signals` grows by each stop signal that comes while the daemon's own handlers are not in place.
    """
    options = _parse_options()
    if noted_signals:
        return EXIT_STOPPED
    return trio.run(_serve, options, noted_signals)


async def _serve(options: Options, noted_signals: Sequence[int]) -> int:
    async with open_daemon(options, _write_ready_line) as daemon:
        status = await _start_and_wait(daemon, noted_signals)
        if daemon.lifecycle.has_abandoned:
            os._exit(status)  # A stuck thread cannot be cancelled, and Trio would wait for it for ever.
    return status


async def _start_and_wait(daemon: Daemon, noted_signals: Sequence[int]) -> int:
    try:
        await daemon.lifecycle.start()
    except StartRefused as error:
        _complain(error.refusal)
        return EXIT_NOT_STARTED
    except Exception:
        _complain(Refusal.START)
        return EXIT_NOT_STARTED
    for number in noted_signals:  # These came during the start.
        daemon.stop_request.on_signal(number)
    try:
        await daemon.lifecycle.wait_stopped()
    except Exception:
        _complain(Refusal.STOP)
        return EXIT_FAILED
    return EXIT_STOPPED


def _write_ready_line(discovery: Discovery) -> None:
    ready = msgspec.structs.asdict(discovery)
    del ready["instance_id"]
    with refusing(Refusal.ANNOUNCE, OSError, AttributeError):  # `sys.stdout` is None if it was closed.
        # This bypasses Python's buffer, which would try a failed write again, noisily, at exit.
        os.write(sys.stdout.fileno(), msgspec.json.encode(ready) + b"\n")


def _complain(refusal: Refusal) -> None:
    with suppress(OSError):
        print(f"synapse-runtime: {refusal.value}", file=sys.stderr, flush=True)


class _DiscreetParser(argparse.ArgumentParser):
    """Gives a fixed text for a bad command line. argparse would quote the arguments, and one may be a secret."""

    def error(self, message: str) -> NoReturn:
        _complain(Refusal.USAGE)
        sys.exit(EXIT_NOT_STARTED)


def _parse_options() -> Options:
    parser = _DiscreetParser(
        prog="synapse-runtime", description="Run the Synapse daemon in the foreground.", allow_abbrev=False
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, help="0 takes any free port (default: the previous one, if free)")
    parser.add_argument("--state-dir", help="where everything is stored (default: $SYNAPSE_STATE_DIR, or see doctor)")
    parser.add_argument("--token-file", type=_absolute_path, help="default: `token` in the state directory")
    parser.add_argument("--profile", choices=PROFILES, default="standalone", help="resource limits")
    parser.add_argument("--version", action="version", version=__version__)
    given = parser.parse_args()
    if not given.host:
        parser.error("the host is empty")
    if given.port is not None and not 0 <= given.port <= 65535:
        parser.error("the port is out of range")
    return Options(
        state_dir=StateDir.locate(given.state_dir),
        host=given.host,
        port=given.port,
        token_file=given.token_file,
        profile=PROFILES[given.profile],
    )


def _absolute_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()
