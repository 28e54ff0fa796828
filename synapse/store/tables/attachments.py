"""A session's pictures. They are kept in the database, so that they are backed up, shared and erased with it.

An upload begins with a row in `attachments`, sends its bytes as rows of `attachment_parts`, and is finished once it has
a revision.
"""

import hashlib

from msgspec import Struct
from msgspec.structs import astuple

from synapse.contract.errors import ServiceError
from synapse.contract.events import Image
from synapse.contract.values import new_id, now_us
from synapse.store.store import Store
from synapse.store.tables.rows import SessionRow

MAX_PROJECT_BYTES = 512_000_000
KEEP_UNFINISHED_US = 3600 * 10**6  # after an upload's latest part


class AttachmentRow(Struct):
    """A stored attachment, without its bytes."""

    session_id: int
    id: str
    project_id: str
    name: str
    mime: str
    size: int  # as declared at the beginning
    created_us: int
    revision: str | None = None  # the SHA-256 of its content, once it is finished

    @property
    def image(self) -> Image:
        return Image(self.id, self.name or "image", self.mime, self.size)


class Attachments:
    """The attachments of one session."""

    def __init__(self, store: Store, session: SessionRow) -> None:
        self._store = store
        self._session_id = session.id
        self._project_id = session.project_id

    async def begin(self, name: str, mime: str, size: int) -> AttachmentRow:
        """Begin an upload. Its whole size counts against the project's quota at once."""
        sql = "SELECT COALESCE(SUM(size), 0) FROM attachments WHERE project_id = ?"
        used = await self._store.select_value(sql, self._project_id)
        if used + size > MAX_PROJECT_BYTES:
            raise ServiceError("attachment_quota", "the project's images fill their 512 MB; delete a session")
        row = AttachmentRow(self._session_id, new_id(), self._project_id, name, mime, size, now_us())
        self._store.write("INSERT INTO attachments VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *astuple(row))
        return row

    def append(self, row: AttachmentRow, start: int, data: bytes) -> None:
        """Store the part that begins at byte `start`. A part that is sent again is ignored."""
        sql = "INSERT INTO attachment_parts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._store.write(sql, row.session_id, row.id, start, now_us(), data)

    def finish(self, row: AttachmentRow, content: bytes) -> str:
        """Mark the upload as finished, and give its revision."""
        revision = hashlib.sha256(content).hexdigest()
        sql = "UPDATE attachments SET revision = ? WHERE session_id = ? AND id = ?"
        self._store.write(sql, revision, row.session_id, row.id)
        return revision

    async def add(self, name: str, mime: str, content: bytes) -> Image:
        """Store a whole picture at once."""
        row = await self.begin(name, mime, len(content))
        self.append(row, 0, content)
        self.finish(row, content)
        return row.image

    async def find(self, attachment_id: str) -> AttachmentRow | None:
        sql = "SELECT * FROM attachments WHERE session_id = ? AND id = ?"
        rows = await self._store.select(sql, self._session_id, attachment_id)
        return AttachmentRow(*rows[0]) if rows else None

    async def received(self, row: AttachmentRow) -> int:
        """Give the number of bytes that are stored so far."""
        sql = "SELECT COALESCE(SUM(LENGTH(data)), 0) FROM attachment_parts WHERE session_id = ? AND id = ?"
        return int(await self._store.select_value(sql, row.session_id, row.id))

    async def content(self, attachment_id: str) -> bytes:
        sql = "SELECT data FROM attachment_parts WHERE session_id = ? AND id = ? ORDER BY start"
        parts = await self._store.select(sql, self._session_id, attachment_id)
        return b"".join(data for (data,) in parts)

    def remove(self, row: AttachmentRow) -> None:
        _remove(self._store, row.session_id, row.id)


async def drop_abandoned_uploads(store: Store, now: int) -> None:
    """Remove the unfinished uploads of all sessions that have had no part for a while."""
    sql = """SELECT session_id, id FROM attachments AS a WHERE revision IS NULL AND created_us < ? AND NOT EXISTS
        (SELECT 1 FROM attachment_parts WHERE session_id = a.session_id AND id = a.id AND created_us >= ?)"""
    idle_since = now - KEEP_UNFINISHED_US
    for session_id, attachment_id in await store.select(sql, idle_since, idle_since):
        _remove(store, session_id, attachment_id)


def _remove(store: Store, session_id: int, attachment_id: str) -> None:
    store.write("DELETE FROM attachment_parts WHERE session_id = ? AND id = ?", session_id, attachment_id)
    store.write("DELETE FROM attachments WHERE session_id = ? AND id = ?", session_id, attachment_id)
