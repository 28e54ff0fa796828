"""A project's snapshot database: the content of its files as last seen, and what each record changed.

A record is a run, an undo or an applied worktree. All of this blocks, so it is used from threads.
"""

import os
import sqlite3
import stat
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from synapse.contract.errors import ToolError
from synapse.workspace.changes.filetimes import file_clock_ns
from synapse.workspace.files.reading import MAX_EDIT_BYTES, digest, safe_opener
from synapse.workspace.paths import pinned_name

MAX_KEPT_BYTES = MAX_EDIT_BYTES
KEEP_RECORDS_NS = 30 * 24 * 3600 * 10**9

# A file's state is its mode, in six octal digits, and then its content's digest.
ABSENT = ""
NOT_KEPT = "not kept"

_SCHEMA = """
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA foreign_keys = ON;
    BEGIN;
    CREATE TABLE IF NOT EXISTS blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS seen (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, state TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS records (
        id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, root BLOB NOT NULL, undoes TEXT,
        started_ns INTEGER NOT NULL, changed_ns INTEGER NOT NULL, watching_since_ns INTEGER
    );
    CREATE TABLE IF NOT EXISTS windows (
        record_id TEXT REFERENCES records ON DELETE CASCADE, start_ns INTEGER, end_ns INTEGER NOT NULL,
        PRIMARY KEY (record_id, start_ns)
    );
    CREATE TABLE IF NOT EXISTS changes (
        record_id TEXT REFERENCES records ON DELETE CASCADE, path BLOB, before TEXT NOT NULL, after TEXT NOT NULL,
        author TEXT NOT NULL, maybe_new INTEGER NOT NULL DEFAULT 0, reverted INTEGER NOT NULL DEFAULT 0,
        tried INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (record_id, path)
    );
    COMMIT;
"""

Author = Literal["own", "mixed", "other"]


class Record(NamedTuple):
    id: str
    thread_id: str
    root: Path
    undoes: str | None = None


class FileChange(NamedTuple):
    path: Path
    before: str
    after: str
    author: Author
    reverted: bool

    @property
    def status(self) -> Literal["added", "modified", "deleted"]:
        return "added" if self.before == ABSENT else "deleted" if self.after == ABSENT else "modified"


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def mode_of(state: str) -> int:
    return int(state[:6] or "0", 8)


def is_kept(state: str) -> bool:
    return not state.startswith(NOT_KEPT, 6)


