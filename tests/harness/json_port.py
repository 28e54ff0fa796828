"""The workspace port as it would be across a network: every request, result, progress and error goes through JSON.

The real workspace still does the work. Run as a script, this starts one of the package's programs with the double in
place: `python -P json_port.py PROGRAM ARGUMENT...`.
"""

import sys
from importlib.metadata import entry_points

import msgspec
import trio

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.wire.request import result_type
from synapse.workspace.local import LocalWorkspaces

call_directly = LocalWorkspaces.call


def there_and_back(value, declared_type):
    copy = msgspec.json.decode(msgspec.json.encode(value), type=declared_type)
    assert copy == value, f"JSON has changed {value!r}"
    return copy


async def call_through_json(workspaces, request, on_progress=port.ignore_progress):
    """Stands in for `LocalWorkspaces.call`. Like a network, it also lets other tasks run on the way there and back."""
    callers_own_errors = []

    async def pass_on(progress):
        try:
            await on_progress(there_and_back(progress, port.Progress))
        except Exception as error:
            callers_own_errors.append(error)
            raise

    await trio.lowlevel.checkpoint()
    try:
        result = await call_directly(workspaces, there_and_back(request, type(request)), pass_on)
    except Exception as error:
        if error in callers_own_errors:
            raise
        raise _rebuilt(error, request) from None
    await trio.lowlevel.checkpoint()
    return there_and_back(result, result_type(type(request)))


def _rebuilt(error, request):
    """Only the text and the code of an error arrive, and only the kind of error that the port promises."""
    message = there_and_back(str(error), str)
    if isinstance(request, port.RunRequest):
        assert isinstance(error, ToolError), repr(error)
        return ToolError(message)
    assert isinstance(error, ServiceError), repr(error)
    return ServiceError(error.code, message)


if __name__ == "__main__":
    LocalWorkspaces.call = call_through_json
    del sys.argv[0]
    [program] = entry_points(group="console_scripts", name=sys.argv[0])
    sys.exit(program.load()())
