"""The supervisor: a small process beside the daemon, which sees to it that no command outlives its owner."""

# This file runs as a script of its own, and imports nothing of Synapse and little else, so that it starts fast and
# stays small. It explains itself in comments, because docstrings would stay in its memory.
#
#     daemon -> supervisor -> one reaper for each command -> the command -> all that the command starts
#
# A reaper adopts every orphan below it, so that neither `setsid` nor a double fork gets a process away from it.
# A command goes through these steps:
#
# 1. The daemon sends the supervisor the command's descriptors: a control socket, its streams, and its namespaces.
# 2. The supervisor passes them to a reaper that it has forked in advance.
# 3. The reaper reads the request from the control socket, and starts the command.
# 4. The reaper answers with one line: the exit code, or "!" and the reason why the command did not start.
# 5. The reaper closes the control socket when no descendant is left. If the daemon closes it first, on purpose or by
#    being killed, the reaper ends all its descendants.
#
# Each message to the supervisor is a deadline, with or without descriptors. In a cluster that is the end of the
# daemon's lease. If it passes, the daemon may be frozen while another node has its runs, so everything is ended.

import ctypes
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time

assert sys.platform != "win32"

GRACE_S = 0.2  # This much time passes between SIGTERM and SIGKILL. Git uses it to remove its lock files.
MAX_DESCRIPTORS = 8
MAX_WAIT_S = 1e6  # `select` refuses an infinite timeout.
DEADLINE_BYTES = 8

# These numbers are from Linux's headers.
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
SYS_LANDLOCK_CREATE_RULESET = 444
SYS_LANDLOCK_RESTRICT_SELF = 446
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1

libc = ctypes.CDLL(None, use_errno=True)


# The supervisor's main loop returns when the daemon closes its socket or its deadline passes.
def supervise(daemon: socket.socket) -> None:
    child_ended = adopt_orphans()
    deadline = float("inf")
    reapers: set[int] = set()
    idle_pid = 0
    idle_reaper = None  # This is the socket to the reaper that waits for the next command.

    while (time_left := deadline - time.monotonic()) > 0:
        ready = select.select([daemon.fileno(), child_ended], [], [], min(time_left, MAX_WAIT_S))[0]
        if child_ended in ready:
            os.read(child_ended, 4096)
            statuses, _ = reap()
            reapers -= statuses.keys()
            if any(statuses.values()):  # A command has killed its reaper, and we have adopted what was below that.
                signal_descendants(signal.SIGKILL, except_under=reapers)
            if not idle_reaper or idle_pid in statuses:  # We fork now, while the model thinks, to save time later.
                idle_pid, idle_reaper = fork_reaper(daemon, reapers)
        elif ready:
            if not idle_reaper:  # We fork before we receive, or the reaper would inherit the descriptors as well.
                idle_pid, idle_reaper = fork_reaper(daemon, reapers)
            message, descriptors, _, _ = socket.recv_fds(daemon, DEADLINE_BYTES, MAX_DESCRIPTORS)
            if not message:
                break
            (deadline,) = struct.unpack("d", message)
            if descriptors and deadline > time.monotonic():
                hand_over(idle_reaper, descriptors)
                idle_reaper = None
            for descriptor in descriptors:
                os.close(descriptor)

    if idle_reaper:
        idle_reaper.close()


# This adds the new reaper to `reapers`, and gives its process id and a socket to it.
def fork_reaper(daemon: socket.socket, reapers: set[int]) -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        daemon.close()
        ours.close()
        run_reaper(theirs)
    theirs.close()
    reapers.add(pid)
    return pid, ours


def hand_over(reaper: socket.socket, descriptors: list[int]) -> None:
    try:
        socket.send_fds(reaper, [b"!"], descriptors)  # Descriptors travel only together with some byte.
    except OSError:
        pass  # The reaper was killed just now. The daemon learns of that when the descriptors close.
    finally:
        reaper.close()


