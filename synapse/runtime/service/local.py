"""Runs an operation that the gate has let through: it places the request, and then calls its handler."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import trio

from synapse.contract.errors import ServiceError
from synapse.contract.ports import EventFeed, Principal
from synapse.contract.values import new_id
from synapse.contract.wire.events import WatchEvents
from synapse.contract.wire.request import AnyRequest, Command, R, Request, result_type
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.composition import Registered
from synapse.runtime.placement import Elsewhere, Placement
from synapse.runtime.service.handlers.runs import find_run
from synapse.runtime.service.operations import Declared, Destination, Operations
from synapse.runtime.sessions.feed import RunFeed, SessionFeed
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.log import StoredLog
from synapse.store.store import Store, digest
from synapse.store.tables import runs
from synapse.store.tables import sessions as session_table

_ANYWHERE = Destination()


@dataclass(frozen=True)
class _Operation:
    handler: Declared
    locator: Declared | None
    capability: Callable[[type], object]  # gives those of the module that registered it

    async def run(self, declared: Declared, request: AnyRequest, given: dict[type, object]) -> Any:
        arguments = [given[need] if need in given else self.capability(need) for need in declared.needs]
        return await declared.function(request, *arguments)


class LocalAgentRuntimeService:
    """Finds each request's project and session, and runs its handler: for a command, once for each `command_id`."""

    def __init__(
        self,
        subjects: Sequence[Registered[Operations]],
        router: RuntimeManagerRouter,
        store: Store,
        placement: Placement,
    ) -> None:
        self._router = router
        self._store = store
        self._placement = placement
        self._operations: dict[type[AnyRequest], _Operation] = {}
        self._in_progress: dict[str, trio.Event] = {}  # the commands that are being handled, by their receipt's key
        for subject in subjects:
            _check_needs(subject)
            for request_type, handler in subject.declaration.handlers.items():
                locator = subject.declaration.locators.get(request_type)
                self._operations[request_type] = _Operation(handler, locator, subject.get)

    async def call(self, caller: Principal, request: Request[R]) -> R:
        """The result may show what is only queued so far. The gate waits for the store before anyone sees it."""
        if not isinstance(request, Command):
            return cast(R, await self._handle(caller, request))
        if request.command_id:
            return cast(R, await self._handle_once(caller, request))
        return cast(R, await self._handle_command(caller, request))

    # Placing and handling

    async def _handle(self, caller: Principal, request: AnyRequest) -> Any:
        operation = self._operations[type(request)]
        destination = await _locate(operation, request)
        given: dict[type, object] = {Principal: caller}
        with ExitStack() as pins:
            if destination != _ANYWHERE or RuntimeManager in operation.handler.needs:
                given |= await self._arrive(request, destination, pins)
            try:
                return await operation.run(operation.handler, request, given)
            except Elsewhere as error:
                # The handler may have changed something, so the request must not be sent on to be handled again.
                raise ServiceError(error.code, str(error)) from None

    async def _arrive(self, request: AnyRequest, destination: Destination, pins: ExitStack) -> dict[type, object]:
        """Load and pin the request's project and session, or raise `Elsewhere` if it is not for this node."""
        assert request.project is not None
        manager = await self._router.manager(request.project)
        pins.enter_context(manager.pinned())
        found: dict[type, object] = {RuntimeManager: manager}
        if destination.thread_id is not None:
            session = await manager.session(destination.thread_id)
            pins.enter_context(session.pinned())
            await manager.check_reach([session])
            found[SessionRuntime] = session
        if destination.needs_folder and not await manager.reaches_project():
            if node_id := self._placement.node_that_reaches(manager.project_id):
                raise Elsewhere(node_id)
            raise ServiceError("no_node", f"no running node reaches {manager.project.path}; start one that does")
        return found

    # Commands

    async def _handle_command(self, caller: Principal, request: Command[Any]) -> Any:
        result = await self._handle(caller, request)
        result.command_id = request.command_id or new_id()
        return result

    async def _handle_once(self, caller: Principal, request: Command[Any]) -> Any:
        """Give the stored result if the command has been handled before. Otherwise handle it, and store its result."""
        who = caller.credential.id if caller.credential else caller.subject
        key = digest(who, request.method, request.project or "", request.thread, request.command_id)
        asked = digest(repr(request)) if request.route else ""  # over HTTP, a key must come with the same request
        while key in self._in_progress:
            await self._in_progress[key].wait()
        with self._marked_in_progress(key):
            # The claim keeps any other node from coming between the search for the receipt and its saving.
            claim = await self._placement.claim(request.project or "", request.thread or key)
            try:
                if receipt := await self._store.receipt(key):
                    return _stored_result(request, asked, receipt)
                result = await self._handle_command(caller, request)
                self._store.save_receipt(key, result.session, asked, msgspec.json.encode(result).decode())
                return result
            finally:
                self._placement.release(claim)

    @contextmanager
    def _marked_in_progress(self, key: str) -> Iterator[None]:
        self._in_progress[key] = trio.Event()
        try:
            yield
        finally:
            self._in_progress.pop(key).set()

    # Watching

    @asynccontextmanager
    async def watch(self, request: WatchEvents | StreamRun) -> AsyncIterator[EventFeed]:
        if isinstance(request, WatchEvents):
            async with self._watching(request.project, request.session.thread_id, must_be_open=True) as log:
                yield SessionFeed(log, request, request.queue_size)
            return
        placed = await find_run(self._store, request.project_id, request.run_id)
        ending = None
        if placed.run.ended_us:
            ending = await self._store.read(lambda db: runs.last_sequence(db, placed.run.id))
        async with self._watching(request.project, placed.thread_id, must_be_open=False) as log:
            yield RunFeed(log, placed.run, request.after, ending)

    @asynccontextmanager
    async def _watching(self, project_id: str, thread_id: str, *, must_be_open: bool) -> AsyncIterator[StoredLog]:
        manager = await self._router.manager(project_id)
        if self._placement.is_shared:  # then the log is read from the store, whichever node has the session
            stored = await self._store.read(lambda db: session_table.find_session(db, project_id, thread_id))
            if stored is None or (must_be_open and not stored.row.is_open):
                raise ServiceError("not_found", "the session is not open")
            with self._placement.following(stored) as log:
                yield log
            return
        session = await manager.session(thread_id)
        if must_be_open:
            session.require_open()
        session.advance()  # a command that hosts the daemon resumes only the sessions that it is asked about
        session.watchers += 1
        try:
            yield session.log
        finally:
            session.watchers -= 1


def _check_needs(subject: Registered[Operations]) -> None:
    """Raise CompositionError if a handler or locator needs what its module does not declare."""
    for locator in subject.declaration.locators.values():
        for need in locator.needs:
            subject.check_declared(need)
    for handler in subject.declaration.handlers.values():
        for need in handler.needs:
            if need in (RuntimeManager, SessionRuntime):
                subject.check_declared(RuntimeManagerRouter)
            elif need is not Principal:
                subject.check_declared(need)


async def _locate(operation: _Operation, request: Any) -> Destination:
    if operation.locator:
        return cast(Destination, await operation.run(operation.locator, request, {}))
    if SessionRuntime in operation.handler.needs:
        return Destination(request.session.thread_id)
    return _ANYWHERE


def _stored_result(request: AnyRequest, asked: str, receipt: tuple[str, str]) -> Any:
    asked_then, result = receipt
    if asked_then != asked:
        raise ServiceError("idempotency_key_reused", "that key was used for another request")
    return msgspec.json.decode(result, type=result_type(type(request)))
