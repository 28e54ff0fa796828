"""Version 1 of the wire protocol.

Each operation is one request class in the module of its subject. The class names the method, the permission that it
needs and the type of its result, and its fields are the parameters. Dispatch, the permission check, the typed client,
the schemas and the manual's tables all read that one declaration. Its docstring is what the manual says of it.

The wire calls a session's id `thread_id`, and in most places a run's id `turn_id`.
"""

from collections.abc import Iterator
from types import ModuleType

from synapse.contract.wire import (
    access,
    attachments,
    connection,
    console,
    daemon,
    events,
    projects,
    runs,
    sessions,
    turns,
    unattended,
    workspace,
)
from synapse.contract.wire.request import AnyRequest, Request

# The manual lists the operations in this order.
_SUBJECTS = (
    connection, console, projects, sessions, turns, runs, events, workspace, attachments, access, unattended, daemon,
)  # fmt: skip


def _operations_in(subject: ModuleType) -> Iterator[type[AnyRequest]]:
    for value in vars(subject).values():
        if not (isinstance(value, type) and issubclass(value, Request)):
            continue
        # A request class with no method is only a base of others.
        if value.__module__ == subject.__name__ and hasattr(value, "method"):
            yield value


OPERATIONS = [operation for subject in _SUBJECTS for operation in _operations_in(subject)]

# The operations of the WebSocket, by method. `StreamRun` is served only over HTTP.
METHODS = {operation.method: operation for operation in OPERATIONS if operation is not runs.StreamRun}
