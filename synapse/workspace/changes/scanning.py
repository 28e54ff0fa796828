"""Finding what changed in a workspace since it was last seen, and whose doing that was. It blocks.

A run watches from the scan before its first command to the scan at its end, and notes when each command ran.
A change belongs to the run in one of whose windows the file's inode last changed.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio

from synapse.workspace.changes.filetimes import existed_before
from synapse.workspace.changes.snapshots import ABSENT, MAX_KEPT_BYTES, Author, Ledger, Snapshots, stamp_of
from synapse.workspace.paths import PathBoundary

BATCH = 500  # files in one transaction, so that other sessions' edits never wait long
MAX_SCAN_BYTES = 2 * 1024**3  # of content that one scan keeps
# A file this fresh could change again without its stamp changing. Some file systems keep only whole seconds, or two.
SETTLE_NS, COARSE_SETTLE_NS = 10**8, 2 * 10**9
ABANDONED_NS = 7 * 24 * 3600 * 10**9

_UNSETTLED = "?"


@dataclass
class _Watcher:
    record_id: str
    since_ns: int
    windows: list[tuple[int, int]]


class ChangeObserver:
    """Brings files up to date in the ledger, and tells the runs that are watching."""

    def __init__(self, ledger: Ledger, root: Path) -> None:
        self._ledger, self._root = ledger, root
        sql = "SELECT id, watching_since_ns FROM records WHERE root = ? AND watching_since_ns IS NOT NULL"
        windows = "SELECT start_ns, end_ns FROM windows WHERE record_id = ?"
        self._watchers = [
            _Watcher(record_id, since, ledger.db.execute(windows, (record_id,)).fetchall())
            for record_id, since in ledger.db.execute(sql, (bytes(root),)).fetchall()
        ]

    def observe(self, real: Path) -> tuple[str, bool]:
        """Outside a scan: the file's state, and whether a command made it, unless it turns out to be ignored."""
        self._notice_deletions(real.parent)
        old, (state, status) = self._ledger.last_seen(real), self._ledger.capture(real)
        if old is not None:
            self.attribute(real, old, state, status)
        self._ledger.see(real, state)
        return state, old is None and status is not None and bool(self._authors([status.st_ctime_ns]))

    def _notice_deletions(self, folder: Path) -> None:
        """A folder's time is all that tells who deleted from it, and a write there is about to replace that."""
        with suppress(OSError):
            if self.is_recent(status := folder.lstat()) and not self._authors([status.st_ctime_ns]):
                prefix = os.path.join(bytes(folder), b"")
                sql = "SELECT path, state FROM seen WHERE path > ? AND path < ? AND NOT instr(substr(path, ?), x'2f')"
                for name, state in self._ledger.db.execute(sql, (prefix, prefix + b"\xff", len(prefix) + 1)).fetchall():
                    if not os.path.lexists(name):
                        self.attribute(Path(os.fsdecode(name)), state, ABSENT, None)
                        self._ledger.db.execute("UPDATE seen SET state = ? WHERE path = ?", (ABSENT, name))

    def predates(self, real: Path) -> bool:
        return any(existed_before(real, each.since_ns) for each in self._watchers)

    def is_recent(self, status: os.stat_result | None) -> bool:
        return status is not None and any(status.st_ctime_ns >= each.since_ns for each in self._watchers)

    def attribute(self, real: Path, old: str, new: str, status: os.stat_result | None, *, unsure: bool = False) -> None:
        if old == new or not self._watchers:
            return
        moments = [status.st_ctime_ns] if status else []
        if not self.is_recent(status):  # it went, or came, with a change to a folder above it
            for folder in real.parents[: len(real.parts) - len(self._root.parts)]:
                with suppress(OSError):
                    moments.append(folder.lstat().st_ctime_ns)
                    if status is None:
                        break
        authors = self._authors(moments)
        for watcher in self._watchers:
            author: Author = "own" if authors == [watcher] and not unsure else "mixed"
            if watcher not in authors and (status or authors):  # a later change to its folder may hide a deletion
                author = "other"
            self._ledger.add_change(watcher.record_id, real, old, new, author)

    def _authors(self, moments: list[int]) -> list[_Watcher]:
        return [
            watcher
            for watcher in self._watchers
            if any(start <= moment <= end for start, end in watcher.windows for moment in moments)
        ]


