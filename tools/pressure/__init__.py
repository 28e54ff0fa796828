"""Timings beyond the arena: `python -m tools.pressure [NAME ...]`."""
