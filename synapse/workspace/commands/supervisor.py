"""The daemon's side of the supervisor: the process that starts every command, and ends it if the daemon cannot.

`supervisor_process.py` is the other side, and describes the messages between the two. Windows has no supervisor, and
there a command is a plain child of the daemon.
"""

import marshal
import math
import os
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import trio

from synapse.contract.errors import ToolError
from synapse.workspace.processes import open_process

STOP_TIMEOUT_S = 2  # Only a process that is stuck in the kernel takes this long to end.

# `python -` would do the same, but would keep the script's syntax tree in memory for as long as the script runs.
_RUN_STDIN = "import sys; exec(compile(sys.stdin.buffer.read(), '<stdin>', 'exec'))"


@dataclass(frozen=True)
class Launch:
    """A command, and how to start it."""

    arguments: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    # A confined command is one that runs in the sandbox.
    confined: bool = False
    # The command joins the namespaces of these descriptors.
    namespaces: Sequence[int] = ()
    # The command gets this as its descriptor 3. The sandbox waits for a byte on it before it runs anything.
    start_pipe: int | None = None
    # A command with input, such as an MCP server, gets a pipe for its input, and its stderr is dropped.
    # Any other has no input, and its stderr is part of its output.
    has_input: bool = False


class Child(Protocol):
    """A command that has been started."""

    @property
    def stdin(self) -> trio.abc.SendStream | None: ...

    @property
    def stdout(self) -> trio.abc.ReceiveStream | None: ...

    async def wait(self) -> int:
        """Waits for the command itself, and gives its exit code. The processes that it started may live on."""


@dataclass
class _SupervisedChild:
    """A command that the supervisor has started."""

    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream
    control: trio.SocketStream  # This leads to the command's reaper.

    async def wait(self) -> int:
        try:
            answer = await self.control.receive_some()
        except trio.BrokenResourceError:
            answer = b""
        if not answer:
            raise ToolError("The command was killed from outside, and its outcome is unknown.")
        if answer.startswith(b"!"):
            reason = answer[1:].decode(errors="replace").strip()
            raise ToolError(f"The command could not be started: {reason}.")
        return int(answer)

    async def send_request(self, launch: Launch) -> None:
        stream_count = 3 if launch.start_pipe is None else 4
        request = (list(launch.arguments), str(launch.cwd), dict(launch.env), launch.confined, stream_count)
        with suppress(trio.BrokenResourceError):  # The reaper is gone, and `wait` reports that.
            await self.control.send_all(marshal.dumps(request))

    async def stop(self) -> None:
        """Has the reaper end the command and all that it started, and waits for that even when cancelled."""
        with trio.move_on_after(STOP_TIMEOUT_S, shield=True), suppress(trio.BrokenResourceError):
            await self.control.send_eof()
            await wait_for_descendants(self)


async def wait_for_descendants(child: Child) -> None:
    """Waits until all that a command started has ended. Windows cannot tell, so there it returns at once."""
    if isinstance(child, _SupervisedChild):
        with suppress(trio.BrokenResourceError):
            async for _ in child.control:  # The reaper closes its end when nothing is left.
                pass


