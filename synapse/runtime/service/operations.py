"""How a handler is tied to its request, and says what it needs.

A handler is a function whose parameters are filled in by their types:

    @operations.handler
    async def rename(request: wire.RenameSession, session: SessionRuntime) -> wire.Renamed: ...

The first is the request. Each other is one of these:

- `Principal`: the caller.
- `RuntimeManager`: the project that the request names.
- `SessionRuntime`: the session that the request is for, which stays loaded until the handler returns.
- A capability. The module that registers the handler must declare it, or the daemon does not start.

A request is for the session in its `session` field. Where that is not so, or where the request needs the project's
folder, a *locator* gives its `Destination`. A locator takes the request and capabilities, and only reads. In a cluster
the request moves to the right node before its handler runs, so a handler runs once and on one node.

A command's handler queues its writes last, and returns without awaiting anything more. They then commit together with
the command's receipt, so a command can neither happen twice nor be lost once it is answered.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_type_hints

from synapse.contract.wire.request import AnyRequest

AnyFunction = Callable[..., Awaitable[Any]]
Handler = TypeVar("Handler", bound=AnyFunction)
Locator = TypeVar("Locator", bound=Callable[..., Awaitable["Destination"]])


@dataclass(frozen=True)
class Destination:
    """Where a request must be handled, within its project."""

    thread_id: str | None = None  # on the node that has this session
    needs_folder: bool = False  # on a node that reaches the project's folder


@dataclass(frozen=True)
class Declared:
    """A handler or locator, with the types of its parameters after the request."""

    function: AnyFunction
    needs: tuple[type, ...]


class Operations:
    """The handlers of one subject, with their locators. A module registers it, and the service collects it."""

    def __init__(self) -> None:
        self.handlers: dict[type[AnyRequest], Declared] = {}
        self.locators: dict[type[AnyRequest], Declared] = {}

    def handler(self, function: Handler) -> Handler:
        _add(function, self.handlers)
        return function

    def locator(self, function: Locator) -> Locator:
        """Its request may be a union, for several that are located alike."""
        _add(function, self.locators)
        return function


def _add(function: AnyFunction, table: dict[type[AnyRequest], Declared]) -> None:
    hints = get_type_hints(function)
    del hints["return"]
    request, *needs = hints.values()
    for request_type in get_args(request) or [request]:
        table[request_type] = Declared(function, tuple(needs))
