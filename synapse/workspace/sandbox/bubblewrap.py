"""The sandbox: what a command sees of the machine, as arguments for bubblewrap."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import trio

from synapse.contract.errors import ToolError
from synapse.contract.health import Health
from synapse.contract.values import new_id
from synapse.workspace.git import enclosing_checkout
from synapse.workspace.paths import PathBoundary, real_name
from synapse.workspace.processes import capture, find_program, open_process, read_up_to
from synapse.workspace.sandbox.guard import FOLDER, STASH, Rules

START_TIMEOUT_S = 10

CACHE = "/run/cache"
ENVIRONMENT = {
    "TMPDIR": "/tmp",
    "XDG_CACHE_HOME": CACHE,  # pip, uv, Go, ccache, Yarn and most others
    "npm_config_cache": f"{CACHE}/npm",
    "CCACHE_DIR": f"{CACHE}/ccache",
    "CCACHE_TEMPDIR": "/tmp",
    "GIT_CONFIG_PARAMETERS": "'commit.gpgsign=false' 'tag.gpgsign=false'",  # the keys are hidden
}
_WITHHELD_VARIABLES = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH|PAT)(_|$)|PASSWORD$"
    r"|^(SYNAPSE_|DBUS_|XDG_RUNTIME_DIR|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|TMUX)",
    re.IGNORECASE,
)

_ISOLATION = "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"
_REPLACED = "/tmp", "/var/tmp", "/run"  # where the host keeps its sockets and scratch files

Access = Literal["read", "write", "empty", "private"]


_is_withheld = cache(_WITHHELD_VARIABLES.search)


def confined_environment(env: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in env.items() if not _is_withheld(name)}
    for name, key in env.items():  # git needs every one of these pairs
        if name.startswith("GIT_CONFIG_KEY_"):
            is_secret = key.lower().startswith(("http.", "url.", "credential."))
            kept |= {name: "withheld.key", name.replace("KEY", "VALUE"): ""} if is_secret else {name: key}
    return kept | ENVIRONMENT


@dataclass(frozen=True)
class Enclosure:
    arguments: list[str]  # the start of a command line
    covered: dict[str, int]  # the files that a mount covers, with their inodes
    start_pipe: int  # once it is set up, it waits for a byte here

    def replaced_file(self) -> str | None:
        """Linux drops a mount when another file is renamed over it from outside, as git and editors do."""
        return next((name for name, inode in self.covered.items() if _inode(name) not in (inode, None)), None)


def _inode(name: str) -> int | None:
    with suppress(OSError):
        return status.st_ino if stat.S_ISREG((status := os.stat(name)).st_mode) else None
    return None


@dataclass(frozen=True)
class Private:
    """Folders of ours that stand in for the host's."""

    temporary: Path
    cache: Path
    empty_file: Path


