"""The daemon, noting each step that keeps its event loop busy for over 3 ms: `python -m tools.pressure.stalls FILE`."""

import sys
import time
from functools import partial

import trio

from synapse.runtime.daemon.entry import main


class Stalls(trio.abc.Instrument):
    def before_task_step(self, task):
        self.began, self.place = time.thread_time(), [frame.f_code.co_name for frame, _ in task.iter_await_frames()]

    def after_task_step(self, task):
        if (taken_ms := (time.thread_time() - self.began) * 1000) > 3:
            print(f"{taken_ms:.1f} ms in {'/'.join(self.place[-7:-1]) or task.name}", file=report)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "w", buffering=1) as report:
        trio.run = partial(trio.run, instruments=[Stalls()])
        main()
