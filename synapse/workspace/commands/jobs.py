"""A session's commands. Each is a job, which lasts until all that it started has ended."""

import logging
import math
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import trio

from synapse.contract.errors import ToolError
from synapse.contract.workspace_port import RunScope
from synapse.settings import DATABASE_VARIABLE
from synapse.tasks import open_background
from synapse.workspace.commands.output import Output
from synapse.workspace.commands.supervisor import Child, Launch, Supervisor, wait_for_descendants
from synapse.workspace.paths import PathBoundary, printable
from synapse.workspace.processes import find_program
from synapse.workspace.sandbox.bubblewrap import Enclosure, Private, Sandbox, confined_environment
from synapse.workspace.sandbox.guard import Guard, Rules

log = logging.getLogger(__name__)

DRAIN_S = 0.1  # how long after the shell's exit a child may hold the pipe before the job counts as lingering
WATCH_PERIOD_S = 0.05
LAST_INSPECTION_S = 2
MAX_RUNNING_JOBS = 32
KEPT_JOBS = 16  # of those that have ended, with their output

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}


@dataclass
class Job:
    """One command, from its preparation until nothing that it started is left."""

    id: int
    run_id: str
    output: Output
    exit_code: int | None = None
    error: ToolError | None = None
    timed_out: bool = False
    lingers: bool = False  # the shell has exited, and something that it started has not
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    may_run: trio.Event = field(default_factory=trio.Event)  # until this is set, only its sandbox is built
    returned: trio.Event = field(default_factory=trio.Event)  # the shell has exited, or was killed
    ended: trio.Event = field(default_factory=trio.Event)


async def stop_jobs(jobs: Iterable[Job]) -> None:
    """Stop them all at once, and wait for their end even if the caller is cancelled."""
    jobs = list(jobs)
    for job in jobs:
        job.scope.cancel()
    with trio.CancelScope(shield=True):
        for job in jobs:
            await job.ended.wait()


@dataclass(frozen=True)
class Confinement:
    """What a sandboxed command is held to."""

    boundary: PathBoundary
    guard: Guard
    rules: Rules


class Commands:
    """The jobs of one session. They share a temporary folder and, in the sandbox, one network."""

    def __init__(
        self, nursery: trio.Nursery, supervisor: Supervisor, sandbox: Sandbox, scratch: Path, cache: Path
    ) -> None:
        self._nursery = nursery
        self._supervisor = supervisor
        self._sandbox = sandbox
        self._scratch = scratch
        self._private = Private(scratch / "tmp", cache, scratch / "empty")
        self._jobs: dict[int, Job] = {}
        self._last_id: int | None = None
        self._network: list[int] = []  # descriptors of its namespaces, once a command has needed it
        self._making_network = trio.Lock()
        self._shell = lru_cache(1)(_find_shell)

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs.values() if not job.ended.is_set()]

    def find(self, job_id: int) -> Job | None:
        return self._jobs.get(job_id)

    def output_file(self, job_id: int) -> Path:
        return self._scratch / str(job_id)

    async def prepare(
        self, command: str, run: RunScope, timeout_s: float | None, confinement: Confinement | None
    ) -> Job:
        """Make a job of the command. It runs once its `may_run` is set."""
        confined = confinement is not None
        network = await self._own_network() if confined and not run.network else []
        if len(self.running) >= MAX_RUNNING_JOBS:
            running = ", ".join(str(job.id) for job in self.running)
            raise ToolError(f"{MAX_RUNNING_JOBS} commands are still running. Stop one with job: {running}.")
        self._make_folders()
        self._forget_old_jobs()
        job_id = self._next_id()
        job = Job(job_id, run.run_id, Output(self.output_file(job_id)))
        self._jobs[job_id] = job
        root = Path(run.root)
        launch = Launch([*self._shell(root), command], root, _environment(run, confined=confined), confined, network)
        self._nursery.start_soon(self._see_through, job, launch, timeout_s or math.inf, confinement)
        return job

    def close_network(self) -> None:
        while self._network:
            os.close(self._network.pop())

    async def _own_network(self) -> list[int]:
        if not self._network:
            async with self._making_network:
                if not self._network:  # else another command made it while this one waited
                    self._network = await self._sandbox.make_network()
        return self._network

    def _make_folders(self) -> None:
        """This is done for each command, since the user or the sweep may have removed them."""
        for folder in (self._private.temporary, self._private.cache):
            folder.mkdir(parents=True, exist_ok=True)
            folder.parent.touch()  # the sweep goes by this time
        if not self._private.empty_file.exists():
            self._private.empty_file.touch()

    def _forget_old_jobs(self) -> None:
        ended = [job for job in self._jobs.values() if job.ended.is_set()]
        for job in ended[:-KEPT_JOBS]:
            del self._jobs[job.id]
            self.output_file(job.id).unlink(missing_ok=True)

    def _next_id(self) -> int:
        if self._last_id is None:  # go on after the output files of an earlier daemon
            self._last_id = max((int(name) for name in os.listdir(self._scratch) if name.isdigit()), default=0)
        self._last_id += 1
        return self._last_id

    async def _see_through(self, job: Job, launch: Launch, timeout_s: float, confinement: Confinement | None) -> None:
        """The job's own task. Whatever goes wrong becomes the job's error."""
        try:
            async with AsyncExitStack() as stack:
                if confinement:
                    enclosure = await stack.enter_async_context(self._confining(job, launch, confinement))
                    launch = replace(
                        launch, arguments=[*enclosure.arguments, *launch.arguments], start_pipe=enclosure.start_pipe
                    )
                with job.scope, trio.CancelScope() as timeout:
                    if launch.start_pipe is None:  # nothing would hold the command back once it is spawned
                        await job.may_run.wait()
                    async with self._supervisor.spawn(launch) as child:
                        if launch.start_pipe is not None:
                            await job.may_run.wait()
                            os.write(launch.start_pipe, b"!")
                        timeout.relative_deadline = timeout_s
                        await _wait_for_end(job, child, timeout, confinement)
                job.timed_out = timeout.cancelled_caught
        except Exception as error:
            job.error = _as_tool_error(error)
        finally:
            job.lingers = False
            job.returned.set()
            job.ended.set()

    @asynccontextmanager
    async def _confining(self, job: Job, launch: Launch, confinement: Confinement) -> AsyncIterator[Enclosure]:
        """The job's sandbox. The job is stopped if a mount that protects a file is lost."""

        async def watch_mounts() -> None:
            while not (name := enclosure.replaced_file()):  # noqa: ASYNC110 - Python has no inotify
                await trio.sleep(WATCH_PERIOD_S)
            job.error = ToolError(
                f"Stopped, because {printable(name)} was replaced from outside the sandbox. Run it again."
            )
            job.scope.cancel()

        guard = confinement.guard
        enclosing = self._sandbox.enclosing(confinement.boundary, confinement.rules, self._private, launch.env)
        with enclosing as enclosure, guard.command_running():
            try:
                async with open_background() as nursery:
                    nursery.start_soon(watch_mounts)
                    yield enclosure
            finally:
                with trio.move_on_after(LAST_INSPECTION_S, shield=True):
                    if enclosure.replaced_file():
                        _add_finding(job, await guard.review_settings())
                    _add_finding(job, await guard.inspect())


