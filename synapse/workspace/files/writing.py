"""Writing a file so that a crash leaves its old content or its new, and all else about the file stays.

The usual way is to write a draft beside the file and rename it into place. Where that would change what the file is,
as with a hard link or an owner that cannot be copied, the file is overwritten instead, with its old content kept in
a note until the write is done. The next daemon removes stray drafts, and mends torn files from their notes.

All of this blocks, so it runs in a thread.
"""

import errno
import logging
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from synapse.contract.errors import ToolError
from synapse.contract.values import common_length, new_id
from synapse.workspace.files.reading import read_whole, safe_opener
from synapse.workspace.paths import pinned

log = logging.getLogger(__name__)

_DRAFT_PREFIX = ".synapse-"
# The folder is read-only, the owner or an attribute cannot be copied, or the file is a mount.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EBUSY)


class _WriteNote(msgspec.Struct):
    """What the next daemon needs to clean up after a write that this one did not finish."""

    path: bytes
    old: bytes | None = None  # None if `path` is a draft, which is only to be removed
    new: bytes = b""


class FileWriter:
    """Makes every write of the daemon to a project's files."""

    def __init__(self, notes: Path) -> None:
        notes.mkdir(0o700, exist_ok=True)
        self._notes = notes
        self._locks: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
        self._finding_lock = threading.Lock()

    def lock_for(self, real: Path) -> threading.Lock:
        """Each file has its own, so that a slow write holds up no other. It exists while anyone refers to it."""
        with self._finding_lock:
            return self._locks.setdefault(real, threading.Lock())

    def write(self, real: Path, old: bytes | None, new: bytes, mode: int | None = None) -> None:
        """`old` is what the caller read, and None for no file. Raises ToolError if that is no longer so."""
        with pinned(real, make_folders=True) as path:
            if old is None:
                self._write_beside(real, path, old, new, mode)
                return
            if mode is None and _is_read_only(path):
                raise PermissionError(errno.EACCES, "the file is read-only")
            try:
                if path.lstat().st_nlink == 1:
                    self._write_beside(real, path, old, new, mode)
                    return
            except OSError as error:
                if error.errno not in _CANNOT_REPLACE:
                    raise
            self._write_in_place(real, path, old, new, mode)

    def recover(self) -> None:
        """Take back each write that an earlier daemon left a note of."""
        for file in self._notes.iterdir():
            try:
                _take_back(msgspec.msgpack.decode(file.read_bytes(), type=_WriteNote))
            except (FileNotFoundError, msgspec.DecodeError):
                pass  # the write had not begun
            except (OSError, ToolError) as error:
                log.error("an unfinished write could not be taken back; its content is in %s: %s", file, error)
                continue
            file.unlink()

    def _write_beside(self, real: Path, path: Path, old: bytes | None, new: bytes, mode: int | None) -> None:
        draft = path.with_name(_DRAFT_PREFIX + new_id())
        # A new file takes its mode from the umask. Any other draft is private until it has been given its mode.
        first_mode = 0o666 if old is None and mode is None else 0o600
        with self._noted(_WriteNote(os.fsencode(real.with_name(draft.name)))):
            try:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
                    file.write(new)
                    file.flush()
                    if old is not None:
                        _copy_metadata(path, file.fileno())
                    _set_mode(file.fileno(), mode)
                    os.fsync(file.fileno())
                _expect(real, old)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)

    def _write_in_place(self, real: Path, path: Path, old: bytes, new: bytes, mode: int | None) -> None:
        with self._noted(_WriteNote(os.fsencode(real), old, new)):
            _expect(real, old)
            try:
                _overwrite(path, new, mode)
            except OSError:
                _overwrite(path, old, None)
                raise

    @contextmanager
    def _noted(self, note: _WriteNote) -> Iterator[None]:
        path = self._notes / new_id()
        with path.open("xb") as file:
            file.write(msgspec.msgpack.encode(note))
            if note.old is not None:  # it is about to be the only copy
                file.flush()
                os.fsync(file.fileno())
        try:
            yield
        finally:
            path.unlink()


def _is_read_only(path: Path) -> bool:
    """The mode is checked too, since root has access to any file."""
    return not os.access(path, os.W_OK) or not path.lstat().st_mode & 0o222


def _expect(real: Path, content: bytes | None) -> None:
    """Raise unless the file still has this content. An editor takes no lock of ours, so this is checked last."""
    if read_whole(real, real.name) != content:
        raise ToolError(f"{real.name} was changed by someone else just now. Read it again.")


def _copy_metadata(original: Path, descriptor: int) -> None:
    """Give a draft the owner, attributes and mode of the file that it replaces."""
    if sys.platform == "win32":
        return
    status = original.lstat()
    os.fchown(descriptor, status.st_uid, status.st_gid)
    if sys.platform == "linux":
        names = os.listxattr(original, follow_symlinks=False)
        for inherited in set(os.listxattr(descriptor)) - set(names):
            os.removexattr(descriptor, inherited)
        for name in names:
            os.setxattr(descriptor, name, os.getxattr(original, name, follow_symlinks=False))
    _set_mode(descriptor, status.st_mode)


def _set_mode(descriptor: int, mode: int | None) -> None:
    if sys.platform != "win32" and mode is not None:
        os.fchmod(descriptor, stat.S_IMODE(mode))


def _overwrite(path: Path, content: bytes, mode: int | None) -> None:
    with open(path, "r+b", opener=safe_opener) as file:
        file.write(content)
        file.truncate()
        if mode != os.fstat(file.fileno()).st_mode:  # only its owner may set a mode, even the same one
            _set_mode(file.fileno(), mode)
        os.fsync(file.fileno())


def _take_back(note: _WriteNote) -> None:
    real = Path(os.fsdecode(note.path))
    with pinned(real) as path:
        if note.old is None:
            path.unlink()
        elif _is_torn(read_whole(real, real.name) or b"", note.old, note.new):
            _overwrite(path, note.old, None)


def _is_torn(found: bytes, old: bytes, new: bytes) -> bool:
    """Whether it is the start of the new content, followed by the rest of the old."""
    written = common_length(found, new)
    return found not in (old, new) and found[written:] == old[written:]
