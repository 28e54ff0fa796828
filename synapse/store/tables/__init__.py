"""The queries and writes of each table, in SQL that both databases understand.

They come in two forms. A function that takes a `Reader` is a query for `Store.read`, which runs it in a thread, and one
that gives statements is a write for `Store` to queue. A class that takes the `Store` does both for its own tables.
"""