def scan(snapshots: Snapshots, workspace: PathBoundary, files: Collection[str]) -> None:
    prefix = os.path.join(bytes(workspace.root), b"")
    hidden = [str(path) for path in workspace.hidden if workspace.root in path.parents]
    inside_hidden = tuple(os.path.join(path, "") for path in hidden)
    listed = {os.fsencode(name) for name in files if name not in hidden and not name.startswith(inside_hidden)}
    with snapshots.transaction() as ledger:
        sql = "SELECT path, stamp FROM seen WHERE path > ? AND path < ?"
        stamps: dict[bytes, str] = dict(ledger.db.execute(sql, (prefix, prefix + b"\xff\xff")))
    suspects = [name for name in listed if name not in stamps or _stamp(name) != stamps[name]]
    suspects += stamps.keys() - listed
    suspects.sort(key=lambda name: (not name.endswith(b".gitignore"), name))  # in order, few pages are rewritten
    newcomers, room = _Newcomers(stamps), MAX_SCAN_BYTES
    for start in range(0, len(suspects), BATCH):
        trio.from_thread.check_cancelled()
        with snapshots.transaction() as ledger:
            observer, began_ns = ChangeObserver(ledger, workspace.root), time.time_ns()
            for name in suspects[start : start + BATCH]:
                real = os.fsdecode(name)
                old, (state, status) = ledger.last_seen(real), ledger.capture(real, room)
                room -= status.st_size if status and status.st_size <= min(room, MAX_KEPT_BYTES) else 0
                if old and old != state and os.path.basename(real) == ".gitignore":
                    newcomers.were_ignored_by(Path(real), ledger.content(old) or b"")
                if old is not None or (status and newcomers.is_new(real, status, observer)):
                    # An ignored file that was renamed looks new, and this is its only copy.
                    unsure = old is None and observer.predates(Path(real)) and not newcomers.was_seen(status)
                    observer.attribute(Path(real), old or ABSENT, state, status, unsure=unsure)
                if status and name in listed:
                    stamp = stamp_of(status)
                    if _is_fresh(status, began_ns):
                        stamp += _UNSETTLED
                    ledger.see(real, state, stamp)
                else:
                    ledger.db.execute("DELETE FROM seen WHERE path = ?", (name,))
    with snapshots.transaction() as ledger:
        sql = "SELECT rowid, path FROM changes WHERE maybe_new AND path > ? AND path < ?"
        for row, name in ledger.db.execute(sql, (prefix, prefix + b"\xff\xff")).fetchall():
            is_new = name in listed and not newcomers.was_ignored(Path(os.fsdecode(name)))
            ledger.db.execute(
                "UPDATE changes SET maybe_new = 0, before = IIF(?, '', before) WHERE rowid = ?", (is_new, row)
            )
        ledger.db.execute(  # the two halves of a rename have one author
            """UPDATE changes SET author = 'own' WHERE author = 'mixed' AND after = '' AND (record_id, before) IN
            (SELECT record_id, after FROM changes WHERE author = 'own' AND before = '' AND record_id IN
            (SELECT id FROM records WHERE watching_since_ns IS NOT NULL))"""
        )
        abandoned = time.time_ns() - ABANDONED_NS
        ledger.db.execute("UPDATE records SET watching_since_ns = NULL WHERE watching_since_ns < ?", (abandoned,))


class _Newcomers:
    """Tells a new file from one that was only ignored until now, which an undo must never delete."""

    def __init__(self, stamps: dict[bytes, str]) -> None:
        self._stamps = stamps
        self._known: set[str] | None = None
        self._old_rules: list[tuple[Path, Any]] = []

    def were_ignored_by(self, file: Path, rules: bytes) -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and rarely needed

        for line in os.fsdecode(rules).splitlines():  # one at a time: git skips a bad line, and pathspec raises
            with suppress(ValueError):
                self._old_rules.append((file.parent, GitIgnoreSpec.from_lines([line])))

    def was_ignored(self, real: Path) -> bool:
        return any(
            folder in real.parents and rules.match_file(real.relative_to(folder)) for folder, rules in self._old_rules
        )

    def is_new(self, real: str, status: os.stat_result, observer: ChangeObserver) -> bool:
        if observer.is_recent(status):
            return not self.was_ignored(Path(real))
        return self.was_seen(status)  # its folder was renamed

    def was_seen(self, status: os.stat_result | None) -> bool:
        if self._known is None:
            self._known = {stamp.partition(" ")[0] for stamp in self._stamps.values()}
        return status is not None and str(status.st_ino) in self._known


def _is_fresh(status: os.stat_result, read_after_ns: int) -> bool:
    return status.st_ctime_ns > read_after_ns - (SETTLE_NS if status.st_ctime_ns % 10**6 else COARSE_SETTLE_NS)


def _stamp(name: bytes) -> str | None:
    try:
        return stamp_of(os.lstat(name))
    except OSError:
        return None