class Supervisor:
    """Starts commands. Its process starts with the first command, and again if something has killed it."""

    def __init__(self) -> None:
        self._process: trio.Process | None = None
        self._socket: socket.socket | None = None
        self._lock = trio.Lock()  # One task at a time may start the process or wait on its socket.
        self._deadline_message = struct.pack("d", math.inf)

    def allow_until(self, monotonic: float) -> None:
        """Sets the time, by `time.monotonic`, at which every command ends even if the daemon is frozen."""
        self._deadline_message = struct.pack("d", monotonic)
        if self._socket and sys.platform != "win32":
            with suppress(OSError):  # The process has ended, and the next command starts another.
                self._socket.send(self._deadline_message, socket.MSG_DONTWAIT)

    def spawn(self, launch: Launch) -> AbstractAsyncContextManager[Child]:
        """Starts a command. When the block ends, the command and all that it started have ended too."""
        if sys.platform == "win32":
            return _spawn_directly(launch)
        return self._spawn_supervised(launch)

    async def aclose(self) -> None:
        """Closes the socket, at which the process ends every command and exits."""
        if self._socket:
            self._socket.close()
        if self._process:
            with trio.move_on_after(STOP_TIMEOUT_S, shield=True):
                await self._process.wait()
        self._socket = None
        self._process = None

    @asynccontextmanager
    async def _spawn_supervised(self, launch: Launch) -> AsyncIterator[Child]:
        with ExitStack() as our_ends:
            try:
                child = await self._connect_to_reaper(launch, our_ends)
            except OSError as error:
                raise ToolError(f"The command could not be started: {error}.") from None
            try:
                await child.send_request(launch)
                yield child
            finally:
                await child.stop()

    async def _connect_to_reaper(self, launch: Launch, our_ends: ExitStack) -> _SupervisedChild:
        """Makes a command's control socket and pipes, and sends their far ends to the supervisor."""
        if sys.platform == "win32":
            raise NotImplementedError

        # We close our copies of the far ends once they are sent, or we would never see them end.
        with ExitStack() as far_ends:
            our_control, far_control = socket.socketpair()
            far_ends.enter_context(far_control)
            control = trio.SocketStream(our_ends.enter_context(trio.socket.from_stdlib_socket(our_control)))

            null = os.open(os.devnull, os.O_RDWR)
            far_ends.callback(os.close, null)

            our_stdout, far_stdout = os.pipe()
            far_ends.callback(os.close, far_stdout)
            stdout = trio.lowlevel.FdStream(our_stdout)
            our_ends.callback(stdout.close)

            if launch.has_input:
                far_stdin, our_stdin = os.pipe()
                far_ends.callback(os.close, far_stdin)
                stdin = trio.lowlevel.FdStream(our_stdin)
                our_ends.callback(stdin.close)
                streams = [far_stdin, far_stdout, null]
            else:
                stdin = None
                streams = [null, far_stdout, far_stdout]
            if launch.start_pipe is not None:
                streams.append(launch.start_pipe)

            descriptors = [far_control.fileno(), *streams, *launch.namespaces]
            async with self._lock:
                supervisor = await self._ensure_running()
                await trio.lowlevel.wait_writable(supervisor)
                socket.send_fds(supervisor, [self._deadline_message], descriptors)
        return _SupervisedChild(stdin, stdout, control)

    async def _ensure_running(self) -> socket.socket:
        """Gives the socket to the supervisor's process, which it starts if none is running."""
        if self._socket and self._process and self._process.poll() is None:
            return self._socket
        await self.aclose()
        self._socket, far_end = socket.socketpair()
        with far_end:
            self._process = await _start_supervisor_process(far_end)
        return self._socket


async def _start_supervisor_process(far_end: socket.socket) -> trio.Process:
    if sys.platform == "win32":
        raise NotImplementedError

    # No path of ours is on its command line, so that `pkill -f synapse` spares the process that cleans up afterwards.
    # That is why the script comes on stdin, and why the interpreter is named by its real path.
    python = os.path.realpath(sys.executable)
    # It gets only the variables that the interpreter may need to find its shared libraries.
    env = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    with Path(__file__).with_name("supervisor_process.py").open("rb") as script:
        return await trio.lowlevel.open_process(
            [python, "-I", "-S", "-c", _RUN_STDIN, "command-supervisor", str(far_end.fileno())],
            stdin=script,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[far_end.fileno()],
            start_new_session=True,
            cwd="/",
            env=env,
        )


def _spawn_directly(launch: Launch) -> AbstractAsyncContextManager[Child]:
    stdin = subprocess.PIPE if launch.has_input else subprocess.DEVNULL
    stderr = subprocess.DEVNULL if launch.has_input else subprocess.STDOUT
    return open_process(launch.arguments, launch.cwd, launch.env, stdin=stdin, stderr=stderr)
