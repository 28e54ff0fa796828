"""A project's runs, as MCP tools for another agent.

The SDK makes each tool's schema from its function. So the docstrings are what that agent reads, and the parameters are
in camel case, as the tools' results are.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import msgspec
import trio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import Field

from synapse import __version__
from synapse.client import Client, ServiceError, SynapseError, events, wire
from synapse.contract.runs import Status
from synapse.contract.spelling import in_camel_case

Json = dict[str, Any]
SandboxedMode = Literal["read-only", "ask", "workspace"]  # Another model does not get to choose `full`.

POLL_S = 0.25
READ_ENDING_S = 5  # The least time allowed for reading the ending of a run that has ended already.

_READ_ONLY = ToolAnnotations(read_only_hint=True)


def build_server(client: Client, project_id: str) -> MCPServer:
    server = MCPServer("synapse", version=__version__, log_level="ERROR")

    @server.tool("synapse.run.events.list", annotations=_READ_ONLY)
    async def timeline(
        runId: str,
        afterSequence: Annotated[int, Field(ge=0, le=2**31 - 1, strict=True)] = 0,
        limit: Annotated[int, Field(ge=1, le=64, strict=True)] = 32,
    ) -> Json:
        """A page of a run's timeline: what happened, when and by whom, with none of its content."""
        with _as_tool_errors():
            try:
                page = await client.call(wire.runs.ListRunEvents(project_id, runId, afterSequence, limit))
            except ServiceError as error:
                if error.code != "run_not_found":
                    raise
                empty = wire.runs.Timeline(events=[], has_more=False, next_after_sequence=afterSequence)
                return {"found": False} | _as_json(empty)
        return {"found": True} | _as_json(page)

    @server.tool("synapse.run.list", annotations=_READ_ONLY)
    async def list_runs(status: Status | None = None, cursor: str | None = None, limit: int = 20) -> Json:
        """The project's runs, latest first. Give `nextCursor` as `cursor` for more."""
        with _as_tool_errors():
            return _as_json(await client.call(wire.runs.ListRuns(project_id, status, cursor, limit)))

    @server.tool("synapse.run.start")
    async def start(
        prompt: str,
        threadId: str | None = None,
        model: str | None = None,
        mode: SandboxedMode | None = None,
        worktree: bool = False,
    ) -> Json:
        """Give the coding agent a task, in a new session or in that one. It returns at once; await the run next."""
        with _as_tool_errors():
            request = wire.runs.StartRun(project_id, prompt, threadId, model=model, mode=mode, worktree=worktree)
            return _as_json(await client.call(request))

    @server.tool("synapse.run.await", annotations=_READ_ONLY)
    async def await_run(runId: str, timeoutS: Annotated[float, Field(ge=0, le=3600)] = 50) -> Json:
        """Wait until a run ends or needs a person's approval, and give its status, with its answer once it has one."""
        with _as_tool_errors():
            run = await _get_detailed_run(client, project_id, runId)
            ending = await _wait_for_run(client, run, timeoutS)
            result = _as_json(await client.call(wire.runs.GetRun(project_id, runId)))
        if ending:
            result["answer"] = ending.final_text
            result["error"] = ending.error
        return result

    @server.tool("synapse.run.cancel")
    async def cancel(runId: str) -> Json:
        """Ask a run to stop."""
        with _as_tool_errors():
            return _as_json(await client.call(wire.runs.CancelRun(project_id, runId)))

    return server


async def _get_detailed_run(client: Client, project_id: str, run_id: str) -> wire.runs.RunInfo:
    """Only a listing gives a run's detail. Getting the run first refuses an id that is unknown or incomplete."""
    await client.call(wire.runs.GetRun(project_id, run_id))
    page = await client.call(wire.runs.ListRuns(project_id, id_prefix=run_id, detailed=True))
    [run] = page.runs
    return run


async def _wait_for_run(client: Client, run: wire.runs.RunInfo, timeout_s: float) -> events.Ending | None:
    """Wait until the run ends, it needs an approval, or the time is up. Return its ending, if that was seen."""
    if run.detail is None:  # The caller may not read the run's events.
        with trio.move_on_after(timeout_s):
            await _poll_while_active(client, run)
        return None

    if run.ended_at_ms:
        timeout_s = max(timeout_s, READ_ENDING_S)
    kinds = [*events.ENDING_KINDS, events.TurnWaitingApproval.kind]
    async with client.watch_run(run, kinds) as watch:
        with trio.move_on_after(timeout_s):
            async for event in watch:
                payload = event.decode()
                if isinstance(payload, events.Ending):
                    return payload
                # The watch also replays old questions, so ask whether one waits now.
                view = await client.call(wire.sessions.GetSession(run.detail.session))
                if view.status == "waiting_approval":
                    break
    return None


async def _poll_while_active(client: Client, run: wire.runs.RunInfo) -> None:
    while run.status in ("queued", "running"):
        await trio.sleep(POLL_S)
        run = await client.call(wire.runs.GetRun(run.project_id, run.run_id))


def _as_json(result: object) -> Json:
    converted: Json = in_camel_case(msgspec.to_builtins(result))
    return converted


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    """Tell the calling agent why a tool failed, starting with the daemon's code if there is one."""
    try:
        yield
    except ServiceError as error:
        raise ToolError(f"{error.code}: {error}") from None
    except (SynapseError, ValueError) as error:
        raise ToolError(f"failed: {error}") from None
