"""A session's pictures. They lie in the database, so that they are backed up, shared and erased with it."""

import hashlib

from msgspec import Struct
from msgspec.structs import astuple

from synapse.contract.errors import ServiceError
from synapse.contract.events import Image
from synapse.contract.values import new_id, now_us
from synapse.store.store import Store
from synapse.store.tables.rows import SessionRow

MAX_PROJECT_BYTES = 512_000_000
KEEP_UNFINISHED_US = 3600 * 10**6

_ONE = "WHERE session_id = ? AND id = ?"


class AttachmentRow(Struct):
    session_id: int
    id: str
    project_id: str
    name: str
    mime: str
    size: int
    created_us: int
    revision: str | None = None  # once it is finished

    @property
    def image(self) -> Image:
        return Image(self.id, self.name or "image", self.mime, self.size)


class Attachments:
    def __init__(self, store: Store, session: SessionRow) -> None:
        self._store, self._session = store, session

    async def begin(self, name: str, mime: str, size: int) -> AttachmentRow:
        project_id = self._session.project_id
        [(used,)] = await self._store.select("SELECT SUM(size) FROM attachments WHERE project_id = ?", project_id)
        if (used or 0) + size > MAX_PROJECT_BYTES:
            raise ServiceError("attachment_quota", "the project's images fill their 512 MB; delete a session")
        row = AttachmentRow(self._session.id, new_id(), project_id, name, mime, size, now_us())
        self._store.write("INSERT INTO attachments VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *astuple(row))
        return row

    def append(self, row: AttachmentRow, start: int, data: bytes) -> None:
        sql = "INSERT INTO attachment_parts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._store.write(sql, row.session_id, row.id, start, now_us(), data)

    def finish(self, row: AttachmentRow, content: bytes) -> str:
        revision = hashlib.sha256(content).hexdigest()
        self._store.write(f"UPDATE attachments SET revision = ? {_ONE}", revision, row.session_id, row.id)
        return revision

    async def add(self, name: str, mime: str, content: bytes) -> Image:
        row = await self.begin(name, mime, len(content))
        self.append(row, 0, content)
        self.finish(row, content)
        return row.image

    async def find(self, attachment_id: str) -> AttachmentRow | None:
        rows = await self._store.select(f"SELECT * FROM attachments {_ONE}", self._session.id, attachment_id)
        return AttachmentRow(*rows[0]) if rows else None

    async def received(self, row: AttachmentRow) -> int:
        sql = f"SELECT SUM(LENGTH(data)) FROM attachment_parts {_ONE}"
        return (await self._store.select(sql, row.session_id, row.id))[0][0] or 0

    async def content(self, attachment_id: str) -> bytes:
        sql = f"SELECT data FROM attachment_parts {_ONE} ORDER BY start"
        return b"".join(data for (data,) in await self._store.select(sql, self._session.id, attachment_id))

    def remove(self, row: AttachmentRow) -> None:
        _remove(self._store, row.session_id, row.id)


async def drop_abandoned_uploads(store: Store, now: int) -> None:
    sql = """SELECT session_id, id FROM attachments AS a WHERE revision IS NULL AND created_us < ? AND NOT EXISTS
        (SELECT 1 FROM attachment_parts WHERE session_id = a.session_id AND id = a.id AND created_us >= ?)"""
    for session_id, attachment_id in await store.select(sql, *[now - KEEP_UNFINISHED_US] * 2):
        _remove(store, session_id, attachment_id)


def _remove(store: Store, session_id: int, attachment_id: str) -> None:
    for table in ("attachment_parts", "attachments"):
        store.write(f"DELETE FROM {table} {_ONE}", session_id, attachment_id)
