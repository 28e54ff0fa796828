"""Runs an operation that the gate has let through."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, cast

import msgspec
import trio

from synapse.contract.errors import ServiceError
from synapse.contract.ports import EventFeed, Principal
from synapse.contract.values import new_id
from synapse.contract.wire.events import WatchEvents
from synapse.contract.wire.request import Command, R, Request, result_type
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.composition import Context
from synapse.runtime.placement import Placement
from synapse.runtime.service.handlers.runs import find_run
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.feed import RunFeed, SessionFeed
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.store.log import StoredLog
from synapse.store.store import Store, digest
from synapse.store.tables import runs
from synapse.store.tables import sessions as session_table


class LocalAgentRuntimeService:
    def __init__(self, context: Context) -> None:
        self._context, self._store, self._placement = context, context.get(Store), context.get(Placement)
        collected = context.collect(Operations)
        self._handlers = {
            request: handler for each in collected for request, handler in each.declaration.handlers.items()
        }
        self._owners = {request: each for each in collected for request in each.declaration.handlers}
        self._in_progress: dict[str, trio.Event] = {}

    async def call(self, caller: Principal, request: Request[R]) -> R:
        """The result may show what is only queued so far. The gate waits for the store before anyone sees it."""
        call = Call(caller, self._context)
        call.get = self._owners[type(request)].get
        if not isinstance(request, Command):
            return cast(R, await self._handlers[type(request)](call, request))
        return cast(R, await (self._once(call, request) if request.command_id else self._command(call, request)))

    @asynccontextmanager
    async def watch(self, request: WatchEvents | StreamRun) -> AsyncIterator[EventFeed]:
        if isinstance(request, WatchEvents):
            async with self._log(request.project, request.session.thread_id, must_be_open=True) as log:
                yield SessionFeed(log, request, request.queue_size)
        else:
            found = await find_run(self._store, request.project_id, request.run_id)
            last = await self._store.read(lambda db: runs.last_sequence(db, found.run.id)) if found.run.ended_us else 0
            async with self._log(request.project, found.thread_id, must_be_open=False) as log:
                yield RunFeed(log, found.run, request.after, last)

    @asynccontextmanager
    async def _log(self, project_id: str, thread_id: str, *, must_be_open: bool) -> AsyncIterator[StoredLog]:
        manager = await self._context.get(RuntimeManagerRouter).manager(project_id)
        if self._placement.is_shared:
            stored = await self._store.read(lambda db: session_table.find_session(db, project_id, thread_id))
            if not stored or (must_be_open and not stored.row.is_open):
                raise ServiceError("not_found", "the session is not open")
            with self._placement.following(stored) as log:
                yield log
            return
        session = await (manager.open_session if must_be_open else manager.session)(thread_id)
        session.advance()  # a command that hosts the daemon resumes only what it is asked about
        session.watchers += 1
        try:
            yield session.log
        finally:
            session.watchers -= 1

    async def _command(self, call: Call, request: Command[Any]) -> Any:
        result = await self._handlers[type(request)](call, request)
        result.command_id = request.command_id or new_id()
        return result

    async def _once(self, call: Call, request: Command[Any]) -> Any:
        who = call.caller.credential.id if call.caller.credential else call.caller.subject
        key = digest(who, request.method, request.project or "", request.thread, request.command_id)
        asked = digest(repr(request)) if request.route else ""  # HTTP's rule: one key, one request
        while key in self._in_progress:
            await self._in_progress[key].wait()
        self._in_progress[key] = trio.Event()
        with ExitStack() as stack:
            stack.callback(lambda: self._in_progress.pop(key).set())
            # So that no other node is between looking for the receipt and saving it.
            claim = await self._placement.claim(request.project or "", request.thread or key)
            stack.callback(self._placement.release, claim)
            if stored := await self._store.receipt(key):
                if stored[0] != asked:
                    raise ServiceError("idempotency_key_reused", "that key was used for another request")
                return msgspec.json.decode(stored[1], type=result_type(type(request)))
            result = await self._command(call, request)
            self._store.save_receipt(key, result.session, asked, msgspec.json.encode(result).decode())
            return result
