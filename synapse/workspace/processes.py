"""Runs the daemon's own short-lived programs, such as git and ripgrep. Each ends with the block that started it.

The model's commands do not come this way, except on Windows: `commands/supervisor.py` starts those.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio

from synapse.contract.errors import ToolError

MAX_STDERR_BYTES = 2000
KILL_TIMEOUT_S = 1

_SYSTEM_FOLDERS = ("/usr/", "/bin", "/nix/", "/run/current-system/")


def find_program(name: str, workspace: Path | None = None) -> str | None:
    """Finds a program on `PATH`, and prefers the system's folders.

    It never takes one from a project's folder, because a sandboxed command could have put it there.
    """
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    system_folders = [folder for folder in folders if folder.startswith(_SYSTEM_FOLDERS)]
    other_folders = [folder for folder in folders if not folder.startswith(_SYSTEM_FOLDERS)]
    for folder in map(Path, system_folders + other_folders):
        program = shutil.which(name, path=folder)
        if program and not _belongs_to_a_project(folder, workspace):
            return program
    return None


def _belongs_to_a_project(folder: Path, workspace: Path | None) -> bool:
    if "node_modules" in folder.parts or (folder.parent / "pyvenv.cfg").exists():
        return True
    if workspace is None or len(workspace.parts) <= 1:  # A workspace at `/` would rule out every program.
        return False
    return folder.is_relative_to(workspace)


@asynccontextmanager
async def open_process(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], *, stdin: int = subprocess.DEVNULL, stderr: int
) -> AsyncIterator[trio.Process]:
    """Starts a program with a pipe for its output. If it outlasts the block, it is killed with its process group."""
    own_group: dict[str, Any] = {} if sys.platform == "win32" else {"start_new_session": True}
    try:
        process = await trio.lowlevel.open_process(
            command, cwd=cwd, env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, **own_group
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not be started: {error}.") from None
    try:
        yield process
    finally:
        _kill(process)
        with trio.move_on_after(KILL_TIMEOUT_S, shield=True):
            await process.wait()
        for pipe in (process.stdin, process.stdout, process.stderr):
            if pipe is not None:
                await trio.aclose_forcefully(pipe)


def _kill(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        elif process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)


async def read_up_to(pipe: trio.abc.ReceiveStream | None, limit: int) -> bytes:
    """Reads until the pipe ends or more than `limit` bytes have come. So a longer result means that it was cut."""
    assert pipe is not None
    data = bytearray()
    while len(data) <= limit:
        chunk = await pipe.receive_some()
        if not chunk:
            break
        data += chunk
    return bytes(data)


async def read_stderr(pipe: trio.abc.ReceiveStream | None) -> str:
    """Gives the start of a program's stderr. It reads and drops the rest, so that a full pipe never blocks it."""
    assert pipe is not None
    start = await read_up_to(pipe, MAX_STDERR_BYTES)
    async for _ in pipe:
        pass
    return start[:MAX_STDERR_BYTES].decode(errors="replace").strip()


@dataclass
class Captured:
    """What a program printed, and how it ended."""

    output: bytes = b""
    stderr: str = ""  # only its start
    status: int | None = None  # This is None if the program was stopped for printing more than the limit.


async def capture(command: Sequence[str], cwd: Path, env: Mapping[str, str], given: bytes, limit: int) -> Captured:
    """Runs a program with `given` as its input, until it ends or has printed more than `limit` bytes."""
    result = Captured()

    async def write_stdin(pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):  # A program may exit before it has read everything.
            async with pipe:
                await pipe.send_all(given)

    async def collect_stderr() -> None:
        result.stderr = await read_stderr(process.stderr)

    stdin = subprocess.PIPE if given else subprocess.DEVNULL
    async with (
        open_process(command, cwd, env, stdin=stdin, stderr=subprocess.PIPE) as process,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(collect_stderr)
        if process.stdin:
            nursery.start_soon(write_stdin, process.stdin)
        result.output = await read_up_to(process.stdout, limit)
        if len(result.output) > limit:
            nursery.cancel_scope.cancel()
        else:
            result.status = await process.wait()
    return result
