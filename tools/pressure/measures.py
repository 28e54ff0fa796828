import statistics
import time
from contextlib import contextmanager

import trio


@contextmanager
def timed(into):
    began = time.perf_counter()
    yield
    into.append((time.perf_counter() - began) * 1000)


def spread(times_ms):
    return f"median {statistics.median(times_ms):.1f} ms, worst {max(times_ms):.0f} ms"


async def quick_turns(talk, until=None):
    """One-token turns: 30, or as many as fit before the event is set."""
    times_ms = []
    while not until.is_set() if until is not None else len(times_ms) < 30:
        with timed(times_ms):
            await talk.turn(text="hello")
        await trio.sleep(0.02)
    return spread(times_ms)


def cpu_s(process):
    return time.clock_gettime(~process.pid << 3 | 2)  # Linux's id for the CPU clock of that process
