"""Copies a local store into an empty PostgreSQL database, for `synapse migrate`."""

import sqlite3
from contextlib import closing
from pathlib import Path

from synapse.contract.errors import StoreError
from synapse.store.migrations import MIGRATIONS
from synapse.store.postgres.connections import Pool, PostgresConnection, escaped
from synapse.store.postgres.database import TAKE_COMMIT_LOCK, migrate

_IS_IN_USE = b"SELECT 1 FROM nodes UNION SELECT 1 FROM projects UNION SELECT 1 FROM credentials"


def copy_store(source: Path, url: str, node_name: str) -> dict[str, int]:
    """Copy everything in one transaction, and give the number of rows in each table. It blocks."""
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as local,
            closing(Pool(url)) as pool,
            pool.connection() as target,
        ):
            return _copy_all(local, target, node_name)
    except sqlite3.Error as error:
        raise StoreError(f"{source} could not be read: {error}") from None


def _copy_all(local: sqlite3.Connection, target: PostgresConnection, node_name: str) -> dict[str, int]:
    target.run(b"BEGIN", b"SET LOCAL idle_in_transaction_session_timeout = 0", TAKE_COMMIT_LOCK)
    migrate(target, MIGRATIONS)
    if target.run(_IS_IN_USE):
        raise StoreError("that database already has projects, credentials or a running node; give an empty one")
    target.run(b"DELETE FROM facts")  # the local store's rows replace those that the migration made

    counts = {}
    for (table,) in local.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        counts[table] = _copy_table(local, target, table)

    # Every session's home becomes this node, because its worktree and undo records stay in this state directory.
    target.run(target.bind("UPDATE sessions SET node = ?", [node_name]), b"ANALYZE", b"COMMIT")
    return counts


def _copy_table(local: sqlite3.Connection, target: PostgresConnection, table: str) -> int:
    cursor = target.raw.cursor()
    with cursor.copy(f"COPY {table} FROM STDIN") as copy:
        for row in local.execute(f"SELECT * FROM {table}"):
            copy.write_row([escaped(value) for value in row])
    return cursor.rowcount
