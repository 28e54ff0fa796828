"""The same client for code without an event loop.

Trio runs in a thread for as long as the `with` block lasts. Each call is handed to that thread, and the caller waits
on a future.
"""

import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

import trio

from synapse.client.client import Client, connect
from synapse.client.dialing import AnyPath
from synapse.client.watch import Watch
from synapse.contract.events import Event
from synapse.contract.wire.request import R, Request, SessionRef
from synapse.contract.wire.turns import SubmitTurn
from synapse.tasks import open_background

T = TypeVar("T")


class _TrioThread:
    """A handle on Trio in another thread. It is made in that thread, and its methods are called from any other."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._start(work).result()

    @contextmanager
    def enter(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Use an async context manager in a plain `with` block. Trio needs one task to both enter and exit it."""
        entered: Future[Any] = Future()
        leave = trio.Event()

        async def hold() -> None:
            async with manager as value:
                entered.set_result(value)
                await leave.wait()

        exited: Future[Any] = self._start(hold)
        try:
            wait([entered, exited], return_when=FIRST_COMPLETED)
            if not entered.done():
                exited.result()  # This raises the error that kept it from entering.
            yield entered.result()
        finally:
            self._call_soon(leave.set)
        exited.result()

    def stop(self) -> None:
        self._call_soon(self._nursery.cancel_scope.cancel)

    def _start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        future: Future[T] = Future()

        async def task() -> None:
            try:
                future.set_result(await work())
            except Exception as error:
                future.set_exception(error)
            finally:
                future.cancel()  # If the task was cancelled, this wakes the caller. Otherwise it does nothing.

        trio.from_thread.run_sync(self._nursery.start_soon, task, trio_token=self._token)
        return future

    def _call_soon(self, action: Callable[[], None]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(action)


@contextmanager
def _open_trio_thread() -> Iterator[_TrioThread]:
    started: Future[_TrioThread] = Future()

    async def serve() -> None:
        async with open_background() as nursery:
            started.set_result(_TrioThread(nursery))
            await trio.sleep_forever()

    thread = threading.Thread(target=trio.run, args=(serve,), name="synapse client", daemon=True)
    thread.start()
    trio_thread = started.result()
    try:
        yield trio_thread
    finally:
        trio_thread.stop()
        thread.join()


class BlockingClient:
    """A client whose methods block. Each does what `Client`'s method of that name does. Threads may share one."""

    def __init__(self, trio_thread: _TrioThread, client: Client) -> None:
        self._trio_thread = trio_thread
        self._client = client

    def call(self, request: Request[R]) -> R:
        return self._trio_thread.run(lambda: self._client.call(request))

    def new_session(self, workspace: AnyPath, title: str | None = None) -> SessionRef:
        return self._trio_thread.run(lambda: self._client.new_session(workspace, title))

    def attach(self, session: SessionRef, content: bytes, name: str = "") -> str:
        return self._trio_thread.run(lambda: self._client.attach(session, content, name))

    def watch(self, session: SessionRef, after: int = 0) -> AbstractContextManager[Iterator[Event]]:
        return self._open_events(self._client.watch(session, after))

    def run(self, request: SubmitTurn) -> AbstractContextManager[Iterator[Event]]:
        return self._open_events(self._client.run(request))

    @contextmanager
    def _open_events(self, opening: AbstractAsyncContextManager[Watch]) -> Iterator[Iterator[Event]]:
        with self._trio_thread.enter(opening) as watch:
            yield self._each_event(watch)

    def _each_event(self, watch: Watch) -> Iterator[Event]:
        """Fetch events in batches, since each trip to the other thread is slow."""
        while batch := self._trio_thread.run(watch.next_batch):
            yield from batch


@contextmanager
def connect_blocking(state_dir: AnyPath | None = None, **options: Any) -> Iterator[BlockingClient]:
    """Connect to the daemon from plain code. The arguments are those of `connect`."""
    with _open_trio_thread() as trio_thread, trio_thread.enter(connect(state_dir, **options)) as client:
        yield BlockingClient(trio_thread, client)
