"""How a handler is tied to its request class."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from synapse.contract.ports import Principal
from synapse.contract.wire.request import AnyRequest, SessionRef
from synapse.runtime.composition import Diagnostics
from synapse.runtime.dispatcher import Dispatcher
from synapse.runtime.modules.schedules import Timetable
from synapse.runtime.placement import Placement
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.sessions.router import RuntimeManagerRouter
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.audit import Audit
from synapse.store.store import Store
from synapse.workspace.paths import Workspace


@dataclass(frozen=True)
class Facilities:
    router: RuntimeManagerRouter
    store: Store
    placement: Placement
    diagnostics: Diagnostics
    keyring: Keyring
    audit: Audit
    timetable: Timetable
    dispatcher: Dispatcher


class Call:
    """What a handler works with."""

    def __init__(self, caller: Principal, facilities: Facilities) -> None:
        self.caller, self.facilities = caller, facilities
        self.router, self.store = facilities.router, facilities.store

    async def session(self, ref: SessionRef) -> SessionRuntime:
        return await (await self.router.manager(ref.project_id)).session(ref.thread_id)

    async def open_session(self, ref: SessionRef) -> SessionRuntime:
        return await (await self.router.manager(ref.project_id)).open_session(ref.thread_id)

    async def workspace(self, ref: SessionRef) -> Workspace:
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
