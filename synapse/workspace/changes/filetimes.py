"""When files were made and changed, as the file system tells it."""

import os
import sys
import time
from pathlib import Path

_CLOCK_REALTIME_COARSE = 5
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def file_clock_ns() -> int:
    """No file that changes from now on gets an earlier time. Linux stamps files from a clock that lags."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns()


def existed_before(path: Path, moment_ns: int) -> bool:
    """Under whatever name. False where the file system keeps no time of birth."""
    if sys.platform != "linux":
        return getattr(path.lstat(), "st_birthtime", moment_ns) * 1e9 < moment_ns
    import ctypes  # Python has no `statx`
    import struct

    found = ctypes.create_string_buffer(256)
    if statx := getattr(ctypes.pythonapi, "statx", None):
        statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
    known, seconds, nanoseconds = struct.unpack_from("I76xqI", found)
    return bool(known & _STATX_BTIME and 0 < seconds * 10**9 + nanoseconds < moment_ns)
