"""All that the daemon keeps in its database: projects, sessions, runs, their events, and the rest.

Start with `store.py`. `writer.py` commits the writes in groups, and `log.py` is one session's events. The SQL in
`tables/` works on both databases. `sqlite/` and `postgres/` hold what is each one's own, and `cluster/` what only a
cluster needs.
"""
