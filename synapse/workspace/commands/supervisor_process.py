"""The command supervisor: a small process beside the daemon, through which nothing outlives its owner.

For each command it forks a reaper, which adopts every orphan below it, so neither `setsid` nor a double fork
gets away. The reaper holds one socket to the daemon. When that closes, by request or because the daemon was
killed, it ends all its descendants. It runs as a script of its own, and imports nothing of Synapse.

Each message from the daemon says how long its lease holds. If that time passes, the daemon may be frozen while
another node has its runs, and the supervisor ends everything.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Container

assert sys.platform != "win32"

GRACE_S = 0.2  # from SIGTERM to SIGKILL; git uses it to remove its lock files

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF, _LANDLOCK_SCOPE_ABSTRACT_SOCKETS = 444, 446, 1
_libc = ctypes.CDLL(None, use_errno=True)


def keep(daemon: socket.socket) -> None:
    def fork_reaper() -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            daemon.close()
            ours.close()
            _be_reaper(theirs)
        theirs.close()
        reapers.add(pid)
        return pid, ours

    reapers: set[int] = set()
    child_ended, good_until, spare = _adopt_orphans(), float("inf"), None
    while (left := good_until - time.monotonic()) > 0:
        ready = select.select([daemon.fileno(), child_ended], [], [], min(left, 1e6))[0]
        if child_ended in ready:
            os.read(child_ended, 4096)
            ended, _ = _reap()
            reapers -= ended.keys()
            if any(ended.values()):  # a command killed its reaper
                _signal_descendants(signal.SIGKILL, spare=reapers)
            if not spare or spare[0] in ended:
                spare = fork_reaper()  # while the model thinks
        elif daemon.fileno() in ready:
            spare = spare or fork_reaper()  # first, or it would inherit the descriptors as well
            message, descriptors, _, _ = socket.recv_fds(daemon, 8, 8)
            (good_until,) = struct.unpack("d", message) if message else (0,)
            if descriptors and good_until > time.monotonic():
                reaper, spare = spare[1], None
                try:  # noqa: SIM105 - it imports as little as it can
                    socket.send_fds(reaper, [b"!"], descriptors)
                except OSError:  # it was killed this instant, and the daemon learns that as the descriptors close
                    pass
                reaper.close()
            for descriptor in descriptors:
                os.close(descriptor)
    if spare:
        spare[1].close()


def _be_reaper(supervisor: socket.socket) -> None:
    """Answers with one line: the command's exit code, or why it did not start. It exits once nothing is left."""
    control = command = None
    try:
        child_ended = _adopt_orphans()
        with supervisor:
            control, *descriptors = socket.recv_fds(supervisor, 1, 8)[1]
        command = _start(control, descriptors)
        while control not in select.select([control, child_ended], [], [])[0]:
            os.read(child_ended, 4096)
            ended, any_left = _reap()
            if command in ended:
                os.write(control, b"%d\n" % os.waitstatus_to_exitcode(ended[command]))
            if not any_left:
                break
    except (OSError, ValueError, EOFError) as error:
        if control is not None:
            os.write(control, f"!{error}\n".encode(errors="replace"))
    finally:
        _end_descendants(command)
        if control is not None:
            os.close(control)  # exiting would close it later
        os._exit(0)


def _start(control: int, descriptors: list[int]) -> int:
    with open(control, "rb", closefd=False) as request:
        arguments, cwd, env, confined, count = marshal.load(request)
    streams, namespaces = descriptors[:count], descriptors[count:]
    for descriptor in (control, *streams, *namespaces):
        os.set_inheritable(descriptor, False)
    for namespace in namespaces:
        if _libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "the session's network cannot be joined")
    if confined and not namespaces:
        _cut_off_abstract_sockets()
    os.chdir(cwd)
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in enumerate(streams)]
    defaults = signal.SIGPIPE, signal.SIGXFSZ  # Python ignores these, and a child would inherit that
    pid = os.posix_spawn(arguments[0], arguments, env, file_actions=actions, setpgroup=0, setsigdef=defaults)
    for descriptor in streams:
        os.close(descriptor)
    return pid


def _cut_off_abstract_sockets() -> None:
    """They belong to the network, so sharing the host's would share them too. This needs Linux 6.12."""
    scope = struct.pack("QQQ", 0, 0, _LANDLOCK_SCOPE_ABSTRACT_SOCKETS)
    if (ruleset := _libc.syscall(_LANDLOCK_CREATE_RULESET, scope, ctypes.c_size_t(len(scope)), 0)) >= 0:
        _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _adopt_orphans() -> int:
    """Gives a descriptor that becomes readable when a child ends. Stop signals are left to the daemon."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable


def _reap() -> tuple[dict[int, int], bool]:
    """The statuses of the children that have ended, and whether any is left."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def _end_descendants(group: int | None) -> None:
    deadline, asked = time.monotonic() + GRACE_S, False
    while _reap()[1]:
        if not asked or time.monotonic() > deadline:
            _signal_descendants(signal.SIGKILL if asked else signal.SIGTERM, group=group)
            asked = True
        time.sleep(0.002)


def _signal_descendants(number: int, spare: Container[int] = (), group: int | None = None) -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as status:
                children.setdefault(int(status.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = [pid for pid in children.get(os.getpid(), ()) if pid not in spare]
    for pid in found:
        found += children.get(pid, ())
    for pid in found or ([-group] if group else ()):  # without /proc, the group is all that can be found
        try:
            os.kill(pid, number)
        except OSError:
            continue


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[-1])) as inherited:
        low = inherited.dup()  # `select` takes no descriptor past 1,023, and a busy daemon's are
    try:
        keep(low)
    finally:
        _end_descendants(None)
