"""Timings that the arena does not take: `python -m tools.pressure [NAME ...]`.

`loads.py` puts the daemon under unusual loads, and `entrances.py` times each way in.
"""
