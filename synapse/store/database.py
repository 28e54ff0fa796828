"""What the store needs of a database. In both kinds commits take turns, so the same SQL means the same."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from synapse.contract.errors import StoreError
from synapse.contract.health import Health

T = TypeVar("T")
Statement = tuple[str, Sequence[Sequence[object]]]  # SQL, and the rows of parameters to run it with
Topic = int | str  # what a commit changed, for the other nodes: a session's id, or a name

MEMBERS = "members"
PROJECTS = "projects"

ROWS_AT_ONCE = 32


class NewerSchema(StoreError):
    pass


class Reader(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any], /) -> Iterable[Any]: ...


class Database(Protocol):
    outage: StoreError | None  # while it is known that no request would get an answer

    def fail_on_outage(self) -> AbstractContextManager[None]:
        """An outage ends the block with its error. Outside of one, work waits for the outage to pass."""

    def health(self, failed_commit: StoreError | None) -> Health: ...

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Run `query` on one snapshot of the database."""

    async def read_small(self, query: Callable[[Reader], T]) -> T:
        """The same, for a few rows by an index."""

    async def commit(self, statements: Iterable[Statement], topics: Collection[Topic], *, durable: bool) -> None:
        """Any commit survives the death of the process. A `durable` one survives a power cut too."""

    async def reclaim_space(self) -> None: ...


def joined(statements: Iterable[Statement]) -> Iterator[tuple[str, Sequence[object]]]:
    """Like inserts that stand together become one. Each execution gives up the GIL, and waits long to get it back."""
    for sql, group in groupby(statements, key=itemgetter(0)):
        rows, (_, is_insert, one_row) = [row for _, rows in group for row in rows], sql.partition(" VALUES ")
        size = ROWS_AT_ONCE if is_insert and not one_row.strip("(?, )") else 1
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield sql + f", {one_row}" * (len(part) - 1), list(chain.from_iterable(part))
