"""Copying a local store into an empty PostgreSQL database, whole or not at all."""

import sqlite3
from contextlib import closing
from pathlib import Path

from synapse.contract.errors import StoreError
from synapse.store.migrations import MIGRATIONS
from synapse.store.postgres.connections import Pool, escaped
from synapse.store.postgres.database import TAKE_TURN, migrate

_IN_USE = "SELECT 1 FROM nodes UNION SELECT 1 FROM projects UNION SELECT 1 FROM credentials"


def copy_store(source: Path, url: str, node_name: str) -> dict[str, int]:
    """It blocks. Gives the number of rows in each table."""
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as local,
            closing(Pool(url)) as pool,
            pool.connection() as target,
        ):
            target.run(b"BEGIN", b"SET LOCAL idle_in_transaction_session_timeout = 0", TAKE_TURN)
            migrate(target, MIGRATIONS)
            if target.run(_IN_USE.encode()):
                raise StoreError("that database already has projects, credentials or a running node; give an empty one")
            target.run(b"DELETE FROM facts")
            counts = {}
            for (table,) in local.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                with (cursor := target.raw.cursor()).copy(f"COPY {table} FROM STDIN") as copy:
                    for row in local.execute(f"SELECT * FROM {table}"):
                        copy.write_row([escaped(value) if isinstance(value, str) else value for value in row])
                counts[table] = cursor.rowcount
            # Their worktrees and undo records stay in this state directory.
            target.run(target.written_out("UPDATE sessions SET node = ?", [node_name]), b"ANALYZE", b"COMMIT")
            return counts
    except sqlite3.Error as error:
        raise StoreError(f"{source} could not be read: {error}") from None
