"""In a cluster: which node has each undo record. The records themselves lie on that node's disk."""

from collections.abc import Iterable
from typing import Literal

from synapse.store.store import Store

Use = Literal["undo", "redo", "none"]  # what takes it, when no id is given

_OF_A_SESSION = "EXISTS (SELECT 1 FROM sessions AS s WHERE s.project_id = u.project_id AND s.thread_id = u.thread_id)"


class UndoIndex:
    def __init__(self, store: Store, node: str) -> None:
        self._store, self._node = store, node

    def note(self, project_id: str, thread_id: str, records: Iterable[tuple[str, str, Use, int]]) -> None:
        """Each with its id, folder, use and time."""
        sql = """INSERT INTO undo_records VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET use = excluded.use, changed_us = excluded.changed_us"""
        for record in records:
            self._store.write(sql, *record, project_id, thread_id, self._node)

    def forget(self, project_id: str, thread_id: str) -> None:
        sql = "DELETE FROM undo_records WHERE project_id = ? AND thread_id = ? AND node = ?"
        self._store.write(sql, project_id, thread_id, self._node)

    async def find(
        self, project_id: str, thread_id: str, root: str, id_prefix: str, use: Use
    ) -> tuple[str, str] | None:
        """The session and node of the record with that id or, with none, of the latest for that use."""
        wanted = "id >= ? AND id < ?" if id_prefix else "use = ? AND ? IN ('', root)"
        given = (id_prefix, f"{id_prefix}g") if id_prefix else (use, "" if thread_id else root)
        sql = f"""SELECT thread_id, node FROM undo_records AS u WHERE project_id = ? AND ? IN ('', thread_id)
            AND {wanted} AND {_OF_A_SESSION} ORDER BY changed_us DESC LIMIT 1"""
        return next(iter(await self._store.select(sql, project_id, thread_id, *given)), None)

    async def of_deleted_sessions(self) -> list[tuple[str, str]]:
        sql = f"SELECT DISTINCT project_id, thread_id FROM undo_records AS u WHERE node = ? AND NOT {_OF_A_SESSION}"
        return await self._store.select(sql, self._node)
