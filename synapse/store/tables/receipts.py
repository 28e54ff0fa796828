"""The table `receipts`: the results of requests, kept so that a request that is sent again is not performed again."""

from synapse.contract.values import now_us
from synapse.contract.wire.request import SessionRef
from synapse.store.database import Reader, Statement, digest
from synapse.store.tables.rows import SessionRow


def find(db: Reader, key: str) -> tuple[str, str] | None:
    """Give the request's digest and the result."""
    rows = list(db.execute("SELECT request, result FROM receipts WHERE digest = ?", (key,)))
    return rows[0] if rows else None


def save(key: str, session: SessionRef, request: str, result: str) -> Statement:
    sql = "INSERT INTO receipts (digest, session, created_us, request, result) VALUES (?, ?, ?, ?, ?)"
    return sql, [(key, digest(session.project_id, session.thread_id), now_us(), request, result)]


def delete_of_session(row: SessionRow) -> Statement:
    """Delete a session's receipts. Those of idempotency keys, which have a `request`, stay: they hold only ids."""
    return "DELETE FROM receipts WHERE session = ? AND request = ''", [(digest(row.project_id, row.thread_id),)]


def any_before(db: Reader, time_us: int) -> bool:
    rows = list(db.execute("SELECT 1 FROM receipts WHERE created_us < ? LIMIT 1", (time_us,)))
    return bool(rows)


def delete_before(time_us: int) -> Statement:
    return "DELETE FROM receipts WHERE created_us < ?", [(time_us,)]


def write_and_delete_filler(size: int) -> list[Statement]:
    """Give statements that need `size` bytes of room, and leave nothing behind."""
    return [
        ("INSERT INTO receipts VALUES ('probe', '', 0, '', ?)", [(" " * size,)]),
        ("DELETE FROM receipts WHERE digest = 'probe'", [()]),
    ]