# This is a reaper's whole life, and never returns.
def run_reaper(supervisor: socket.socket) -> None:
    control = None
    command_pid = None
    try:
        child_ended = adopt_orphans()
        with supervisor:
            control, *descriptors = socket.recv_fds(supervisor, 1, MAX_DESCRIPTORS)[1]
        command_pid = start_command(control, descriptors)
        # The daemon sends nothing after its request, so the control socket is readable only once it is closed.
        while control not in select.select([control, child_ended], [], [])[0]:
            os.read(child_ended, 4096)
            statuses, any_left = reap()
            if command_pid in statuses:
                os.write(control, b"%d\n" % os.waitstatus_to_exitcode(statuses[command_pid]))
            if not any_left:
                break
    except (OSError, ValueError, EOFError) as error:
        if control is not None:
            os.write(control, f"!{error}\n".encode(errors="replace"))
    finally:
        end_descendants(command_pid)
        if control is not None:
            os.close(control)  # The daemon is waiting for this, and exiting would do it a little later.
        os._exit(0)


# This reads the daemon's request, starts the command in a process group of its own, and gives its process id.
def start_command(control: int, descriptors: list[int]) -> int:
    with open(control, "rb", closefd=False) as request:
        arguments, cwd, env, confined, stream_count = marshal.load(request)
    streams = descriptors[:stream_count]
    namespaces = descriptors[stream_count:]
    for descriptor in (control, *descriptors):
        os.set_inheritable(descriptor, False)

    for namespace in namespaces:
        if libc.setns(namespace, 0) != 0:
            raise OSError(ctypes.get_errno(), "the session's network cannot be joined")
    if confined and not namespaces:
        block_abstract_sockets()
    os.chdir(cwd)

    actions = [(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in enumerate(streams)]
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)  # The command would otherwise ignore them too.
    pid = os.posix_spawn(arguments[0], arguments, env, file_actions=actions, setpgroup=0, setsigdef=ignored_by_python)
    for descriptor in streams:
        os.close(descriptor)
    return pid


# Abstract Unix sockets belong to a network, so a sandbox that shares the host's network could reach the host's.
# Blocking them needs Linux 6.12. On an older kernel this does nothing.
def block_abstract_sockets() -> None:
    attributes = struct.pack("QQQ", 0, 0, LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = libc.syscall(SYS_LANDLOCK_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    if ruleset >= 0:
        libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc.syscall(SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)


# This makes us the parent of every orphan below us, and gives a descriptor that becomes readable when a child ends.
# It also makes the stop signals harmless, because the daemon alone decides when to stop.
def adopt_orphans() -> int:
    if sys.platform == "linux":
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable


# This gives the wait status of each child that has ended, by its process id, and whether any child is left.
def reap() -> tuple[dict[int, int], bool]:
    statuses: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return statuses, False
        if pid == 0:
            return statuses, True
        statuses[pid] = status


# This sends SIGTERM once and, after the grace period, SIGKILL again and again until no child is left.
def end_descendants(group: int | None) -> None:
    kill_time = time.monotonic() + GRACE_S
    asked = False
    while True:
        _, any_left = reap()
        if not any_left:
            return
        if not asked:
            signal_descendants(signal.SIGTERM, group=group)
            asked = True
        elif time.monotonic() > kill_time:
            signal_descendants(signal.SIGKILL, group=group)
        time.sleep(0.002)


# This signals every process below us, apart from the children in `except_under` and all that is below those.
def signal_descendants(number: int, except_under: set[int] | None = None, group: int | None = None) -> None:
    children = children_by_parent()
    targets = children.get(os.getpid(), [])
    if except_under:
        targets = [pid for pid in targets if pid not in except_under]
    for pid in targets:  # The list grows as we go, until it holds the whole tree.
        targets += children.get(pid, [])
    if not targets and group:  # Without /proc, the command's process group is all that can be found.
        targets = [-group]
    for pid in targets:
        try:
            os.kill(pid, number)
        except OSError:
            continue


def children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    # The line reads "pid (name) state parent ...", and the name may hold any character.
                    parent = int(stat.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):  # The process has just ended.
                continue
            children.setdefault(parent, []).append(int(name))
    return children


if __name__ == "__main__":
    # `select` takes no descriptor above 1,023, and one from a busy daemon may be. A duplicate gets a low number.
    with socket.socket(fileno=int(sys.argv[-1])) as inherited:
        daemon_socket = inherited.dup()
    try:
        supervise(daemon_socket)
    finally:
        end_descendants(None)
