"""Recording what one run changes, so that it can be undone."""

import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from synapse.contract.errors import GitError
from synapse.contract.events import Change, TurnChanges
from synapse.tasks import open_background
from synapse.workspace.changes.filetimes import existed_before, file_clock_ns
from synapse.workspace.changes.listing import Lister, Listing
from synapse.workspace.changes.scanning import ChangeObserver, scan
from synapse.workspace.changes.snapshots import ABSENT, FileChange, Ledger, Record, Snapshots, is_kept, mode_of
from synapse.workspace.files.diffs import count_lines, is_binary
from synapse.workspace.files.writing import FileWriter
from synapse.workspace.paths import PathBoundary, pinned

T = TypeVar("T")

MAX_LISTED_CHANGES = 200
RENEW_S = 1  # a running command's window is stored this far ahead, so a crash leaves it nearly right


@dataclass(frozen=True)
class Recorder:
    """Writes files for one record, and notes in the snapshot database what it and its commands change."""

    nursery: trio.Nursery
    snapshots: Snapshots
    lister: Lister
    writer: FileWriter
    workspace: PathBoundary
    record: Record

    def locked(self, real: Path) -> AbstractContextManager[object]:
        """Hold this from reading a file until it is written, so that concurrent edits all land."""
        return self.writer.lock_for(real)

    def write(self, real: Path, old: bytes | None, new: bytes) -> None:
        """Replace a file's content. It blocks, and the caller has the file `locked`."""
        with self.changing(real, lambda ledger, before: ledger.keep(mode_of(before) or stat.S_IFREG, new)):
            self.writer.write(real, old, new)

    def place(self, real: Path, old: bytes | None, new: bytes | None, mode: int, *, made_since_ns: int = 0) -> None:
        """Make it a file or a link of that mode, or remove it with the folders made since then that it leaves empty."""
        with self.changing(real, lambda ledger, before: ABSENT if new is None else ledger.keep(mode, new)):
            if old is not None and (new is None or stat.S_ISLNK(mode) or real.is_symlink()):
                with pinned(real) as path:
                    path.unlink()
                old = None
            if new is None:
                _remove_empty_folders(real, self.record.root, made_since_ns)
            elif stat.S_ISLNK(mode):
                with pinned(real, make_folders=True) as path:
                    os.symlink(new, path)
            else:
                self.writer.write(real, old, new, mode)

    @contextmanager
    def changing(self, real: Path, expected: Callable[[Ledger, str], str]) -> Iterator[None]:
        """The change is stored before the block makes it, and afterwards corrected to what came of it."""
        start = file_clock_ns()
        with self.snapshots.transaction() as ledger:
            ledger.add_record(self.record)
            before, maybe_new = ChangeObserver(ledger, self.record.root).observe(real)
            ledger.add_change(self.record.id, real, before, planned := expected(ledger, before), "own")
            ledger.see(real, planned)
            if maybe_new:
                sql = "UPDATE changes SET maybe_new = 1 WHERE record_id = ? AND path = ?"
                ledger.db.execute(sql, (self.record.id, bytes(real)))
        try:
            yield
        finally:
            with self.snapshots.transaction() as ledger:
                after, _ = ledger.capture(real)
                if after[6:] in (planned[6:], before[6:]) or planned == before:  # else someone else was quick
                    ledger.add_change(self.record.id, real, planned, after, "own")
                    ledger.see(real, after)
                self._add_window(ledger, start, time.time_ns())  # it changed its folder's time too

    async def begin_watching(self) -> Listing | None:
        """Before a run's first command. None if the workspace cannot be scanned."""
        if (listing := await self.list_files()) and not await self._ask(self._is_watching):
            await trio.to_thread.run_sync(scan, self.snapshots, self.workspace, listing.files)
            await self._ask(lambda ledger: self._set_watching(ledger, file_clock_ns()))
        return listing

    @asynccontextmanager
    async def window(self) -> AsyncIterator[None]:
        """What changes during this block is the run's doing."""

        async def extend() -> None:
            await self._ask(lambda ledger: self._add_window(ledger, start, time.time_ns() + RENEW_S * 10**9))

        async def renew() -> None:
            while True:
                await trio.sleep(RENEW_S / 2)
                await extend()

        start = file_clock_ns()
        await extend()
        try:
            async with open_background() as nursery:
                nursery.start_soon(renew)
                yield
        finally:
            self.snapshots.deferred.append(partial(self._add_window, start_ns=start, end_ns=time.time_ns()))
            self.nursery.start_soon(trio.to_thread.run_sync, self.snapshots.catch_up)  # while the model thinks

    async def end_watching(self) -> Listing | None:
        listing = await self.list_files() if await self._ask(self._is_watching) else None
        if listing:
            await trio.to_thread.run_sync(scan, self.snapshots, self.workspace, listing.files)
            await self._ask(lambda ledger: self._set_watching(ledger, None))
        return listing

    async def changes(self) -> list[FileChange]:
        found = await self._ask(lambda ledger: ledger.changes(self.record.id))
        return [change for change in found if change.author != "other"]

    async def summary(self, changes: Sequence[FileChange]) -> TurnChanges:
        def describe(change: FileChange) -> Change:
            trio.from_thread.check_cancelled()
            with self.snapshots.transaction() as ledger:
                old, new = ledger.content(change.before), ledger.content(change.after)
            binary = is_binary(old) or is_binary(new) or not (is_kept(change.before) and is_kept(change.after))
            insertions, deletions = (0, 0) if binary else count_lines(old, new)
            return Change(self.workspace.name(change.path), change.status, insertions, deletions, binary)

        listed = await trio.to_thread.run_sync(lambda: list(map(describe, changes[:MAX_LISTED_CHANGES])))
        return TurnChanges(listed, len(changes))

    async def list_files(self) -> Listing | None:
        try:
            return await self.lister.list_files(self.record.root)
        except GitError:
            return None

    async def _ask(self, work: Callable[[Ledger], T]) -> T:
        def transact() -> T:
            with self.snapshots.transaction() as ledger:
                return work(ledger)

        return await trio.to_thread.run_sync(transact)

    def _is_watching(self, ledger: Ledger) -> bool:
        return ledger.find_record("id = ? AND watching_since_ns IS NOT NULL", self.record.id) is not None

    def _set_watching(self, ledger: Ledger, since_ns: int | None) -> None:
        if since_ns:
            ledger.add_record(self.record)
        ledger.db.execute("UPDATE records SET watching_since_ns = ? WHERE id = ?", (since_ns, self.record.id))
        ledger.db.execute("DELETE FROM windows WHERE record_id = ?", (self.record.id,))

    def _add_window(self, ledger: Ledger, start_ns: int, end_ns: int) -> None:
        ledger.add_record(self.record)
        ledger.db.execute("INSERT OR REPLACE INTO windows VALUES (?, ?, ?)", (self.record.id, start_ns, end_ns))


def _remove_empty_folders(real: Path, root: Path, made_since_ns: int) -> None:
    with suppress(OSError):
        for folder in real.parents:
            if root not in folder.parents or existed_before(folder, made_since_ns):
                return
            with pinned(folder) as path:
                path.rmdir()
