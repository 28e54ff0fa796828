"""`synapse-runtime`: the daemon, in the foreground."""

import argparse
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import trio

from synapse import __version__
from synapse.runtime.daemon.options import PROFILES, Options, Refusal, StartRefused, refusing
from synapse.runtime.daemon.root import open_daemon
from synapse.statedir import Discovery, StateDir

MAX_OPEN_FILES = 65536


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would quote the arguments, and a mistaken one may be a secret."""
        sys.exit(_complain(Refusal.USAGE, 2))


def _parse_options() -> Options:
    parser = _Parser(
        prog="synapse-runtime", description="Run the Synapse daemon in the foreground.", allow_abbrev=False
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, help="0 takes any free port (default: the previous one, if free)")
    parser.add_argument("--state-dir", help="where everything is stored (default: $SYNAPSE_STATE_DIR, or see doctor)")
    parser.add_argument("--token-file", type=Path, help="default: `token` in the state directory")
    parser.add_argument("--profile", choices=PROFILES, default="standalone", help="resource limits")
    parser.add_argument("--version", action="version", version=__version__)
    given = parser.parse_args()
    if not given.host or not 0 <= (given.port or 0) <= 65535:
        parser.error("no such address")
    token_file = given.token_file and Path(os.path.expanduser(given.token_file)).absolute()
    return Options(StateDir.locate(given.state_dir), given.host, given.port, token_file, PROFILES[given.profile])


def _announce(discovery: Discovery) -> None:
    ready = {key: value for key, value in msgspec.structs.asdict(discovery).items() if key != "instance_id"}
    with refusing(Refusal.ANNOUNCE, OSError, AttributeError):  # a closed stdout is None
        # Unbuffered, so that a failed write is not tried again, noisily, at exit.
        os.write(sys.stdout.fileno(), msgspec.json.encode(ready) + b"\n")


def _complain(refusal: Refusal, status: int) -> int:
    with suppress(OSError):
        print(f"synapse-runtime: {refusal.value}", file=sys.stderr, flush=True)
    return status


async def serve(options: Options) -> int:
    async with open_daemon(options, _announce) as daemon:
        lifecycle, status = daemon.lifecycle, 0
        try:
            await lifecycle.start()
        except Exception as error:
            status = _complain(error.refusal if isinstance(error, StartRefused) else Refusal.START, 2)
        else:
            try:
                await lifecycle.wait_stopped()
            except Exception:
                status = _complain(Refusal.STOP, 1)
        if any(holder.cleanup == "abandoned" for holder in lifecycle.holders):
            os._exit(status)  # a stuck thread cannot be cancelled, and Trio would wait for it
    return status


def tune_process() -> None:
    gc.freeze()  # what the imports made lives for ever, so no collection need look at it
    gc.set_threshold(20_000, 20, 20)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # each streaming session takes two sockets
            wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def main() -> NoReturn:
    options, status = _parse_options(), 0
    tune_process()
    # A second Ctrl-C finds our handlers gone. Raised only at a checkpoint, it cannot abort a closer.
    with suppress(KeyboardInterrupt):
        status = trio.run(serve, options, restrict_keyboard_interrupt_to_checkpoints=True)
    sys.exit(status)
