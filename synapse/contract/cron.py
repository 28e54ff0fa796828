"""When a cron expression falls due in a time zone. Showing a schedule and firing it both use this, so they agree."""

from collections.abc import Iterator
from datetime import datetime

from synapse.contract.errors import ServiceError

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def times_after(cron: str, zone: str, after_us: int) -> Iterator[int]:
    """Return the due times after a moment, in microseconds. A bad expression or zone raises at once.

    A time that a clock change skips falls due when the clock has jumped. A time that it repeats falls due once.
    """
    # Only a daemon with a schedule needs these two.
    from zoneinfo import ZoneInfo

    from cronsim import CronSim, CronSimError

    try:
        start = datetime.fromtimestamp(after_us // 10**6, ZoneInfo(zone))
    except (LookupError, ValueError, OSError):
        raise ServiceError("invalid_request", f"there is no time zone {zone!r}; use one like Europe/Berlin") from None
    expression = _SHORTHANDS.get(cron.strip().lower(), cron)
    try:
        times = CronSim(expression, start)
    except (CronSimError, ValueError) as error:
        raise ServiceError("invalid_request", f"{cron!r} is no cron expression like '30 2 * * 1-5': {error}") from None
    times_us = (int(time.timestamp()) * 10**6 for time in times)
    return (time_us for time_us in times_us if time_us > after_us)
