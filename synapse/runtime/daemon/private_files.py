"""Files that only their owner may read: the state directory, the token and the discovery file."""

import os
import secrets
import socket
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_TOKEN_BYTES = 1024
MIN_PEPPER_BYTES = 32
MAX_NAME_CHARS = 200


def check_private(path: Path, kind: int) -> None:
    status = path.lstat()
    if stat.S_IFMT(status.st_mode) != kind:
        raise ValueError(f"{path} is a symlink, or not a {'folder' if kind == stat.S_IFDIR else 'regular file'}")
    if sys.platform != "win32":  # there, the profile folder's access list protects it
        if status.st_uid != os.geteuid():
            raise ValueError(f"{path} belongs to another user")
        if status.st_mode & 0o077:
            raise ValueError(f"{path} is open to other users; run: chmod go= {path}")


def make_private_folder(path: Path) -> None:
    path.mkdir(0o700, parents=True, exist_ok=True)
    check_private(path, stat.S_IFDIR)


def load_token(path: Path) -> str:
    make_private_folder(path.parent)
    if not os.path.lexists(path):
        # Linked into place: exclusive like O_EXCL, but a crash cannot leave an empty token behind.
        temporary = _write_beside(path, f"{secrets.token_urlsafe(32)}\n".encode(), durable=True)
        try:
            with suppress(FileExistsError):
                os.link(temporary, path)
        finally:
            os.unlink(temporary)
    return read_token(path)


def read_token(path: Path) -> str:
    check_private(path, stat.S_IFREG)
    with path.open("rb") as file:
        content = file.read(MAX_TOKEN_BYTES + 1)
    token = content.decode(errors="replace").removesuffix("\n")
    # A header loses the spaces at its ends, so a token that has them could never match.
    malformed = not token or min(token) < " " or token != token.strip() or {"\ufffd", "\ufeff"} & set(token)
    if malformed or len(content) > MAX_TOKEN_BYTES:
        raise ValueError(
            f"{path} must be one line of UTF-8, of at most {MAX_TOKEN_BYTES} bytes, with no BOM, CR or padding"
        )
    return token


def publish(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    temporary = _write_beside(path, content, durable=False)
    try:
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise


def _write_beside(path: Path, content: bytes, *, durable: bool) -> str:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
    with open(descriptor, "wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(descriptor)
    return name


class PepperFile:
    """One secret a line, oldest first. It is made at the first start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not os.path.lexists(path):
            load_token(path)
        self.read()

    def read(self) -> list[bytes]:
        check_private(self.path, stat.S_IFREG)
        peppers = self.path.read_bytes().split()
        if not peppers or min(map(len, peppers)) < MIN_PEPPER_BYTES:
            raise ValueError(f"each line of {self.path} must have at least {MIN_PEPPER_BYTES} characters")
        return peppers

    def add(self) -> None:
        lines = [*self.read(), secrets.token_urlsafe(32).encode(), b""]
        os.replace(_write_beside(self.path, b"\n".join(lines), durable=True), self.path)
        if sys.platform != "win32":  # the digests that follow are useless without it
            os.fsync(folder := os.open(self.path.parent, os.O_RDONLY))
            os.close(folder)


def load_node_name(path: Path) -> str:
    """It is made at the first start, as machines and containers can share a host name."""
    if not path.exists():
        os.replace(_write_beside(path, f"{socket.gethostname()}-{secrets.token_hex(3)}\n".encode(), durable=True), path)
    if not 0 < len(name := path.read_text("utf-8-sig").strip()) <= MAX_NAME_CHARS or not name.isprintable():
        raise ValueError(f"{path} must be one line of at most {MAX_NAME_CHARS} characters")
    return name