async def _wait_for_end(job: Job, child: Child, timeout: trio.CancelScope, confinement: Confinement | None) -> None:
    """Collect the job's output, until the shell and all that it started have ended."""
    drained = trio.Event()

    async def collect(pipe: trio.abc.ReceiveStream) -> None:
        async for data in pipe:
            job.output.add(data)
        drained.set()

    async def wait_for_the_rest() -> None:
        await wait_for_descendants(child)
        await drained.wait()

    async with trio.open_nursery() as nursery:
        assert child.stdout is not None
        nursery.start_soon(collect, child.stdout)
        job.exit_code = await child.wait()
        with trio.move_on_after(DRAIN_S):
            await wait_for_the_rest()
            return
        job.lingers = True
        timeout.deadline = math.inf  # it was for the shell alone
        if confinement:
            _add_finding(job, await confinement.guard.inspect())
        job.returned.set()
        await wait_for_the_rest()


def _add_finding(job: Job, finding: str) -> None:
    if finding:
        job.output.add(f"\n[{finding}]\n".encode())


def _as_tool_error(error: Exception) -> ToolError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ToolError):
        return error
    if not isinstance(error, OSError):
        log.error("a command broke", exc_info=error)
    return ToolError(f"The command could not be run: {error}.")


def _environment(run: RunScope, *, confined: bool) -> dict[str, str]:
    env = dict(os.environ)
    for name in (*run.secret_env, DATABASE_VARIABLE):
        env.pop(name, None)
    if confined:
        env = confined_environment(env)
    if "PATH" in run.env:  # the caller's view of Python replaces the daemon's
        env.pop("VIRTUAL_ENV", None)
    return env | _UNATTENDED | run.env


def _find_shell(root: Path) -> tuple[str, str]:
    """The program, and its option that takes a command."""
    if bash := find_program("bash", root):
        return bash, "-c"
    if sys.platform == "win32":
        return "cmd.exe", "/c"
    return "/bin/sh", "-c"


def remove_folder(folder: Path) -> None:
    """Remove a folder that commands have written in, also what they made read-only, as Go does with its modules."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
