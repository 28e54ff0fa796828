"""The vocabulary that the daemon and its clients share. Nothing here does I/O.

`events` has what a session's log holds, `wire` has the operations that a client can call, and `runs` has the statuses
and the spec of a run. Stored data and released clients depend on these types, so no field may change its name or shape.
"""
