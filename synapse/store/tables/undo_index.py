"""In a cluster, which node has each undo record. The records themselves lie on that node's disk."""

from collections.abc import Iterable
from typing import NamedTuple

from synapse.contract.workspace_port import FindRecord, ListedRecord
from synapse.store.store import Store

_SESSION_EXISTS = "EXISTS (SELECT 1 FROM sessions AS s WHERE s.project_id = u.project_id AND s.thread_id = u.thread_id)"


class IndexedRecord(NamedTuple):
    """Where an undo record is: in which session, and on which node."""

    thread_id: str
    node: str


class UndoIndex:
    """The index as one node uses it. It changes only that node's entries, and searches those of all."""

    def __init__(self, store: Store, node: str) -> None:
        self._store = store
        self._node = node

    def note(self, project_id: str, thread_id: str, records: Iterable[ListedRecord]) -> None:
        sql = """INSERT INTO undo_records VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET use = excluded.use, changed_us = excluded.changed_us"""
        for each in records:
            self._store.write(sql, each.id, each.root, each.use, each.changed_us, project_id, thread_id, self._node)

    def forget(self, project_id: str, thread_id: str) -> None:
        sql = "DELETE FROM undo_records WHERE project_id = ? AND thread_id = ? AND node = ?"
        self._store.write(sql, project_id, thread_id, self._node)

    async def find(self, wanted: FindRecord) -> IndexedRecord | None:
        """Where the record is that this request would find, if all records lay on one disk."""
        if wanted.id_prefix:
            condition = "id >= ? AND id < ?"
            values = wanted.id_prefix, f"{wanted.id_prefix}g"  # an id is hexadecimal
        else:
            condition = "use = ? AND ? IN ('', root)"
            values = "redo" if wanted.redo else "undo", wanted.root or ""
        sql = f"""SELECT thread_id, node FROM undo_records AS u WHERE project_id = ? AND ? IN ('', thread_id)
            AND {condition} AND {_SESSION_EXISTS} ORDER BY changed_us DESC LIMIT 1"""
        rows = await self._store.select(sql, wanted.project_id, wanted.thread_id or "", *values)
        return IndexedRecord(*rows[0]) if rows else None

    async def of_deleted_sessions(self) -> list[tuple[str, str]]:
        """The project and thread of each deleted session of which this node still has records."""
        sql = f"SELECT DISTINCT project_id, thread_id FROM undo_records AS u WHERE node = ? AND NOT {_SESSION_EXISTS}"
        return await self._store.select(sql, self._node)
