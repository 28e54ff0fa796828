"""Writing a file so that a crash leaves its old content or its new, and all else about it stays. It blocks."""

import errno
import logging
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from synapse.contract.errors import ToolError
from synapse.contract.values import common_length, new_id
from synapse.workspace.files.reading import carefully, read_whole
from synapse.workspace.paths import pinned

log = logging.getLogger(__name__)

_DRAFT = ".synapse-"
# The folder is read-only, the owner or an attribute cannot be copied, or the file is a mount.
_CANNOT_REPLACE = errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EBUSY


class _Note(msgspec.Struct):
    """What the next daemon needs to clean up after a write that this one did not finish."""

    path: bytes
    old: bytes | None = None  # None: `path` is a draft, to be removed
    new: bytes = b""


class FileWriter:
    def __init__(self, notes: Path) -> None:
        notes.mkdir(0o700, exist_ok=True)
        self._notes = notes
        self.lock = threading.Lock()  # held from reading a file to writing it, so that concurrent edits all land

    def write(self, real: Path, old: bytes | None, new: bytes, mode: int | None = None) -> None:
        """`old` is what the caller read, and None for no file. Raises if that is no longer so."""
        with pinned(real, make_folders=True) as path:
            if old is not None and mode is None and not (os.access(path, os.W_OK) and path.lstat().st_mode & 0o222):
                raise PermissionError(errno.EACCES, "the file is read-only")
            try:
                if old is None or path.lstat().st_nlink == 1:
                    self._write_beside(real, path, old, new, mode)
                    return
            except OSError as error:
                if old is None or error.errno not in _CANNOT_REPLACE:
                    raise
            with self._noted(_Note(os.fsencode(real), old, new)):
                _expect(real, old)
                try:
                    _overwrite(path, new, mode)
                except OSError:
                    _overwrite(path, old, None)
                    raise

    def recover(self) -> None:
        for file in self._notes.iterdir():
            try:
                note = msgspec.msgpack.decode(file.read_bytes(), type=_Note)
                real = Path(os.fsdecode(note.path))
                with pinned(real) as path:
                    if note.old is None:
                        path.unlink()
                    elif _is_torn(read_whole(real, real.name) or b"", note.old, note.new):
                        _overwrite(path, note.old, None)
            except (FileNotFoundError, msgspec.DecodeError):
                pass  # the write had not begun
            except (OSError, ToolError) as error:
                log.error("an unfinished write could not be taken back; its content is in %s: %s", file, error)
                continue
            file.unlink()

    def _write_beside(self, real: Path, path: Path, old: bytes | None, new: bytes, mode: int | None) -> None:
        draft = path.with_name(_DRAFT + new_id())
        with self._noted(_Note(os.fsencode(real.with_name(draft.name)))):
            try:
                first_mode = 0o666 if old is None and mode is None else 0o600
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
                    file.write(new)
                    file.flush()
                    _dress(file.fileno(), None if old is None else path, mode)
                    os.fsync(file.fileno())
                _expect(real, old)
                os.replace(draft, path)
            finally:
                with suppress(FileNotFoundError):
                    draft.unlink()

    @contextmanager
    def _noted(self, note: _Note) -> Iterator[None]:
        path = self._notes / new_id()
        with path.open("xb") as file:
            file.write(msgspec.msgpack.encode(note))
            if note.old is not None:
                file.flush()
                os.fsync(file.fileno())
        try:
            yield
        finally:
            path.unlink()


def _expect(real: Path, content: bytes | None) -> None:
    """An editor takes no lock of ours, so this is checked at the last moment."""
    if read_whole(real, real.name) != content:
        raise ToolError(f"{real.name} was changed by someone else just now. Read it again.")


def _dress(descriptor: int, like: Path | None, mode: int | None) -> None:
    """Give a new file the owner, attributes and mode of the one that it replaces."""
    if sys.platform == "win32":
        return
    if like:
        status = like.lstat()
        mode = status.st_mode if mode is None else mode
        os.fchown(descriptor, status.st_uid, status.st_gid)
        if sys.platform == "linux":
            for name in set(os.listxattr(descriptor)) - set(names := os.listxattr(like, follow_symlinks=False)):
                os.removexattr(descriptor, name)
            for name in names:
                os.setxattr(descriptor, name, os.getxattr(like, name, follow_symlinks=False))
    if mode is not None:
        os.fchmod(descriptor, stat.S_IMODE(mode))


def _overwrite(path: Path, content: bytes, mode: int | None) -> None:
    with open(path, "r+b", opener=carefully) as file:
        file.write(content)
        file.truncate()
        if mode not in (None, os.fstat(file.fileno()).st_mode):
            _dress(file.fileno(), None, mode)
        os.fsync(file.fileno())


def _is_torn(found: bytes, old: bytes, new: bytes) -> bool:
    """Whether it is the start of the new content followed by the rest of the old."""
    written = common_length(found, new)
    return found not in (old, new) and found[written:] == old[written:]
