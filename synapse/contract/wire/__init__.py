"""Wire v1. Each operation is one request class, which names its method, permission and result."""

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

_SUBJECTS = (
    connection, console, projects, sessions, turns, runs, events, workspace, attachments, access, unattended, daemon,
)  # fmt: skip
OPERATIONS: list[type[AnyRequest]] = [
    value
    for module in _SUBJECTS
    for value in vars(module).values()
    if isinstance(value, type)
    and issubclass(value, Request)
    and value.__module__ == module.__name__
    and hasattr(value, "method")
]
METHODS = {each.method: each for each in OPERATIONS if each is not runs.StreamRun}  # that one is only for HTTP
