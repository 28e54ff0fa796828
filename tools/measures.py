"""Ways of measuring that several tools share."""

import statistics
import time
from contextlib import contextmanager

from synapse.client import events


@contextmanager
def timed(times_ms):
    """Appends the time that the block took."""
    began = time.perf_counter()
    yield
    times_ms.append((time.perf_counter() - began) * 1000)


def median_and_worst(times_ms):
    return f"median {statistics.median(times_ms):.1f} ms, worst {max(times_ms):.0f} ms"


def timestamped_reply(count, pause_s):
    """A reply for the scripted model, each of whose words is the time at which it was sent."""
    for _ in range(count):
        time.sleep(pause_s)
        yield f"{time.monotonic()} "


async def record_delays(talk, delays_ms):
    """Follows a `timestamped_reply` to the end of its run, and appends how late each word arrived."""
    while True:
        payload = await talk.until((events.AnswerDelta, events.Ending))
        if isinstance(payload, events.Ending):
            return
        for word in payload.text.split():
            delays_ms.append((time.monotonic() - float(word)) * 1000)
