"""Where `synapse-runtime` begins.

Importing the daemon takes a noticeable time, in which Ctrl-C would print a traceback. So this module imports almost
nothing, and `main` takes over the stop signals before it imports the rest.
"""

import gc
import sys
from contextlib import suppress
from typing import NoReturn

from synapse.runtime.daemon.signals import noting_stop_signals

MAX_OPEN_FILES = 65536


def main() -> NoReturn:
    with noting_stop_signals() as noted_signals:
        from synapse.runtime.daemon import foreground

        tune_process()
        status = foreground.run(noted_signals)
    sys.exit(status)


def tune_process() -> None:
    """Fit this process to run a daemon. Call it after importing the daemon's code."""
    gc.freeze()  # What the imports made lives for ever, so no collection need look at it.
    gc.set_threshold(20_000, 20, 20)
    _allow_more_open_files()


def _allow_more_open_files() -> None:
    """Raise the soft limit, which is often 1,024, because each streaming session takes two sockets."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
