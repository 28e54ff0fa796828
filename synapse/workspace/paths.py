"""Decides which paths the agent may touch. File tools and sandboxed commands share this one boundary.

A path is checked in its *real* form, with every symlink resolved. A command may run between that check and the use of
the path, and could turn one of its folders into a symlink that leads elsewhere. So a checked path is used only through
`pinned`, which holds its folder open.
"""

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
    """Gives the places where well-known programs keep secrets, whether or not they exist on this machine."""
    home = Path.home()
    in_home = [home / name for name in _HOME_SECRETS.split()]
    in_system = [Path(name) for name in _SYSTEM_SECRETS.split()]
    return in_home + in_system


def real_path(path: str | os.PathLike[str]) -> Path:
    """Makes a path absolute and resolves its symlinks. The file need not exist."""
    return Path(real_name(path))


def real_name(path: str | os.PathLike[str]) -> str:
    """Does what `real_path` does, and gives a string."""
    if sys.platform == "linux":
        # The kernel resolves an existing path in one call, where Python makes a call for each of its parts.
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            try:
                real = os.readlink(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
            if real.startswith("/") and not real.endswith(" (deleted)"):  # A pipe or a deleted file has no path.
                return real
    return os.path.realpath(path)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """Tells whether `path` is one of the folders or lies under one. It compares only their names."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def printable(name: str | bytes | os.PathLike[str]) -> str:
    """Makes a file's name fit to show. A name need not be UTF-8, but all text that we store or send must be."""
    return os.fsencode(name).decode(errors="replace")


@dataclass(frozen=True)
class PathBoundary:
    """The folders that a run may use, and the paths that it may not see. All of them are real paths."""

    # The workspace itself.
    root: Path
    # The daemon's own files and the user's credentials, which are off limits even inside the other folders.
    hidden: tuple[Path, ...] = ()
    # The further folders that the settings open for writing.
    writable: tuple[Path, ...] = ()
    # The folders of the user's skills, which may only be read.
    readable: tuple[Path, ...] = field(default=(), compare=False)

    def resolve(self, path: str, *, to_read: bool = False) -> Path:
        """Gives the real file that `path` names, or raises `ToolError` if the agent may not touch it."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        real = real_path(self.root / path)
        if not self.contains(real):
            if to_read and is_within(real, self.readable):
                return real
            raise ToolError(f"{path} is outside the workspace, {self.root}. Use a path inside it, or shell.")
        if self.is_hidden(real):
            raise ToolError(f"{path} holds credentials or Synapse's own files, and is off limits.")
        return real

    def contains(self, real: Path) -> bool:
        """Tells whether a path is in the workspace or in a further writable folder. It may still be hidden."""
        return is_within(real, (self.root, *self.writable))

    def is_hidden(self, real: Path) -> bool:
        """Tells whether a path is off limits.

        A hidden folder that lies around the whole workspace does not hide the workspace. Otherwise a worktree could not
        be used, since it is kept in the state directory.
        """
        if not is_within(real, self.hidden):
            return False
        if not is_within(real, [self.root]):
            return True
        not_around_workspace = [folder for folder in self.hidden if folder not in self.root.parents]
        return is_within(real, not_around_workspace)

    def name(self, real: Path) -> str:
        """Gives a path as the model is shown it: relative if it is in the workspace, and otherwise absolute."""
        if is_within(real, [self.root]):
            return printable(real.relative_to(self.root).as_posix())
        return printable(real.as_posix())


@contextmanager
def pinned(real: Path, *, make_folders: bool = False) -> Iterator[Path]:
    """Gives a path to `real` that no command can redirect, during the block, by turning a folder into a symlink."""
    if make_folders and not os.path.lexists(real.parent):
        with pinned(real.parent, make_folders=True) as folder:
            folder.mkdir(exist_ok=True)
    with pinned_name(os.fspath(real)) as name:
        yield Path(name)


@contextmanager
def pinned_name(real: str) -> Iterator[str]:
    """Does what `pinned` does, in strings. A scan of many files would otherwise spend most of its time on `Path`."""
    if sys.platform != "linux":
        # Only Linux has a sandbox. Elsewhere a command can already reach all that the daemon can.
        yield real
        return
    folder, name = os.path.split(real)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        open_folder = f"/proc/self/fd/{descriptor}"
        if os.readlink(open_folder) != folder:
            raise NotADirectoryError(errno.ENOTDIR, "a folder on its path has become a symlink")
        yield f"{open_folder}/{name}"
    finally:
        os.close(descriptor)
