"""Connections to the PostgreSQL primary. They block, so they are used from worker threads.

The pool is our own, because psycopg's backs off for long after a failover and cannot break a connection that hangs.
"""

import itertools
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.conninfo import conninfo_to_dict

from synapse.contract.errors import Outage, StoreError

OLDEST_SERVER = 14
FETCHED_ROWS = 256  # in one round trip

_DEFAULT_OPTIONS = {  # the URL may override these
    "application_name": "synapse",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "keepalives_count": 3,
}
_REQUIRED_OPTIONS = {"target_session_attrs": "read-write", "client_encoding": "utf8"}
_SET_UP = b"""
    SET synchronous_commit = on;
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SET idle_in_transaction_session_timeout = '60s';
    SET client_connection_check_interval = '1s';
    SELECT current_setting('server_encoding'), current_setting('synchronous_standby_names')"""

_DISCONNECTED_SQLSTATES = (  # prefixes
    "08",  # the connection failed
    "57",  # the server is stopping, or an operator ended the connection
    "25006",  # the server is read-only, so it is no longer the primary
    "25P03",  # the server ended a connection that was idle in a transaction
)


class Disconnected(Outage):
    """The connection is lost, and another may do better. A commit that was under way may have happened."""


def escaped(value: object) -> object:
    """Make a value fit to store. PostgreSQL's text cannot hold NUL, so U+FFFF stands in for it and is escaped too."""
    if isinstance(value, str):
        return value.replace("\uffff", "\uffff1").replace("\0", "\uffff0")
    return value


class _TextLoader(Loader):
    """Reverses `escaped`."""

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\uffff0", "\0").replace("\uffff1", "\uffff")


class _NumericLoader(Loader):
    """Reads a `numeric` as an int, as SQLite would give it. Our only numerics are sums of integers."""

    def load(self, data: Buffer) -> int:
        return int(bytes(data))


