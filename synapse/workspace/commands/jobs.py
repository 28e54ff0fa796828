"""A session's commands. Each is a job that lasts until all that it started has ended."""

import logging
import math
import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import trio

from synapse.contract.errors import ToolError
from synapse.contract.runs import RunSpec
from synapse.settings import DATABASE_VARIABLE
from synapse.tasks import open_background
from synapse.workspace.commands.output import Output
from synapse.workspace.commands.supervisor import Child, Launch, Supervisor, wait_for_descendants
from synapse.workspace.paths import PathBoundary, shown
from synapse.workspace.processes import find_program
from synapse.workspace.sandbox.bubblewrap import Enclosure, Private, Sandbox, confined_environment
from synapse.workspace.sandbox.guard import Guard, Rules

log = logging.getLogger(__name__)

DRAIN_S = 0.1  # after the shell exits, for a child that still holds the pipe
WATCH_PERIOD_S = 0.05
MAX_RUNNING_JOBS = 32
KEPT_JOBS = 16  # that have ended, with their output

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}


def command_environment(plan: RunSpec, *, confined: bool) -> dict[str, str]:
    env = dict(os.environ)
    for name in (*plan.secret_env, DATABASE_VARIABLE):
        env.pop(name, None)
    if confined:
        env = confined_environment(env)
    if "PATH" in plan.env:  # the caller's view of Python replaces the daemon's
        env.pop("VIRTUAL_ENV", None)
    return env | _UNATTENDED | plan.env


