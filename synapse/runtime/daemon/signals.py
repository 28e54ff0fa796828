"""Handlers for the signals that stop a daemon.

There are two layers. While the daemon runs, its `signals` module turns each stop signal into a stop request. That
module is the last to start and the first to stop, so a daemon's own process keeps handlers underneath it that only
take note. Without them, a signal during the start or the shutdown would kill the process halfway.

This file does not import Trio, because the process uses it before its slow imports.
"""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

InstallHandler = Callable[[int, Any], Any]  # the shape of `signal.signal`


def stop_signals(platform: object = signal) -> list[int]:
    """Give the numbers of the stop signals that exist here. Only Windows has SIGBREAK."""
    names = ("SIGINT", "SIGTERM", "SIGBREAK")
    return [getattr(platform, name) for name in names if hasattr(platform, name)]


@contextmanager
def handling(
    numbers: Iterable[int], on_signal: Callable[[int], None], install: InstallHandler = signal.signal
) -> Iterator[None]:
    """Call `on_signal` for those signals. The earlier handlers return afterwards, and also if an install fails."""
    with ExitStack() as restore:
        for number in numbers:
            previous = install(number, lambda received, frame: on_signal(received))
            if previous is None:  # It was not installed from Python, and so cannot be put back.
                previous = signal.SIG_DFL
            restore.callback(install, number, previous)
        yield


@contextmanager
def noting_stop_signals() -> Iterator[list[int]]:
    """Give a list that collects the stop signals, for a process that exits when the block ends.

    Afterwards the signals are ignored. Python drops its handlers as it exits, and a late signal would then replace the
    exit status of a daemon that has already stopped.
    """
    noted: list[int] = []
    for number in stop_signals():
        signal.signal(number, lambda received, frame: noted.append(received))
    try:
        yield noted
    finally:
        for number in stop_signals():
            signal.signal(number, signal.SIG_IGN)
