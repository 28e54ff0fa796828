"""Runs the daemon, and logs each step that holds up its event loop: `python -m tools.pressure.stalls FILE`."""

import sys
import time
from functools import partial

import trio

from synapse.runtime.daemon.entry import main

THRESHOLD_MS = 3


class StallLogger(trio.abc.Instrument):
    """Writes a line for each slow step of a task, with its CPU time and the functions in which it began."""

    def __init__(self, file):
        self._file = file
        self._began = 0
        self._functions = []

    def before_task_step(self, task):
        self._began = time.thread_time()
        self._functions = [frame.f_code.co_name for frame, _ in task.iter_await_frames()]

    def after_task_step(self, task):
        step_ms = (time.thread_time() - self._began) * 1000
        if step_ms > THRESHOLD_MS:
            place = "/".join(self._functions[-7:-1]) or task.name  # The innermost frame is always Trio's own.
            print(f"{step_ms:.1f} ms in {place}", file=self._file)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "w", buffering=1) as report:
        trio.run = partial(trio.run, instruments=[StallLogger(report)])
        main()
