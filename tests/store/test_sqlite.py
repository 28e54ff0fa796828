"""Opening and migrating a SQLite file."""

import sqlite3
from contextlib import closing

import pytest

from synapse.contract.errors import StoreError
from synapse.store.sqlite.database import NewerSchema, open_database

FIRST = ("CREATE TABLE t (a TEXT)", "INSERT INTO t VALUES ('kept')")


async def rows(path, *migrations):
    """Open the file as a release with these migrations would, and read the table."""
    async with open_database(path, migrations) as database:
        return await database.read(lambda db: list(db.execute("SELECT * FROM t", ())))


async def test_each_migration_runs_once_and_whole_or_not_at_all(tmp_path):
    path = tmp_path / "a?b#c.sqlite"  # these characters mean something in a URI
    add = "ALTER TABLE t ADD b TEXT"
    assert await rows(path, FIRST) == [("kept",)]
    with pytest.raises(StoreError):
        await rows(path, FIRST, (add, "nonsense"))
    assert await rows(path, FIRST) == [("kept",)]
    for _ in range(2):
        assert await rows(path, FIRST, (add,)) == [("kept", None)]
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


async def test_a_newer_database_is_refused_untouched(tmp_path):
    path = tmp_path / "db"
    await rows(path, FIRST, ())
    before = path.read_bytes()
    with pytest.raises(NewerSchema):
        await rows(path, FIRST)
    assert path.read_bytes() == before
