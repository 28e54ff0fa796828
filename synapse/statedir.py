"""The state directory: where its files are, and how a client finds the daemon that uses it.

A daemon runs exactly while it holds the lock on `daemon.lock`. It writes its instance id into that file, and its
address with the same id into `daemon.json`. A killed daemon leaves both files behind, so a client believes
`daemon.json` only while the lock is held and the two ids agree.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

MAX_DISCOVERY_BYTES = 4096
MAX_INSTANCE_ID_BYTES = 64
DISCOVERY_VERSION = 1
HOST_PREFIX = "host-"  # begins the instance id of a daemon that a command hosts


def config_dir() -> Path:
    return Path(platformdirs.user_config_dir("synapse"))


class Discovery(msgspec.Struct):
    """The content of `daemon.json`."""

    schema_version: int
    pid: int
    host: str
    port: int
    started_at: str
    instance_id: str


@dataclass(frozen=True)
class StateDir:
    """The folder in which one daemon keeps all that it stores."""

    path: Path

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "StateDir":
        """Give the one that was named, else the one in the environment, else the default."""
        chosen = given or os.environ.get("SYNAPSE_STATE_DIR") or config_dir() / "runtime"
        return cls(Path(os.path.expanduser(chosen)).absolute())

    @property
    def token(self) -> Path:
        return self.path / "token"

    @property
    def pepper(self) -> Path:
        return self.path / "pepper"

    @property
    def node_name(self) -> Path:
        """What a cluster knows this daemon by, across restarts."""
        return self.path / "node-name"

    @property
    def lock(self) -> Path:
        return self.path / "daemon.lock"

    @property
    def discovery(self) -> Path:
        return self.path / "daemon.json"

    @property
    def last_url(self) -> Path:
        """Where the latest daemon listened. It outlives `daemon.json`, and tells whether that was TLS."""
        return self.path / "last-url"

    @property
    def certificate(self) -> Path:
        """A copy of the certificate that a daemon with TLS presents, for local clients to trust."""
        return self.path / "daemon.pem"

    @property
    def log(self) -> Path:
        return self.path / "daemon.log"

    def read_discovery(self) -> Discovery | None:
        try:
            with self.discovery.open("rb") as file:
                return msgspec.json.decode(file.read(MAX_DISCOVERY_BYTES), type=Discovery)
        except (OSError, msgspec.DecodeError):
            return None

    def lease_holder(self) -> str | None:
        """Give the instance id of the running daemon, or None if none runs. It is empty for a moment as one starts."""
        try:
            descriptor = os.open(self.lock, os.O_RDWR)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            if try_lock(descriptor):
                return None
            return read_instance_id(descriptor)
        finally:
            os.close(descriptor)

    def running_url(self) -> str | None:
        """Give the address of the running daemon, or None if none runs.

        A dead daemon's address is never given: its port may be anyone's by now, and must not be sent the token.
        """
        discovery = self.read_discovery()
        if discovery is None or discovery.instance_id != self.lease_holder():
            return None
        return self.last_url.read_text()


def resolved_catalog_path(state_dir: StateDir) -> Path:
    return state_dir.path / "catalog.sqlite"


def write_instance_id(descriptor: int, instance_id: str) -> None:
    """Write it into the held lock file, after a filler byte, because on Windows nobody can read the locked byte."""
    os.ftruncate(descriptor, 1)
    os.write(descriptor, f"#{instance_id}".encode())


def read_instance_id(descriptor: int) -> str:
    os.lseek(descriptor, 1, os.SEEK_SET)
    return os.read(descriptor, MAX_INSTANCE_ID_BYTES).decode(errors="replace")


def lock_first_byte(descriptor: int, locking: Callable[[int, int, int], None], without_waiting: int) -> bool:
    """Take the lock as Windows does. `msvcrt`'s names are arguments so that every platform can test this."""
    os.lseek(descriptor, 0, os.SEEK_SET)
    try:
        locking(descriptor, without_waiting, 1)
    except PermissionError:
        return False
    return True


def try_lock(descriptor: int) -> bool:
    """Lock the file until the descriptor closes. Give False at once if someone else holds it."""
    if sys.platform == "win32":
        import msvcrt

        return lock_first_byte(descriptor, msvcrt.locking, msvcrt.LK_NBLCK)
    else:  # noqa: RET505 - mypy picks a platform's branch only from if and else
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