@dataclass(frozen=True)
class Sandbox:
    program: str | None
    problem: str = ""

    @classmethod
    async def probe(cls) -> "Sandbox":
        if not (program := find_program("bwrap")):
            return cls(None, "bubblewrap is not installed")
        trial = [program, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
        problem = "it did not answer"
        with trio.move_on_after(START_TIMEOUT_S), suppress(ToolError):
            done = await capture(trial, Path("/"), {}, b"", 1000)
            if done.status == 0:
                return cls(program)
            problem = done.stderr
        return cls(None, f"bubblewrap does not work here ({problem})")

    def health(self) -> Health:
        if self.program:
            return Health("sandbox", "ready", self.program)
        advice = (
            "On Linux, install it (`apt install bubblewrap`, `dnf install bubblewrap`), allow unprivileged user\n"
            "namespaces, and restart the daemon."
        )
        return Health("sandbox", "degraded", f"{self.problem}, so commands ask first", advice)

    async def make_network(self) -> list[int]:
        """A network with only loopback, as namespaces to join. It lasts until the descriptors are closed."""
        assert self.program is not None
        command = [self.program, "--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
        command += ["/bin/sh", "-c", "echo $$; read line"]
        answer = b"no answer"
        with trio.move_on_after(START_TIMEOUT_S):
            async with open_process(command, Path("/"), {}, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
                if (answer := await read_up_to(holder.stdout, 0)).strip().isdigit():
                    assert holder.stdin is not None
                    opened = [os.open(f"/proc/{int(answer)}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
                    with trio.move_on_after(1, shield=True):
                        await holder.stdin.aclose()
                        await holder.wait()
                    return opened
        raise ToolError(f"The sandbox could not be set up: {answer.decode(errors='replace').strip()}")

    @contextmanager
    def enclosing(
        self, workspace: PathBoundary, rules: Rules, private: Private, env: Mapping[str, str]
    ) -> Iterator[Enclosure]:
        """It is good for as long as the block lasts."""
        assert self.program is not None
        view = _View()
        for name in _needed_from_replaced_folders(env):
            view.set(name, "read")
        if (top := enclosing_checkout(workspace.root)) and str(top) not in _REPLACED:
            view.set(top, "read")  # or git would take the files beside the workspace for deleted
        for folder in (*workspace.writable, workspace.root, *rules.git_folders):
            view.set(folder, "write")
        with ExitStack() as stand_ins:
            for path, stand_in in rules.frozen.items():
                if view.access(real := real_name(path)) == "write" and real != str(workspace.root):
                    if stand_in is not None:
                        stand_ins.enter_context(_standing_in(real, stand_in))
                    view.set(real, "read")
            for path in (*workspace.hidden, *_host_sockets(workspace.root)):
                if _is_reachable(path) and view.access(real := real_name(path)) in ("read", "write"):
                    view.set(real, "empty")
            for folder in workspace.readable:
                if view.access(folder) in ("empty", "private") and not workspace.contains(folder):
                    view.set(folder, "read")
            stand_ins.callback(os.close, start_pipe := _endless_pipe())
            arguments = [self.program, *_ISOLATION, *view.arguments(private), "--chdir", str(workspace.root)]
            yield Enclosure([*arguments, "--block-fd", "3", "--"], view.covered_files(), start_pipe)


class _View:
    """Mounts, of which the deepest over a path decides. They are kept as strings, which is much quicker."""

    def __init__(self) -> None:
        self._mounts: dict[str, Access] = {"/": "read", **dict.fromkeys(filter(os.path.isdir, _REPLACED), "private")}

    def access(self, path: Path | str) -> Access:
        name = str(path)
        while name not in self._mounts:
            name = name.rpartition("/")[0] or "/"
        return self._mounts[name]

    def set(self, path: Path | str, access: Access) -> None:
        if os.path.exists(path):
            self._mounts[str(path)] = access

    def covered_files(self) -> dict[str, int]:
        passing = STASH, "/HEAD", "/index", "/resolv.conf"  # these change often, and can run nothing
        return {name: inode for name in self._mounts if not name.endswith(passing) and (inode := _inode(name))}

    def arguments(self, private: Private) -> list[str]:
        above = {parent for path in self._mounts for parent in _parents(path)}
        for parent in sorted(above - self._mounts.keys(), key=len):
            if self.access(parent) == "write":  # a mount point cannot be renamed away and replaced
                self._mounts[parent] = "write"
            elif self._mounts.get(os.path.dirname(parent)) == "private":  # or writing beside it would seem to work
                self._mounts[parent] = "empty"
        arguments, sealed = [], []
        for path, access in sorted(self._mounts.items()):
            if access in ("read", "write"):
                arguments += ["--bind" if access == "write" else "--ro-bind", path, path]
            elif access == "private" and path != "/run":
                arguments += ["--bind", str(private.temporary), path]
            elif os.path.isdir(path):
                arguments += ["--tmpfs", path]
                sealed += ["--remount-ro", path]
            else:
                arguments += ["--ro-bind", str(private.empty_file), path]
            if path == "/":
                arguments += ["--dev", "/dev", "--proc", "/proc"]
        return [*arguments, "--bind", str(private.cache), CACHE, *sealed]


def _endless_pipe() -> int:
    """Both ends in one descriptor. If the pipe could end, the daemon's death would let the command start."""
    ends = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR)
    finally:
        for end in ends:
            os.close(end)


def _parents(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := path.rpartition("/")[0] or "/")


def _is_reachable(path: Path) -> bool:
    """Each mount takes time, and much of what is hidden belongs to root."""
    if sys.platform == "win32":
        raise NotImplementedError
    if not os.access(path, os.F_OK):
        return False
    with suppress(OSError):
        return path.stat().st_uid == os.getuid() or any(os.access(path, use) for use in (os.R_OK, os.W_OK, os.X_OK))
    return False


def _needed_from_replaced_folders(env: Mapping[str, str]) -> Iterator[str]:
    """The caller's tools and home may lie there, and so may the resolver's settings."""
    named = [*env.get("PATH", "").split(os.pathsep), env.get("VIRTUAL_ENV", ""), env.get("HOME", "")]
    paths = [*map(os.path.normpath, named), real_name("/etc/resolv.conf")]
    paths += [path.removesuffix("/bin") for path in paths]
    inside = {path for path in paths if path.startswith(tuple(f"{folder}/" for folder in _REPLACED))}
    for path in inside:
        # What lies under another is already shown. A link is left out, as a command could have pointed it anywhere.
        if inside.isdisjoint(_parents(path)) and (path.startswith("/run/") or path == real_name(path)):
            yield path


def _host_sockets(root: Path) -> Iterator[Path]:
    """A read-only mount does not keep a command from connecting to a socket, so each is covered."""
    names = re.findall(rb"^\w+:(?: +\w+){6} ([^@\n].*)", Path("/proc/net/unix").read_bytes(), re.MULTILINE)
    mounted = re.findall(rb"^(?:\S+ ){3}/\S+ (\S+)", Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE)
    for name in {*names, *mounted}:
        if not name.startswith(b"/dev/"):
            with suppress(OSError):
                if stat.S_ISSOCK(os.lstat(path := os.path.join(root, os.fsdecode(name))).st_mode):
                    yield Path(path)


@contextmanager
def _standing_in(path: str, content: bytes) -> Iterator[None]:
    """An empty folder stays, since git does not see it. A file goes once no command of any daemon holds it."""
    if sys.platform == "win32":
        raise NotImplementedError
    import fcntl

    if not os.path.isdir(folder := path if content == FOLDER else os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    if content != FOLDER and not os.path.lexists(path):
        with open(draft := f"{folder}/.synapse-{new_id()}", "wb") as new:
            new.write(content)
        os.rename(draft, path)  # whole at once, since git dies on an empty `commondir`
    if not os.path.isfile(path):
        yield
        return
    with open(path, "rb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if file.read(len(content) + 1) == content and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    os.unlink(path)
