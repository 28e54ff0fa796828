"""What a daemon is started with, how it is asked to stop, and why a start can be refused."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from synapse.contract.errors import SynapseError
from synapse.statedir import StateDir


@dataclass(frozen=True)
class Profile:
    """How much a daemon does at once."""

    connections: int
    threads: int  # for file tools; the store has three of its own
    active_runs: int
    requests: int = 32  # of the HTTP API
    streams: int = 1024  # of server-sent events


PROFILES = {
    "edge": Profile(connections=128, threads=8, active_runs=4, requests=4, streams=32),
    "standalone": Profile(connections=4096, threads=32, active_runs=1024),
}


@dataclass(frozen=True)
class Options:
    """What the command line chose.

    A `hosted` daemon runs inside a command such as `synapse chat`. It leaves the signals to that command, and does not
    resume the runs that an earlier daemon left.
    """

    state_dir: StateDir
    host: str = "127.0.0.1"
    port: int | None = None  # None takes the previous port if that is free
    token_file: Path | None = None
    profile: Profile = PROFILES["standalone"]
    hosted: bool = False

    @property
    def token_path(self) -> Path:
        return self.token_file or self.state_dir.token


class StopRequest:
    """The capability to stop the daemon for a signal.

    `by_person` tells whether that was Ctrl-C. Whoever presses it wants the runs to end too, whereas after SIGTERM they
    go on at the next start.
    """

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        self.by_person = False

    def on_signal(self, number: int) -> None:
        if number == signal.SIGINT:
            self.by_person = True
        self._stop()


class Refusal(Enum):
    """Every text that the daemon ever writes to stderr. Each names a cause and the next step.

    They are fixed because stderr may be a shared journal. Paths and the texts of exceptions go to the log.
    """

    USAGE = "the command line is not valid. Run `synapse-runtime --help`."
    STATE_DIR = (
        "the state directory cannot be used. It must be a writable folder of your own with mode 0700, "
        "and no symlink. Run `synapse doctor` for details."
    )
    ALREADY_RUNNING = "another daemon holds this state directory. Stop it, or choose another with --state-dir."
    COMMAND_IS_HOSTING = (
        "a command, such as a chat, is hosting a daemon in this state directory. Run `synapse doctor` to see "
        "which, and end it. Or choose another directory with --state-dir."
    )
    TOKEN = (
        "the token file cannot be used. It must be one line in a regular file of your own with mode 0600. "
        "Delete it to get a new one, or run `synapse doctor` for details."
    )
    PEPPER = "the pepper file cannot be used. It must be a regular file with mode 0600. See daemon.log for details."
    WRONG_PEPPER = (
        "the pepper is not this cluster's. Copy the file `pepper` from another node's state directory, "
        "or name a shared one as pepper_file under [cluster]."
    )
    NODE_NAME = (
        "a running node has this one's name. Delete the file `node-name` in the state directory, which was copied."
    )
    NEEDS_EXTRA = "SYNAPSE_DATABASE_URL needs an extra. Run: pip install 'synapse-runtime[postgres]'"
    POSTGRES = "PostgreSQL cannot be used. Check SYNAPSE_DATABASE_URL, and run `synapse doctor` for the cause."
    SETTINGS = "the settings are not valid. Run `synapse doctor` to see the file and key."
    NEWER_DATABASE = "the database was written by a newer release, and was left untouched. Upgrade Synapse."
    DATABASE = "the database cannot be opened, and was left as it is. See daemon.log in the state directory."
    NEEDS_TLS = (
        "listening beyond loopback needs TLS. Under [server] in the settings, give tls_certificate and "
        "tls_key, or set behind_tls_proxy = true."
    )
    TLS = "the TLS certificate or key cannot be loaded. Check tls_certificate and tls_key under [server]."
    BIND = "that address cannot be listened on. Choose another with --host or --port."
    ANNOUNCE = "the ready line could not be written. Leave standard output open."
    START = "the start failed. See daemon.log in the state directory."
    STOP = "something failed while running or stopping. See daemon.log in the state directory."


class StartRefused(SynapseError):
    """A start failed for a known cause. `refusal` is for stderr, and the exception's own text is for the log."""

    def __init__(self, refusal: Refusal, detail: str) -> None:
        super().__init__(detail)
        self.refusal = refusal


@contextmanager
def refusing(refusal: Refusal, *errors: type[Exception]) -> Iterator[None]:
    """Turn those errors, if the block raises one, into a `StartRefused` with that refusal."""
    try:
        yield
    except errors as error:
        raise StartRefused(refusal, str(error)) from error
