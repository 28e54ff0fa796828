"""What the store needs of a database, and what SQLite and PostgreSQL share.

In both, only one commit happens at a time, so the same SQL has the same meaning. Its parameters are written `?`.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Protocol, TypeVar

import msgspec

from synapse.contract.errors import StoreError
from synapse.contract.health import Health

T = TypeVar("T")
Statement = tuple[str, Sequence[Sequence[object]]]  # SQL, and the rows of parameters to run it with
Step = tuple[str, Sequence[object]]  # SQL, and the parameters of one execution

# A topic tells the other nodes of a cluster what a commit changed. It is a session's id for that session's log, a
# node's id for that node's calls, or a name such as these.
Topic = int | str
MEMBERS = "members"
PROJECTS = "projects"

ROWS_AT_ONCE = 32  # in one INSERT


class NewerSchema(StoreError):
    """A later release has written the database, so this one must not touch it."""


class Reader(Protocol):
    """One snapshot of the database. It is valid only until the query that was given it returns."""

    def execute(self, sql: str, parameters: Sequence[Any], /) -> Iterable[Any]: ...


class Database(Protocol):
    """An open database. Its methods raise `StoreError`, never the driver's own errors."""

    outage: StoreError | None  # set while it is known that no request would get an answer

    def fail_on_outage(self) -> AbstractContextManager[None]:
        """Make an outage end the block with its error. Outside such a block, work waits for the outage to pass."""

    def health(self, failed_commit: StoreError | None) -> Health: ...

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Run `query` in a worker thread, on one snapshot of the database."""

    async def read_small(self, query: Callable[[Reader], T]) -> T:
        """Like `read`, for a few rows by an index. Such a query may run without a thread."""

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        """Run one transaction. Any commit survives the death of the process, and a `durable` one a power cut too."""

    async def reclaim_space(self) -> None:
        """Give the space of deleted rows back to the file system."""


def digest(*parts: str) -> str:
    """Make a key of fixed length from texts of any length."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def batched(statements: Iterable[Statement]) -> Iterator[Step]:
    """Turn statements into executions, joining neighbouring rows of the same plain INSERT into one.

    Fewer executions matter because each gives up the GIL, and a busy daemon is slow to hand it back.
    """
    for sql, neighbours in groupby(statements, key=itemgetter(0)):
        rows = [row for _, rows in neighbours for row in rows]
        placeholders = _row_placeholders(sql)
        if not placeholders:
            for row in rows:
                yield sql, row
            continue
        for start in range(0, len(rows), ROWS_AT_ONCE):
            batch = rows[start : start + ROWS_AT_ONCE]
            further_rows = f", {placeholders}" * (len(batch) - 1)
            yield sql + further_rows, list(chain.from_iterable(batch))


def _row_placeholders(sql: str) -> str | None:
    """Give the `(?, ?)` of a statement that ends with `VALUES (?, ?)`. No other statement can take more rows."""
    _, _, ending = sql.partition(" VALUES ")
    if ending and not ending.strip("(?, )"):
        return ending
    return None