def _find_shell(root: Path) -> tuple[str, str]:
    if bash := find_program("bash", root):
        return bash, "-c"
    return ("cmd.exe", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")


@dataclass
class Job:
    id: int
    run_id: str
    output: Output
    exit_code: int | None = None
    error: ToolError | None = None
    timed_out: bool = False
    lingers: bool = False  # the shell has exited, and something that it started has not
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    may_run: trio.Event = field(default_factory=trio.Event)  # until then only its sandbox is set up
    returned: trio.Event = field(default_factory=trio.Event)  # the shell has exited, or was killed
    ended: trio.Event = field(default_factory=trio.Event)

    async def stop(self) -> None:
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.ended.wait()


@dataclass(frozen=True)
class Confinement:
    workspace: PathBoundary
    guard: Guard
    rules: Rules


class Commands:
    """They share a temporary folder and, in the sandbox, one network. Both are made on first use."""

    def __init__(
        self, nursery: trio.Nursery, supervisor: Supervisor, sandbox: Sandbox, scratch: Path, cache: Path
    ) -> None:
        self._nursery, self._supervisor, self.sandbox = nursery, supervisor, sandbox
        self._scratch, self._private = scratch, Private(scratch / "tmp", cache, scratch / "empty")
        self._jobs: dict[int, Job] = {}
        self._last_id: int | None = None
        self._network: list[int] = []
        self._shell = lru_cache(1)(_find_shell)

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs.values() if not job.ended.is_set()]

    def find(self, job_id: int) -> Job | None:
        return self._jobs.get(job_id)

    def output_file(self, job_id: int) -> Path:
        return self._scratch / str(job_id)

    async def start(
        self, command: str, run_id: str, plan: RunSpec, timeout_s: float | None, confinement: Confinement | None
    ) -> Job:
        if len(self.running) >= MAX_RUNNING_JOBS:
            running = ", ".join(str(job.id) for job in self.running)
            raise ToolError(f"{MAX_RUNNING_JOBS} commands are still running. Stop one with job: {running}.")
        root, confined = Path(plan.root), confinement is not None
        if confined and not plan.network and not self._network:
            self._network = await self.sandbox.make_network()
        network = () if plan.network or not confined else self._network
        env = command_environment(plan, confined=confined)
        launch = Launch([*self._shell(root), command], root, env, confined, network)
        job_id = self._next_id()
        job = self._jobs[job_id] = Job(job_id, run_id, Output(self.output_file(job_id)))
        self._nursery.start_soon(self._see_through, job, launch, timeout_s or math.inf, confinement)
        return job

    async def stop(self, chosen: Callable[[Job], bool] = lambda job: True) -> None:
        jobs = list(filter(chosen, self.running))
        for job in jobs:
            job.scope.cancel()
        for job in jobs:
            await job.stop()

    def release(self) -> None:
        while self._network:
            os.close(self._network.pop())

    async def end(self) -> None:
        await self.stop()
        self.release()
        await trio.to_thread.run_sync(remove_folder, self._scratch)

    def _next_id(self) -> int:
        for folder in (self._private.temporary, self._private.cache):
            folder.mkdir(parents=True, exist_ok=True)
            folder.parent.touch()  # housekeeping goes by this
        if self._last_id is None:
            self._private.empty_file.touch()
            self._last_id = max(map(int, filter(str.isdigit, os.listdir(self._scratch))), default=0)
        for job in [job for job in self._jobs.values() if job.ended.is_set()][:-KEPT_JOBS]:
            del self._jobs[job.id]
            self.output_file(job.id).unlink(missing_ok=True)
        self._last_id += 1
        return self._last_id

    async def _see_through(self, job: Job, launch: Launch, timeout_s: float, confinement: Confinement | None) -> None:
        try:
            async with AsyncExitStack() as stack:
                if confinement:
                    enclosure = await stack.enter_async_context(self._confining(job, launch, confinement))
                    launch = replace(launch, arguments=[*enclosure.arguments, *launch.arguments], gate=enclosure.gate)
                with job.scope, trio.CancelScope() as patience:
                    if launch.gate is None:
                        await job.may_run.wait()
                    async with self._supervisor.spawn(launch) as child:
                        if launch.gate is not None:
                            await job.may_run.wait()
                            os.write(launch.gate, b"!")
                        patience.relative_deadline = timeout_s
                        await _follow(job, child, patience, confinement)
                job.timed_out = patience.cancelled_caught
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not isinstance(error, ToolError | OSError):
                log.exception("a command broke")
            job.error = error if isinstance(error, ToolError) else ToolError(f"The command could not be run: {error}.")
        finally:
            job.lingers = False
            job.returned.set()
            job.ended.set()

    @asynccontextmanager
    async def _confining(self, job: Job, launch: Launch, confinement: Confinement) -> AsyncIterator[Enclosure]:
        async def watch() -> None:
            while not (name := enclosure.replaced_file()):  # noqa: ASYNC110 - Python has no inotify
                await trio.sleep(WATCH_PERIOD_S)
            job.error = ToolError(
                f"Stopped, because {shown(name)} was replaced from outside the sandbox. Run it again."
            )
            job.scope.cancel()

        guard = confinement.guard
        enclosing = self.sandbox.enclosing(confinement.workspace, confinement.rules, self._private, launch.env)
        with enclosing as enclosure, guard.command_running():
            try:
                async with open_background() as nursery:
                    nursery.start_soon(watch)
                    yield enclosure
            finally:
                with trio.move_on_after(2, shield=True):
                    if enclosure.replaced_file():
                        _report(job, await guard.review_settings())
                    _report(job, await guard.inspect())


async def _follow(job: Job, child: Child, patience: trio.CancelScope, confinement: Confinement | None) -> None:
    async def collect(pipe: trio.abc.ReceiveStream) -> None:
        async for data in pipe:
            job.output.add(data)
        drained.set()

    async def settle() -> None:
        await wait_for_descendants(child)
        await drained.wait()

    drained = trio.Event()
    async with trio.open_nursery() as nursery:
        assert child.stdout is not None
        nursery.start_soon(collect, child.stdout)
        job.exit_code = await child.wait()
        with trio.move_on_after(DRAIN_S):
            await settle()
            return
        patience.deadline, job.lingers = math.inf, True  # the timeout was for the shell
        if confinement:
            _report(job, await confinement.guard.inspect())
        job.returned.set()
        await settle()


def _report(job: Job, finding: str) -> None:
    if finding:
        job.output.add(f"\n[{finding}]\n".encode())


def remove_folder(folder: Path) -> None:
    """Also what a command made read-only, as Go does with its modules."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
