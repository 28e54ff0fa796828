"""Answers to the port's questions about folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError, SettingsError
from synapse.settings import PROJECT_FILE, read_settings_file
from synapse.workspace.git import current_branch, enclosing_checkout
from synapse.workspace.paths import is_within, real_path

MAX_PATH_BYTES = 2048  # an index of PostgreSQL holds little more


def resolve_folder(given: str) -> str:
    try:
        path = Path(given).expanduser()
        if not path.is_absolute():
            raise ServiceError("invalid_request", f"the workspace's path must be absolute: {given}")
        real = str(path.resolve())
        if path.is_dir() and len(real.encode()) <= MAX_PATH_BYTES:
            return real
    except (OSError, RuntimeError, UnicodeError):  # such as an unknown `~user`, or a name that is not UTF-8
        pass
    raise ServiceError("invalid_request", f"not a folder that the daemon can use: {given}")


def describe_folder(root: str, *, has_sandbox: bool) -> port.Folder:
    exists = os.path.isdir(root)
    try:
        return port.Folder(exists, has_sandbox, read_settings_file(Path(root, PROJECT_FILE)))
    except SettingsError as error:
        return port.Folder(exists, has_sandbox, settings_problem=str(error))


def resolve_writable(root: Path, names: Sequence[str]) -> tuple[str, ...]:
    """A folder inside another that is writable is left out, since a command could turn it into a link to anywhere."""
    folders = [Path(os.path.normpath(root / os.path.expanduser(name))) for name in names]
    outermost = [each for each in folders if not is_within(each, [root]) and not is_within(each.parent, folders)]
    return tuple(str(real_path(folder)) for folder in outermost)


def identify_folder(root: str) -> port.FolderIdentity:
    folder = Path(root)
    checkout = enclosing_checkout(folder)
    if checkout is None:
        return port.FolderIdentity(folder.name, is_in_git=False, branch=None)
    return port.FolderIdentity(folder.name, is_in_git=True, branch=current_branch(checkout))
