"""Where undo keeps its data: a snapshot database for each project, and the notes of writes in progress."""

from contextlib import suppress
from pathlib import Path

import trio

from synapse.contract.errors import ToolError
from synapse.workspace.changes.listing import Lister
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.changes.snapshots import Record, Snapshots
from synapse.workspace.files.writing import FileWriter
from synapse.workspace.paths import PathBoundary


class UndoStorage:
    """Owns every project's snapshot database, and gives out the recorders that write to them."""

    def __init__(self, nursery: trio.Nursery, state: Path, lister: Lister) -> None:
        self._nursery = nursery
        self._folder = state / "snapshots"
        self._folder.mkdir(exist_ok=True)
        self._lister = lister
        self._writer = FileWriter(state / "recovery")
        self._snapshots: dict[str, Snapshots] = {}  # by project

    def snapshots(self, project_id: str) -> Snapshots:
        if project_id not in self._snapshots:
            self._snapshots[project_id] = Snapshots(self._folder / f"{project_id}.sqlite")
        return self._snapshots[project_id]

    def recorder(self, project_id: str, boundary: PathBoundary, record: Record) -> Recorder:
        return Recorder(self._nursery, self.snapshots(project_id), self._lister, self._writer, boundary, record)

    def recover(self) -> None:
        """Take back the writes that an earlier daemon did not finish."""
        self._writer.recover()

    async def forget(self, project_id: str, *, thread_id: str | None = None, root: Path | None = None) -> None:
        """Erase the records that have expired, and those of a session or a folder."""
        snapshots = self.snapshots(project_id)

        def erase() -> None:
            if snapshots.path.exists():
                with snapshots.transaction() as ledger:
                    ledger.forget(thread_id, root)

        await trio.to_thread.run_sync(erase)

    async def put_away(self, project_id: str) -> None:
        """Tidy and close a project's database. It opens again when it is next used."""
        if project_id in self._snapshots:
            with suppress(ToolError):
                await self.forget(project_id)
            await trio.to_thread.run_sync(self._snapshots[project_id].close)

    def close(self) -> None:
        for snapshots in self._snapshots.values():
            snapshots.close()
