"""The catalog and the event log. The SQL is portable; `sqlite.py` and `postgres.py` hold what is each one's own."""
