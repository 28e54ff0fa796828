"""The boundary that file tools and sandboxed commands share."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from synapse.contract.errors import ToolError

_HOME_SECRETS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .pki .password-store .terraform.d .vault-token .Xauthority
    .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .pg_service.conf .postgresql
    .my.cnf .s3cfg .boto .gem/credentials
    .cargo/credentials .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
    .config/gcloud .config/gh .config/glab-cli .config/hub .config/op .config/rclone .config/sops
    .config/git/credentials .config/github-copilot .config/containers/auth.json .cache/huggingface/token
    .local/share/keyrings .local/share/kwalletd .local/share/opencode .codex .claude .claude.json .gemini
    .mozilla .thunderbird .config/google-chrome .config/chromium .config/BraveSoftware
    .bash_history .zsh_history .local/share/fish/fish_history
"""
_SYSTEM_SECRETS = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private"


def credential_paths() -> list[Path]:
    home = Path.home()
    return [*(home / name for name in _HOME_SECRETS.split()), *map(Path, _SYSTEM_SECRETS.split())]


def real_path(path: str | os.PathLike[str]) -> Path:
    return Path(real_name(path))


def real_name(path: str | os.PathLike[str]) -> str:
    if sys.platform == "linux":
        with suppress(OSError):  # the kernel does at once what Python does name by name
            descriptor = os.open(path, os.O_PATH)
            try:
                if (real := os.readlink(f"/proc/self/fd/{descriptor}"))[0] == "/" and not real.endswith(" (deleted)"):
                    return real
            finally:
                os.close(descriptor)
    return os.path.realpath(path)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def shown(name: str | bytes | os.PathLike[str]) -> str:
    """A file's name need not be UTF-8, and all text that we store or send is."""
    return os.fsencode(name).decode(errors="replace")


@dataclass(frozen=True)
class PathBoundary:
    root: Path  # with symlinks resolved, like the rest
    hidden: tuple[Path, ...] = ()  # the daemon's own files and the user's credentials, which may lie inside
    writable: tuple[Path, ...] = ()  # further folders that the settings open
    readable: tuple[Path, ...] = field(default=(), compare=False)  # the user's skills

    def resolve(self, path: str, *, to_read: bool = False) -> Path:
        """The real file that `path` names, if the agent may touch it."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        real = real_path(self.root / path)
        if to_read and not self.holds(real) and is_within(real, self.readable):
            return real
        if not self.holds(real):
            raise ToolError(f"{path} is outside the workspace, {self.root}. Use a path inside it, or shell.")
        if self.is_hidden(real):
            raise ToolError(f"{path} holds credentials or Synapse's own files, and is off limits.")
        return real

    def holds(self, real: Path) -> bool:
        return is_within(real, (self.root, *self.writable))

    def is_hidden(self, real: Path) -> bool:
        """A worktree lies in the state directory, and is not hidden for that."""
        if not is_within(real, self.hidden):
            return False
        covering = [folder for folder in self.hidden if is_within(real, [folder])]
        return not (is_within(real, [self.root]) and all(folder in self.root.parents for folder in covering))

    def name(self, real: Path) -> str:
        return shown((real.relative_to(self.root) if is_within(real, [self.root]) else real).as_posix())


@contextmanager
def pinned(real: Path, *, make_folders: bool = False) -> Iterator[Path]:
    """A name for `real` that a command cannot redirect by turning one of its folders into a symlink meanwhile."""
    if make_folders and not os.path.lexists(real.parent):
        with pinned(real.parent, make_folders=True) as folder:
            folder.mkdir(exist_ok=True)
    with pinned_name(os.fspath(real)) as name:
        yield Path(name)


@contextmanager
def pinned_name(real: str) -> Iterator[str]:
    """In strings, for a scan of many files, which would spend most of its time making paths."""
    if sys.platform != "linux":  # no sandbox, so commands have the user's leave anyway
        yield real
        return
    parent, name = os.path.split(real)
    descriptor = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(link := f"/proc/self/fd/{descriptor}") != parent:
            raise NotADirectoryError(errno.ENOTDIR, "a folder on its path has become a symlink")
        yield f"{link}/{name}"
    finally:
        os.close(descriptor)
