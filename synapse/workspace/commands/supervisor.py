"""The daemon's side of the command supervisor."""

import marshal
import math
import os
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import trio

from synapse.contract.errors import ToolError
from synapse.workspace.processes import open_process

STOP_TIMEOUT_S = 2  # only a process that is stuck in the kernel takes this long


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    confined: bool = False
    namespaces: Sequence[int] = ()  # to join, as descriptors
    gate: int | None = None  # a descriptor that becomes its fourth
    talks: bool = False  # it gets an input pipe, and what it writes to stderr is dropped


class Child(Protocol):
    @property
    def stdin(self) -> trio.abc.SendStream | None: ...

    @property
    def stdout(self) -> trio.abc.ReceiveStream | None: ...

    async def wait(self) -> int: ...


@dataclass
class _KeptChild:
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream
    control: trio.SocketStream

    async def wait(self) -> int:
        """For the command itself. What it started may live on."""
        with suppress(trio.BrokenResourceError):
            if (line := await self.control.receive_some()).startswith(b"!"):
                raise ToolError(f"The command could not be started: {line[1:].decode(errors='replace').strip()}.")
            if line:
                return int(line)
        raise ToolError("The command was killed from outside, and its outcome is unknown.")


async def wait_for_descendants(child: Child) -> None:
    if isinstance(child, _KeptChild):
        with suppress(trio.BrokenResourceError):
            async for _ in child.control:
                pass


class Supervisor:
    """Its process starts with the first command, and again if something has killed it."""

    def __init__(self) -> None:
        self._process: trio.Process | None = None
        self._socket: socket.socket | None = None
        self._lock = trio.Lock()
        self._good_until = struct.pack("d", math.inf)

    def allow_until(self, monotonic: float) -> None:
        """Then every command ends, even if the daemon is frozen."""
        self._good_until = struct.pack("d", monotonic)
        if self._socket and sys.platform != "win32":
            with suppress(OSError):  # it has ended, and the next command starts another
                self._socket.send(self._good_until, socket.MSG_DONTWAIT)

    @asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[Child]:
        """When the block ends, the command and all that it started have ended too."""
        if sys.platform == "win32":
            stdin, stderr = (
                (subprocess.PIPE, subprocess.DEVNULL) if launch.talks else (subprocess.DEVNULL, subprocess.STDOUT)
            )
            async with open_process(launch.arguments, launch.cwd, launch.env, stdin=stdin, stderr=stderr) as process:
                yield process
        else:
            with ExitStack() as ours:
                try:
                    child = await self._start(launch, ours)
                except OSError as error:
                    raise ToolError(f"The command could not be started: {error}.") from None
                try:
                    count = 3 + (launch.gate is not None)
                    request = list(launch.arguments), str(launch.cwd), dict(launch.env), launch.confined, count
                    with suppress(trio.BrokenResourceError):  # `wait` reports it
                        await child.control.send_all(marshal.dumps(request))
                    yield child
                finally:
                    with trio.move_on_after(STOP_TIMEOUT_S, shield=True), suppress(trio.BrokenResourceError):
                        await child.control.send_eof()
                        await wait_for_descendants(child)

    async def _start(self, launch: Launch, ours: ExitStack) -> _KeptChild:
        if sys.platform == "win32":
            raise NotImplementedError

        def pipe(our_end: int) -> tuple[trio.abc.Stream, int]:
            ends = os.pipe()
            theirs.callback(os.close, ends[1 - our_end])
            ours.callback((stream := trio.lowlevel.FdStream(ends[our_end])).close)
            return stream, ends[1 - our_end]

        with ExitStack() as theirs:
            near, far = socket.socketpair()
            control = trio.SocketStream(ours.enter_context(trio.socket.from_stdlib_socket(near)))
            theirs.enter_context(far)
            theirs.callback(os.close, nothing := os.open(os.devnull, os.O_RDWR))
            stdout, output = pipe(0)
            stdin, source = pipe(1) if launch.talks else (None, nothing)
            streams = source, output, nothing if launch.talks else output, *filter(None, [launch.gate])
            async with self._lock:
                supervisor = await self._running()
                await trio.lowlevel.wait_writable(supervisor)
                socket.send_fds(supervisor, [self._good_until], [far.fileno(), *streams, *launch.namespaces])
        return _KeptChild(stdin, stdout, control)

    async def _running(self) -> socket.socket:
        if sys.platform == "win32":
            raise NotImplementedError
        if self._socket is None or self._process is None or self._process.poll() is not None:
            await self.aclose()
            self._socket, far = socket.socketpair()
            # The script comes on stdin, so that `pkill -f synapse` spares the process that cleans up after it.
            command = [_real_python(), "-I", "-S", "-", "command-supervisor", str(far.fileno())]
            with far, Path(__file__).with_name("supervisor_process.py").open("rb") as script:
                self._process = await trio.lowlevel.open_process(
                    command, stdin=script, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                    pass_fds=[far.fileno()], start_new_session=True, cwd="/", env=_loader_environment(),
                )  # fmt: skip
        return self._socket

    async def aclose(self) -> None:
        if self._socket:
            self._socket.close()
        if self._process:
            with trio.move_on_after(STOP_TIMEOUT_S, shield=True):
                await self._process.wait()
        self._socket = self._process = None


def _real_python() -> str:
    return os.path.realpath(sys.executable)


def _loader_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
