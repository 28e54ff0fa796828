"""One MCP server, through the official SDK. Importing this imports the SDK."""

import base64
import logging
import os
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types
import msgspec
import trio
from mcp import Client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage

from synapse import __version__
from synapse.contract.errors import ToolError
from synapse.contract.runs import McpServer
from synapse.contract.values import one_line
from synapse.mcp.pool import Answer, RemoteTool
from synapse.tasks import open_background
from synapse.workspace.commands.supervisor import Child, Launch, Supervisor

T = TypeVar("T")

MAX_MESSAGE_BYTES = 32 * 1024**2
MAX_TOOL_PAGES = 100

for _name in ("mcp", "client", "httpx2"):  # their records may quote what a server sent
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class _SdkConnection:
    def __init__(self, client: Client, timeout_s: float, lost: trio.Event) -> None:
        self._client, self._timeout_s, self.lost = client, timeout_s, lost

    async def tools(self) -> list[RemoteTool]:
        found, cursor = [], None
        for _ in range(MAX_TOOL_PAGES):
            page = await self._ask(partial(self._client.list_tools, cursor=cursor))
            found += [RemoteTool(each.name, each.description or "", each.input_schema) for each in page.tools]
            if not (cursor := page.next_cursor):
                break
        return found

    async def call(self, tool: str, arguments: dict[str, Any]) -> Answer:
        result = await self._ask(partial(self._client.call_tool, tool, arguments))
        texts, images = [], []
        for block in result.content:
            inner = getattr(block, "resource", block)
            if isinstance(block, mcp_types.ImageContent):
                with suppress(ValueError):
                    images.append(base64.b64decode(block.data))
            else:
                texts.append(getattr(inner, "text", None) or f"[{block.type} {getattr(inner, 'uri', '')}]")
        if result.structured_content and not texts:
            texts.append(msgspec.json.encode(result.structured_content).decode())
        return Answer("\n".join(texts), images, bool(result.is_error))

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            with trio.move_on_after(self._timeout_s):
                return await request()
            cause = f"It took more than {self._timeout_s:g} s"
        except MCPError as error:
            if error.code not in (mcp_types.CONNECTION_CLOSED, mcp_types.INVALID_REQUEST):
                raise ToolError(f"The server refused: {one_line(str(error), 2000)}") from None
            self.lost.set()
            cause = "The server's connection was lost"
        except (ValueError, RuntimeError, httpx2.HTTPError) as error:
            cause = f"The server gave no usable answer ({one_line(str(error), 500)})"
        raise ToolError(f"{cause}, so the outcome is unknown. Check before you repeat it.")


@asynccontextmanager
async def connect(supervisor: Supervisor, settings: McpServer) -> AsyncIterator[_SdkConnection]:
    lost = trio.Event()
    async with AsyncExitStack() as stack:
        transport: Any
        if settings.url:
            headers = {name: _expanded(value) for name, value in settings.headers.items()}
            http = httpx2.AsyncClient(
                headers=headers, timeout=httpx2.Timeout(30, read=None), event_hooks={"response": [_check_login]}
            )
            transport = streamable_http_client(
                _expanded(settings.url), http_client=await stack.enter_async_context(http)
            )
        else:
            transport = _over_pipes(await stack.enter_async_context(supervisor.spawn(_launch(settings))), lost)
        client = Client(transport, client_info=mcp_types.Implementation(name="synapse", version=__version__))
        yield _SdkConnection(await stack.enter_async_context(client), settings.timeout_s, lost)


async def _check_login(response: httpx2.Response) -> None:
    if response.status_code in (401, 403):  # the SDK's own error leaves the status out
        raise ToolError(f"it answered {response.status_code}; check the credential in its `headers`")


def _launch(settings: McpServer) -> Launch:
    """By default it runs outside the project, where the agent could have changed what `npx` or `python -m` find."""
    env = get_default_environment() | {name: _expanded(value) for name, value in settings.env.items()}
    program, *arguments = map(_expanded, settings.command)
    cwd = Path(_expanded(settings.cwd) or os.sep).expanduser()
    program = os.path.expanduser(program)
    if not (found := shutil.which(cwd / program if os.sep in program else program, path=env.get("PATH"))):
        raise ToolError(f"there is no program {program} on the daemon's PATH")
    return Launch([str(found), *arguments], cwd, env, talks=True)


def _expanded(text: str) -> str:
    """So that a secret can stay in the daemon's environment."""
    try:
        return re.sub(r"\$\{(\w+)\}", lambda name: os.environ[name[1]], text)
    except KeyError as missing:
        raise ToolError(f"{missing} is not set in the daemon's environment") from None


@asynccontextmanager
async def _over_pipes(child: Child, lost: trio.Event) -> AsyncIterator[Any]:
    """The SDK's own stdio transport would start the process itself, and leave it behind if the daemon were killed."""
    arrived, to_read = anyio.create_memory_object_stream[SessionMessage]()
    to_write, leaving = anyio.create_memory_object_stream[SessionMessage]()

    async def read(pipe: trio.abc.ReceiveStream) -> None:
        pending = bytearray()
        async for data in pipe:
            pending += data
            if len(pending) > MAX_MESSAGE_BYTES:
                break
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    with suppress(ValueError, anyio.BrokenResourceError):  # servers print other things too
                        message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                        await arrived.send(SessionMessage(message))
        arrived.close()
        lost.set()

    async def write(pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):
            async for each in leaving:
                await pipe.send_all(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    assert child.stdin is not None
    assert child.stdout is not None
    with arrived, to_read, to_write, leaving:
        async with open_background() as nursery:
            nursery.start_soon(read, child.stdout)
            nursery.start_soon(write, child.stdin)
            yield to_read, to_write
