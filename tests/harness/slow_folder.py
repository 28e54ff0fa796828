"""A folder that is slow to answer, so that a test can send a second request in the middle of the first."""

from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from synapse.workspace.local import LocalWorkspaces
from tests.harness.world import PATIENCE_S


@asynccontextmanager
async def overlapping(request_type, first, second):
    """Call `first`, and while the workspace keeps its request of that type waiting, call `second`.

    The block runs once the daemon has done all that it can with both. After it, the request goes on, and both finish.
    """
    reached = trio.Event()
    released = trio.Event()
    call = LocalWorkspaces.call

    async def slow_call(workspaces, request, *on_progress):
        if isinstance(request, request_type) and not reached.is_set():
            reached.set()
            await released.wait()
        return await call(workspaces, request, *on_progress)

    with pytest.MonkeyPatch.context() as patch, trio.fail_after(PATIENCE_S):
        patch.setattr(LocalWorkspaces, "call", slow_call)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(first)
            await reached.wait()
            nursery.start_soon(second)
            await trio.testing.wait_all_tasks_blocked(0.1)
            yield
            released.set()
