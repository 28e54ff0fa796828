"""Making harmless a repository that a sandboxed command created, since no mount can guard what does not exist yet."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from synapse.contract.errors import GitError
from synapse.contract.values import new_id
from synapse.workspace.git import Git

REDIRECTS = "commondir", "config.worktree", "modules", "worktrees"

_HARMLESS_KEY = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|commit\.gpgsign|init\.defaultbranch"
    r"|remote\..*\.(url|fetch)|branch\..*|submodule\..*\.(url|active)"
)


def set_aside(path: Path) -> Path:
    """Nothing is deleted, so the user can put back what was meant well."""
    os.chmod(path.parent, path.parent.stat().st_mode | 0o700)
    return path.rename(path.with_name(f"{path.name}.disarmed-{new_id()[:6]}"))


async def disarm(folder: Path) -> list[Path]:
    """Leave a git folder with no more than `git init` or `git clone` would give it. Gives what was set aside."""
    moved = [set_aside(path) for name in (*REDIRECTS, "hooks") if _could_act(path := folder / name)]
    return moved + await take_back(folder / "config", None)


async def take_back(config: Path, accepted: set[str] | None) -> list[Path]:
    """Remove its risky settings, but for those accepted. The whole file is set aside first."""
    if not os.path.lexists(config):
        return []
    if (risky := await risky_settings(config)) is None:
        return [set_aside(config)]
    if not (keys := {entry.partition("\n")[0] for entry in risky - (accepted or set())}):
        return []
    shutil.copyfile(original := set_aside(config), config, follow_symlinks=False)
    try:
        for key in keys:
            await _configure(config, "--unset-all", key)
    except GitError:
        config.unlink()
    return [original]


async def risky_settings(config: Path) -> set[str] | None:
    """Each is a key, a line feed and a value. None if the file cannot be read."""
    with suppress(GitError):
        if os.path.isfile(config) and not os.path.islink(config):
            entries = await _configure(config, "-z", "--list")
            return {entry for entry in entries if not _HARMLESS_KEY.fullmatch(entry.partition("\n")[0])}
    return None


async def _configure(config: Path, *arguments: str) -> list[str]:
    return await Git(Path(config.anchor)).names("config", "--no-includes", "--file", str(config), *arguments)


def _could_act(path: Path) -> bool:
    with suppress(OSError):
        if not path.is_symlink():
            return not all(name.endswith(".sample") and path.name == "hooks" for name in os.listdir(path))
    return os.path.lexists(path)