class Ledger:
    """The database, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def keep(self, mode: int, content: bytes) -> str:
        name = digest(content)
        if not self.db.execute("SELECT 1 FROM blobs WHERE digest = ?", (name,)).fetchone():
            self.db.execute("INSERT INTO blobs VALUES (?, ?)", (name, zlib.compress(content, 1)))
        return f"{mode:06o}{name}"

    def content(self, state: str) -> bytes | None:
        row = self.db.execute("SELECT data FROM blobs WHERE digest = ?", (state[6:],)).fetchone()
        return zlib.decompress(row[0]) if row else None

    def capture(self, real: Path | str, room: int = MAX_KEPT_BYTES) -> tuple[str, os.stat_result | None]:
        """A file's state now, with its content kept if that takes no more than `room`."""
        status = None
        try:
            with pinned_name(os.fspath(real)) as path:
                status = os.lstat(path)
                if stat.S_ISLNK(status.st_mode):
                    return self.keep(status.st_mode, os.fsencode(os.readlink(path))), status
                if not stat.S_ISREG(status.st_mode):
                    return ABSENT, None
                if status.st_size <= min(room, MAX_KEPT_BYTES):
                    with open(path, "rb", opener=safe_opener) as file:
                        return self.keep(status.st_mode, file.read(status.st_size)), status
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT, None
        except OSError:
            pass
        return f"{status.st_mode if status else 0:06o}{NOT_KEPT} {stamp_of(status) if status else ''}", status

    def last_seen(self, real: Path | str) -> str | None:
        row = self.db.execute("SELECT state FROM seen WHERE path = ?", (os.fsencode(real),)).fetchone()
        return row[0] if row else None

    def see(self, real: Path | str, state: str, stamp: str = "") -> None:
        self.db.execute("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", (os.fsencode(real), stamp, state))

    def add_record(self, record: Record) -> None:
        self.db.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?6, NULL) ON CONFLICT DO UPDATE SET changed_ns = ?6",
            (record.id, record.thread_id, bytes(record.root), record.undoes, file_clock_ns(), time.time_ns()),
        )

    def add_change(self, record_id: str, real: Path, before: str, after: str, author: Author) -> None:
        """A later change extends the earlier one. If they do not meet, someone else came between.

        A file written while a scan lists the folder looks new to the next scan, which reports the same change again.
        """
        self.db.execute(
            """INSERT INTO changes (record_id, path, before, after, author) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET
                before = IIF(author = 'other' AND excluded.author = 'own', excluded.before, before),
                author = CASE
                    WHEN author = 'other' THEN excluded.author
                    WHEN before = excluded.before AND after = excluded.after THEN author
                    WHEN author = excluded.author AND after = excluded.before THEN author
                    ELSE 'mixed' END,
                after = excluded.after""",
            (record_id, bytes(real), before, after, author),
        )

    def changes(self, record_id: str) -> list[FileChange]:
        sql = "SELECT path, before, after, author, reverted FROM changes WHERE record_id = ? AND before <> after"
        rows = self.db.execute(f"{sql} ORDER BY path", (record_id,))
        return [FileChange(Path(os.fsdecode(path)), *rest) for path, *rest in rows]

    def find_record(self, condition: str, *parameters: object) -> Record | None:
        """The latest that meets the condition."""
        sql = f"SELECT id, thread_id, root, undoes FROM records WHERE {condition} ORDER BY changed_ns DESC LIMIT 1"
        row = self.db.execute(sql, parameters).fetchone()
        return row and Record(row[0], row[1], Path(os.fsdecode(row[2])), row[3])

    def forget(self, thread_id: str | None = None, root: Path | None = None) -> None:
        """Drop old records, those of a session or folder, and all content that nothing refers to any more."""
        folder = os.path.join(bytes(root), b"") if root else None
        self.db.execute(
            "DELETE FROM records WHERE changed_ns < ? OR thread_id = ? OR root = ?",
            (time.time_ns() - KEEP_RECORDS_NS, thread_id, root and bytes(root)),
        )
        self.db.execute(
            "DELETE FROM seen WHERE substr(path, 1, length(?1)) = ?1 OR NOT EXISTS (SELECT 1 FROM records)", (folder,)
        )
        self.db.execute(
            """DELETE FROM blobs WHERE digest NOT IN (SELECT substr(state, 7) FROM seen
            UNION SELECT substr(before, 7) FROM changes UNION SELECT substr(after, 7) FROM changes)"""
        )
        self.db.commit()
        self.db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")


class Snapshots:
    """The file is made on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self.deferred: deque[Callable[[Ledger], None]] = deque()  # it is done before anything else is read

    @contextmanager
    def transaction(self) -> Iterator[Ledger]:
        with self._lock:
            try:
                if self._db is None:
                    self._db = sqlite3.connect(self.path, check_same_thread=False)
                    self._db.executescript(_SCHEMA)
                while self.deferred:
                    with self._db:
                        self.deferred.popleft()(Ledger(self._db))
                with self._db:
                    yield Ledger(self._db)
            except sqlite3.Error as error:
                self._close()
                raise ToolError(f"Changes cannot be recorded for undo, in {self.path}: {error}.") from None

    def catch_up(self) -> None:
        if self.deferred:
            with suppress(ToolError), self.transaction():
                pass

    def close(self) -> None:
        self.catch_up()
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
