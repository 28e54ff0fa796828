"""How a handler is tied to its request class."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_type_hints

from synapse.contract.ports import Principal
from synapse.contract.wire.request import AnyRequest, SessionRef
from synapse.runtime.composition import Context
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.workspace.paths import PathBoundary


class Call:
    """What a handler works with. `get` gives any capability that the service's module declares."""

    def __init__(self, caller: Principal, context: Context) -> None:
        self.caller, self.get = caller, context.get
        self.router, self.store = context.get(RuntimeManagerRouter), context.get(Store)

    async def session(self, ref: SessionRef) -> SessionRuntime:
        return await self.router.session(ref.project_id, ref.thread_id)

    async def open_session(self, ref: SessionRef) -> SessionRuntime:
        return await (await self.router.manager(ref.project_id)).open_session(ref.thread_id)

    async def workspace(self, ref: SessionRef) -> PathBoundary:
        manager = await self.router.manager(ref.project_id)
        row = (await manager.open_session(ref.thread_id)).row
        manager.go_to_its_folder()
        return manager.workspace(row)


Handler = TypeVar("Handler", bound=Callable[[Call, Any], Awaitable[object]])


class Operations:
    """A subject's handlers.

    A command's handler queues its writes last, and returns without awaiting them. The gate then commits
    them together with the command's receipt, so a command can neither happen twice nor be lost once answered.
    """

    def __init__(self) -> None:
        self.handlers: dict[type[AnyRequest], Callable[[Call, Any], Awaitable[Any]]] = {}

    def handler(self, function: Handler) -> Handler:
        self.handlers[get_type_hints(function)["request"]] = function
        return function
