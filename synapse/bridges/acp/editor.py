"""The editor at the other end of stdio.

The ACP SDK's connection needs asyncio, so it runs in a thread of its own. Everything else runs under Trio. A message
from the editor crosses to Trio before the SDK routes it, so the agent's methods are ordinary Trio code. A message to
the editor crosses the other way.
"""

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import acp
import trio
from acp import schema
from acp.connection import Connection, MethodHandler
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES, AgentSideConnection

from synapse.bridges.acp.updates import Update
from synapse.client import ServiceError, SynapseError
from synapse.tasks import open_background

T = TypeVar("T")

# Error codes of JSON-RPC and ACP, and the daemon's codes that they stand for.
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32002
ERROR_CODES = {"invalid_params": INVALID_PARAMS, "invalid_request": INVALID_PARAMS, "not_found": NOT_FOUND}


@dataclass
class _EditorMessage:
    """A request or a notification from the editor, on its way from asyncio to Trio."""

    method: str
    params: Any
    is_notification: bool
    result: Future[Any] = field(default_factory=Future)
    reply_sent: trio.Event = field(default_factory=trio.Event)


_being_handled: ContextVar[_EditorMessage] = ContextVar("being_handled")


class Editor:
    """The connection to the editor, for use under Trio."""

    # These are set once `serve` is listening.
    _connection: AgentSideConnection
    _call_agent: MethodHandler

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._trio_token = trio.lowlevel.current_trio_token()
        self._send_to_trio, self._messages = trio.open_memory_channel[_EditorMessage](math.inf)
        self._is_listening = False

    async def serve(self, agent: object) -> None:
        """Serve until the editor hangs up. The agent has those methods of `acp.Agent` that it supports."""
        async with open_background() as nursery:
            nursery.start_soon(self._dispatch, nursery)
            await self._in_asyncio(self._listen(cast(acp.Agent, agent)))

    async def show(self, session_id: str, updates: Sequence[Update]) -> None:
        if updates:
            with suppress(ConnectionError):  # The editor has hung up, so `serve` is about to return.
                await self._in_asyncio(self._send_updates(session_id, updates))

    async def ask(
        self, session_id: str, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> str | None:
        """Ask for permission, and return the id of the option chosen, if any. Cancelling withdraws the request."""
        try:
            response = await self._in_asyncio(self._connection.request_permission(session_id, call, options))
        except (ConnectionError, acp.RequestError, ValueError):
            return None
        if isinstance(response.outcome, schema.AllowedOutcome):
            return response.outcome.option_id
        return None

    def reply_sent(self) -> trio.Event:
        """Return an event that is set once the request that the calling task handles has had its reply."""
        return _being_handled.get().reply_sent

    async def _dispatch(self, nursery: trio.Nursery) -> None:
        async for message in self._messages:
            await nursery.start(self._handle, message)  # They start in order, or a cancel could overtake its prompt.

    async def _handle(self, message: _EditorMessage, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        _being_handled.set(message)
        try:
            with _as_request_errors():
                result = await self._call_agent(message.method, message.params, message.is_notification)
        except Exception as error:
            message.result.set_exception(error)
        else:
            message.result.set_result(result)

    async def _in_asyncio(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine in the asyncio thread. Cancelling the caller cancels it."""
        done = trio.Event()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._in_trio(done.set))
        try:
            await done.wait()
            return future.result()
        finally:
            future.cancel()

    # The rest runs in the asyncio thread.

    def _in_trio(self, action: Callable[..., object], *arguments: object) -> None:
        self._trio_token.run_sync_soon(action, *arguments)

    async def _listen(self, agent: acp.Agent) -> None:
        reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
        async with Connection(self._forward_to_trio, writer, reader, listening=False) as connection:
            self._connection, self._call_agent = AgentSideConnection.attach(agent, connection)
            self._is_listening = True
            await self._connection.listen()
            self._is_listening = False

    async def _forward_to_trio(self, method: str, params: Any, is_notification: bool) -> Any:
        """Hand a message to Trio and wait for its result. The SDK calls this in a task, which then sends the reply."""
        message = _EditorMessage(method, params, is_notification)
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._in_trio(message.reply_sent.set))
        message.result.set_running_or_notify_cancel()  # Now it takes a result even if this task has been cancelled.
        self._in_trio(self._send_to_trio.send_nowait, message)
        try:
            return await asyncio.wrap_future(message.result)
        except asyncio.CancelledError:
            # If the editor has withdrawn a prompt, its run stops. If the editor has only hung up, the run goes on.
            if self._is_listening and method == "session/prompt":
                cancel = _EditorMessage("session/cancel", params, is_notification=True)
                self._in_trio(self._send_to_trio.send_nowait, cancel)
            raise

    async def _send_updates(self, session_id: str, updates: Sequence[Update]) -> None:
        for update in updates:
            await self._connection.session_update(session_id, update)


@asynccontextmanager
async def open_editor() -> AsyncIterator[Editor]:
    """Run the asyncio thread for as long as the block lasts."""

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # As it closes, it cancels the tasks that are left.
            loop.run_forever()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=run_loop, name="acp", daemon=True)
    thread.start()
    try:
        yield Editor(loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@contextmanager
def _as_request_errors() -> Iterator[None]:
    """Keep an error's message, which editors show. The SDK would replace it with "Internal error"."""
    try:
        yield
    except ValueError as error:
        raise acp.RequestError(INVALID_PARAMS, str(error)) from None
    except ServiceError as error:
        raise acp.RequestError(ERROR_CODES.get(error.code, INTERNAL_ERROR), str(error)) from None
    except SynapseError as error:
        raise acp.RequestError(INTERNAL_ERROR, str(error)) from None
