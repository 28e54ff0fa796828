"""The state directory and the small files that only its owner may read: the token, the pepper and a node's name.

Each file is first written under a temporary name, so that neither a reader nor a crash ever meets half of one.
A file or folder that is unfit for use raises `ValueError`, with a text for the user.
"""

import os
import secrets
import socket
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MAX_TOKEN_BYTES = 1024
MIN_PEPPER_BYTES = 32
MAX_PEPPER_FILE_BYTES = 64 * 1024  # room for over a thousand rotations
MAX_NAME_CHARS = 200
FILE_TIME_STEP_S = 2  # the coarsest step in which any file system counts time

# A link is not followed, and opening a named pipe does not wait. Windows has only the third of these flags.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def make_private_folder(path: Path) -> None:
    path.mkdir(0o700, parents=True, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode):
        raise ValueError(f"{path} is a symlink, or not a folder")
    _check_owner_and_mode(path, status, widest_mode=0o700)


def publish(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replace the file in one step. A `durable` file's content is on the disk before it gets its name."""
    temporary = _write_beside(path, content, durable=durable)
    try:
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise


def load_token(path: Path) -> str:
    """Give the daemon's token, and make one first if the file does not exist."""
    _create_secret_if_missing(path)
    content = _read_private_file(path, MAX_TOKEN_BYTES + 1)
    token = content.decode(errors="replace").removesuffix("\n")
    if len(content) > MAX_TOKEN_BYTES or not _fits_a_header(token):
        raise ValueError(
            f"{path} must be one line of UTF-8, of at most {MAX_TOKEN_BYTES} bytes, with no BOM, CR or padding"
        )
    return token


def _fits_a_header(token: str) -> bool:
    if not token or token != token.strip():  # A header loses the spaces at its ends, so this could never match.
        return False
    if any(character < " " for character in token):
        return False
    return "\N{REPLACEMENT CHARACTER}" not in token and "\N{BYTE ORDER MARK}" not in token


class PepperFile:
    """The secrets that key the digests of credentials: one on each line, oldest first. The first start makes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._peppers: list[bytes] = []
        self._stamp: tuple[int, ...] | None = None  # of the file that `_peppers` came from
        _create_secret_if_missing(path)
        self.read()  # An unfit file fails the start.

    def read(self) -> list[bytes]:
        """Give the peppers as the file has them now.

        Each request of a credential calls this twice, so a file that has not changed is not read again. Any change to
        its content, mode or owner moves its change time, unless that falls in the same step of time as the one before.
        """
        status = os.lstat(self.path)
        stamp = status.st_ino, status.st_ctime_ns, status.st_mtime_ns  # On Windows, only the third tells of a write.
        if stamp != self._stamp:
            is_settled = time.time() - max(status.st_ctime, status.st_mtime) > FILE_TIME_STEP_S
            self._peppers = self._read_file()
            self._stamp = stamp if is_settled else None
        return self._peppers

    def _read_file(self) -> list[bytes]:
        content = _read_private_file(self.path, MAX_PEPPER_FILE_BYTES + 1)
        if len(content) > MAX_PEPPER_FILE_BYTES:
            raise ValueError(f"{self.path} is larger than {MAX_PEPPER_FILE_BYTES} bytes")
        peppers = content.split()
        if not peppers or any(len(pepper) < MIN_PEPPER_BYTES for pepper in peppers):
            raise ValueError(f"each line of {self.path} must have at least {MIN_PEPPER_BYTES} characters")
        return peppers

    def add(self) -> None:
        """Append a new pepper. It is on the disk when this returns, as the digests that use it are useless without."""
        old_lines = b"".join(pepper + b"\n" for pepper in self.read())
        publish(self.path, old_lines + _new_secret_line(), durable=True)
        _sync_folder(self.path.parent)


def load_node_name(path: Path) -> str:
    """Give this daemon's name in a cluster, and make one first if it has none.

    The name has a random part, because machines and containers can share a host name.
    """
    if not path.exists():
        publish(path, f"{socket.gethostname()}-{secrets.token_hex(3)}\n".encode(), durable=True)
    name = path.read_text("utf-8-sig").strip()
    if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable():
        raise ValueError(f"{path} must be one line of at most {MAX_NAME_CHARS} characters")
    return name


def _new_secret_line() -> bytes:
    return f"{secrets.token_urlsafe(32)}\n".encode()


def _create_secret_if_missing(path: Path) -> None:
    """Create the file with a random secret, but never overwrite one that another process has made meanwhile.

    Linking it into place is as exclusive as O_EXCL, and a crash cannot leave an empty file behind.
    """
    if os.path.lexists(path):
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    temporary = _write_beside(path, _new_secret_line(), durable=True)
    try:
        with suppress(FileExistsError):
            os.link(temporary, path)
    finally:
        os.unlink(temporary)


def _read_private_file(path: Path, max_bytes: int) -> bytes:
    """Read a regular file of our own that nobody else may read or write.

    The checks look at the opened file, so swapping it meanwhile gains nothing. That is why its folder may be any.
    """
    if os.path.islink(path):
        raise ValueError(f"{path} is a symlink")
    descriptor = os.open(path, _READ_FLAGS)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a regular file")
        _check_owner_and_mode(path, status, widest_mode=0o600)
        return os.read(descriptor, max_bytes)
    finally:
        os.close(descriptor)


def _check_owner_and_mode(path: Path, status: os.stat_result, widest_mode: int) -> None:
    if sys.platform != "win32":  # There, the access list of the user's profile folder protects it.
        if status.st_uid != os.geteuid():
            raise ValueError(f"{path} belongs to another user")
        if status.st_mode & 0o077:
            raise ValueError(f"{path} is open to other users; run: chmod go= {path}")
        if status.st_mode & 0o777 & ~widest_mode:
            raise ValueError(f"{path} has a mode wider than {widest_mode:04o}; run: chmod {widest_mode:o} {path}")


def _write_beside(path: Path, content: bytes, *, durable: bool) -> str:
    """Write a temporary file with mode 0600 in the same folder, and give its path."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
    with open(descriptor, "wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(descriptor)
    return temporary


def _sync_folder(path: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