class PostgresConnection:
    """One connection, used by one thread at a time. Inside `snapshot` it is a `Reader`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.raw = psycopg.connect(**options, autocommit=True, prepare_threshold=None)
        self.socket = socket.socket(fileno=socket.dup(self.raw.fileno()))  # for another thread to shut down
        self.raw.adapters.register_loader("text", _TextLoader)
        self.raw.adapters.register_loader("numeric", _NumericLoader)
        self._quote = Transformer(self.raw).as_literal
        self._cursor_numbers = itertools.count()
        self._in_transaction = False

    def bind(self, sql: str, parameters: Sequence[object]) -> bytes:
        """Put each parameter, as libpq quotes it, in place of its `?`, so that many statements can share a message."""
        first, *rest = sql.encode().split(b"?")
        pieces = [first]
        for value, following_sql in zip(parameters, rest, strict=True):
            pieces.append(b"NULL" if value is None else self._quote(escaped(value)))
            pieces.append(following_sql)
        return b"".join(pieces)

    def run(self, *statements: bytes) -> list[Any]:
        """Send the statements in one message, and give the rows of the last.

        Unless a transaction is open, the message is one transaction. That one never waits for us, so a node that
        freezes cannot keep a lock.
        """
        cursor = self.raw.execute(b";".join(statements))
        while cursor.nextset():
            pass
        has_rows = cursor.rownumber is not None
        return cursor.fetchall() if has_rows else []

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Let every `execute` in the block see the same data. After an error, the pool discards the connection."""
        yield
        if self._in_transaction:
            self._in_transaction = False
            self.run(b"ROLLBACK")

    def execute(self, sql: str, parameters: Sequence[Any], /) -> Iterator[Any]:
        """Query the snapshot. Rows come as they are asked for, so a reader that stops early costs no memory."""
        statements = []
        if not self._in_transaction:  # it begins with the first query, which saves a round trip
            self._in_transaction = True
            statements.append(b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        cursor_name = b"c%d" % next(self._cursor_numbers)
        declare = b"DECLARE %s NO SCROLL CURSOR FOR %s" % (cursor_name, self.bind(sql, parameters))
        fetch = b"FETCH %d FROM %s" % (FETCHED_ROWS, cursor_name)
        first_rows = self.run(*statements, declare, fetch)
        if len(first_rows) < FETCHED_ROWS:
            return iter(first_rows)
        return itertools.chain(first_rows, self._fetch_the_rest(fetch))

    def _fetch_the_rest(self, fetch: bytes) -> Iterator[Any]:
        while rows := self.run(fetch):
            yield from rows

    def received_topics(self) -> list[str]:
        """Give the topics of the notifications that have arrived. It does not block."""
        topics = []
        for notification in self.raw.notifies(timeout=0):
            topics += notification.payload.split()
        return topics

    def close(self) -> None:
        self.raw.close()
        self.socket.close()


class Pool:
    """Makes connections as they are needed, and keeps the idle ones. Its callers' thread limits bound its size.

    Many threads use it without a lock, so each step on its list and its set is a single atomic operation.
    """

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULT_OPTIONS | conninfo_to_dict(url) | _REQUIRED_OPTIONS
        except psycopg.Error:  # its message would quote the password
            raise StoreError("SYNAPSE_DATABASE_URL is no PostgreSQL URL, such as postgresql://user@host/name") from None
        self._idle: list[PostgresConnection] = []
        self._all: set[PostgresConnection] = set()
        self._is_closed = False
        self.description = ""  # of the server that was last connected to

    @contextmanager
    def connection(self) -> Iterator[PostgresConnection]:
        """Lend a connection. After any error it is discarded, since its state is unknown."""
        with translating_errors():
            connection = self.take()
            try:
                yield connection
            except BaseException:
                self.discard(connection)
                raise
        self._idle.append(connection)
        if self._is_closed:  # an abandoned thread can outlive the pool
            self.close()

    def take(self) -> PostgresConnection:
        """Give an idle connection, or a new one. The caller must `discard` it."""
        with suppress(IndexError):
            return self._idle.pop()
        connection = PostgresConnection(self._options)
        self._all.add(connection)
        try:
            self.description = _set_up(connection)
        except BaseException:
            self.discard(connection)
            raise
        return connection

    def discard(self, connection: PostgresConnection) -> None:
        self._all.discard(connection)
        connection.close()

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.discard(self._idle.pop())

    def hang_up(self) -> None:
        """End every connection. That frees the threads that wait for a server which no longer answers."""
        self.drop_idle()
        for connection in self._all.copy():
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._is_closed = True
        self.hang_up()


def _set_up(connection: PostgresConnection) -> str:
    """Configure a new connection, check that its server will do, and describe that server."""
    info = connection.raw.info
    version = info.server_version // 10_000
    if version < OLDEST_SERVER:
        raise StoreError(f"PostgreSQL {OLDEST_SERVER} or later is needed, and this is {version}")
    [(encoding, standby_names)] = connection.run(_SET_UP)
    if encoding != "UTF8":
        raise StoreError(f"the database must be created with the encoding UTF8, not {encoding}")
    standby = "a synchronous standby" if standby_names else "no synchronous standby"
    return f"PostgreSQL {version} at {info.host}:{info.port}, with {standby}"


@contextmanager
def translating_errors() -> Iterator[None]:
    """Turn the driver's errors into `Disconnected` or `StoreError`."""
    try:
        yield
    except psycopg.Error as error:
        text = re.sub(r"\s+", " ", error.diag.message_primary or str(error))
        if _is_disconnection(error):
            raise Disconnected(f"the database cannot be reached: {text}") from error
        raise StoreError(f"the database failed: {text}") from error


def _is_disconnection(error: psycopg.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_DISCONNECTED_SQLSTATES)
    return isinstance(error, psycopg.OperationalError)  # no server answered at all
