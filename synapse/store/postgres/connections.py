"""Connections to the PostgreSQL primary. They block, and are used from worker threads.

The pool is our own, as psycopg's backs off for long after a failover and cannot break a connection that hangs.
"""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.conninfo import conninfo_to_dict

from synapse.contract.errors import Outage, StoreError

OLDEST_SERVER = 14
FETCHED_ROWS = 256

_DEFAULTS = {
    "application_name": "synapse",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "keepalives_count": 3,
}
_REQUIRED = {"target_session_attrs": "read-write", "client_encoding": "utf8"}
_SETUP = """SET synchronous_commit = on; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET idle_in_transaction_session_timeout = '60s'; SET client_connection_check_interval = '1s';
    SELECT current_setting('server_encoding'), current_setting('synchronous_standby_names')"""
_LOST = ("08", "57", "25006", "25P03")  # no connection, a server that stops, or one that is no primary any more


class Disconnected(Outage):
    """Another connection may do better. A commit may have happened."""


def escaped(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. A noncharacter stands in for it, and is itself escaped."""
    return text.replace("\uffff", "\uffff1").replace("\0", "\uffff0")


class _Text(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\uffff0", "\0").replace("\uffff1", "\uffff")


class _Sum(Loader):
    def load(self, data: Buffer) -> int:
        return int(bytes(data))


class PostgresConnection:
    def __init__(self, parameters: dict[str, Any]) -> None:
        self.raw = psycopg.connect(**parameters, autocommit=True, prepare_threshold=None)
        self.socket = socket.socket(fileno=socket.dup(self.raw.fileno()))  # for another thread to shut down
        self.raw.adapters.register_loader("text", _Text)
        self.raw.adapters.register_loader("numeric", _Sum)
        self._quote = Transformer(self.raw).as_literal
        self._begin, self._cursors = b"", count()

    def written_out(self, sql: str, parameters: Sequence[object]) -> bytes:
        """With libpq's quoting in place of each `?`, so that many statements can go in one message."""
        values = (
            b"NULL" if value is None else self._quote(escaped(value) if isinstance(value, str) else value)
            for value in parameters
        )
        return b"".join(chain.from_iterable(zip(sql.encode().split(b"?"), [*values, b""], strict=True)))

    def run(self, *statements: bytes) -> list[Any]:
        """In one message, so as one transaction that never waits for us. Gives the rows of the last."""
        cursor = self.raw.execute(b";".join(statements))
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._begin = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        yield
        if not self._begin:
            self.run(b"ROLLBACK")

    def execute(self, sql: str, parameters: Sequence[Any], /) -> Iterator[Any]:
        """Within a snapshot. Rows come as they are asked for, so a reader that stops early costs no memory."""
        name, begin, self._begin = b"c%d" % next(self._cursors), self._begin, b""
        fetch = b"FETCH %d FROM %s" % (FETCHED_ROWS, name)
        rows = self.run(begin, b"DECLARE %s NO SCROLL CURSOR FOR %s" % (name, self.written_out(sql, parameters)), fetch)

        def later() -> Iterator[Any]:
            while more := self.run(fetch):
                yield from more

        return chain(rows, later() if len(rows) == FETCHED_ROWS else ())


class Pool:
    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | _REQUIRED
        except psycopg.Error:  # its message would quote the password
            raise StoreError("SYNAPSE_DATABASE_URL is no PostgreSQL URL, such as postgresql://user@host/name") from None
        self._idle: list[PostgresConnection] = []
        self._all: set[PostgresConnection] = set()
        self._is_closed = False
        self.description = ""

    @contextmanager
    def connection(self) -> Iterator[PostgresConnection]:
        with translated():
            connection = self.take()
            try:
                yield connection
            except BaseException:
                self.discard(connection)
                raise
        self._idle.append(connection)
        if self._is_closed:
            self.close()

    def take(self) -> PostgresConnection:
        with suppress(IndexError):
            return self._idle.pop()
        self._all.add(connection := PostgresConnection(self._parameters))
        try:
            info = connection.raw.info
            if (version := info.server_version // 10_000) < OLDEST_SERVER:
                raise StoreError(f"PostgreSQL {OLDEST_SERVER} or later is needed, and this is {version}")
            [(encoding, standbys)] = connection.run(_SETUP.encode())
            if encoding != "UTF8":
                raise StoreError(f"the database must be created with the encoding UTF8, not {encoding}")
        except BaseException:
            self.discard(connection)
            raise
        self.description = (
            f"PostgreSQL {version} at {info.host}:{info.port}, with {'a' if standbys else 'no'} synchronous standby"
        )
        return connection

    def discard(self, connection: PostgresConnection) -> None:
        self._all.discard(connection)
        connection.raw.close()
        connection.socket.close()

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.discard(self._idle.pop())

    def hang_up(self) -> None:
        """Also on those in use, which frees a thread that waits for a server that no longer answers."""
        self.drop_idle()
        for connection in self._all.copy():
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._is_closed = True
        self.hang_up()


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        text = re.sub(r"\s+", " ", error.diag.message_primary or str(error))
        if error.sqlstate.startswith(_LOST) if error.sqlstate else isinstance(error, psycopg.OperationalError):
            raise Disconnected(f"the database cannot be reached: {text}") from error
        raise StoreError(f"the database failed: {text}") from error
