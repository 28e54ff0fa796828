"""The connection to one MCP server, through the official SDK.

Importing this module imports the SDK, so the pool does that only when a server is first used.
"""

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
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage

from synapse import __version__
from synapse.contract.errors import ToolError
from synapse.contract.runs import McpServer
from synapse.contract.values import one_line
from synapse.mcp.pool import McpConnection, RemoteResult, RemoteTool, StartProcess
from synapse.tasks import open_background

T = TypeVar("T")

MAX_MESSAGE_BYTES = 32 * 1024**2
MAX_TOOL_PAGES = 100

# The SDK's loggers are silenced, because their records may quote what a server sent.
for _name in ("mcp", "client", "httpx2"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


@asynccontextmanager
async def connect(start_process: StartProcess, settings: McpServer) -> AsyncIterator[McpConnection]:
    """Connect to the server at a URL, or start its command and connect to that."""
    lost = trio.Event()
    async with AsyncExitStack() as stack:
        transport: Any
        if settings.url:
            http = await stack.enter_async_context(_http_client(settings))
            transport = streamable_http_client(_expand_variables(settings.url), http_client=http)
        else:
            process = await stack.enter_async_context(start_process(*_command(settings)))
            assert process.stdin is not None
            assert process.stdout is not None
            transport = _pipe_transport(process.stdin, process.stdout, lost)
        identity = mcp_types.Implementation(name="synapse", version=__version__)
        client = await stack.enter_async_context(Client(transport, client_info=identity))
        yield _SdkConnection(client, settings.timeout_s, lost)


class _SdkConnection:
    """An `McpConnection` that translates the SDK's types and errors into ours."""

    def __init__(self, client: Client, timeout_s: float, lost: trio.Event) -> None:
        self._client = client
        self._timeout_s = timeout_s
        self.lost = lost

    async def tools(self) -> list[RemoteTool]:
        tools = []
        cursor = None
        for _ in range(MAX_TOOL_PAGES):
            page = await self._ask(partial(self._client.list_tools, cursor=cursor))
            for tool in page.tools:
                tools.append(RemoteTool(tool.name, tool.description or "", tool.input_schema))
            cursor = page.next_cursor
            if not cursor:
                break
        return tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> RemoteResult:
        result = await self._ask(partial(self._client.call_tool, tool, arguments))
        texts = []
        images = []
        for block in result.content:
            if isinstance(block, mcp_types.ImageContent):
                with suppress(ValueError):  # An image that is not valid base64 is left out.
                    images.append(base64.b64decode(block.data))
            else:
                texts.append(_text_of(block))
        if result.structured_content and not texts:
            texts.append(msgspec.json.encode(result.structured_content).decode())
        return RemoteResult("\n".join(texts), images, failed=bool(result.is_error))

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make one request. It is never repeated, because the server may have acted on it."""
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


def _text_of(block: mcp_types.ContentBlock) -> str:
    """The text of a block, or of the resource that it embeds. A block with no text is named instead."""
    content = getattr(block, "resource", block)
    text = getattr(content, "text", "")
    uri = getattr(content, "uri", "")
    return text or f"[{block.type} {uri}]"


def _http_client(settings: McpServer) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers={name: _expand_variables(value) for name, value in settings.headers.items()},
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"response": [_report_refused_credential]},
    )


async def _report_refused_credential(response: httpx2.Response) -> None:
    """Raise an error that names the status, which the SDK's own error leaves out."""
    if response.status_code in (401, 403):
        raise ToolError(f"it answered {response.status_code}; check the credential in its `headers`")


def _command(settings: McpServer) -> tuple[list[str], Path, dict[str, str]]:
    """The arguments, folder and environment of a server's process.

    By default it runs in the root folder. In the project, the agent could have changed what `npx` or `python -m` find.
    """
    env = get_default_environment()
    for name, value in settings.env.items():
        env[name] = _expand_variables(value)
    program, *arguments = map(_expand_variables, settings.command)
    program = os.path.expanduser(program)
    cwd = Path(_expand_variables(settings.cwd) or os.sep).expanduser()
    wanted = str(cwd / program) if os.sep in program else program
    executable = shutil.which(wanted, path=env.get("PATH"))
    if executable is None:
        raise ToolError(f"there is no program {program} on the daemon's PATH")
    return [executable, *arguments], cwd, env


def _expand_variables(text: str) -> str:
    """Replace each `${NAME}` by its value in the daemon's environment, so that a secret can stay there."""
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], text)
    except KeyError as missing:
        raise ToolError(f"{missing} is not set in the daemon's environment") from None


@asynccontextmanager
async def _pipe_transport(
    stdin: trio.abc.SendStream, stdout: trio.abc.ReceiveStream, lost: trio.Event
) -> AsyncIterator[Any]:
    """A transport for the SDK over the pipes of a running process, with one message a line.

    The SDK's own stdio transport would start the process itself, and leave it behind if the daemon were killed.
    """
    send_incoming, receive_incoming = anyio.create_memory_object_stream[SessionMessage]()
    send_outgoing, receive_outgoing = anyio.create_memory_object_stream[SessionMessage]()
    with send_incoming, receive_incoming, send_outgoing, receive_outgoing:
        async with open_background() as nursery:
            nursery.start_soon(_read_messages, stdout, send_incoming, lost)
            nursery.start_soon(_write_messages, receive_outgoing, stdin)
            yield receive_incoming, send_outgoing


async def _read_messages(
    stdout: trio.abc.ReceiveStream, incoming: MemoryObjectSendStream[SessionMessage], lost: trio.Event
) -> None:
    unfinished = bytearray()
    async for data in stdout:
        unfinished += data
        if len(unfinished) > MAX_MESSAGE_BYTES:
            break
        if b"\n" not in data:
            continue
        *lines, unfinished = unfinished.split(b"\n")
        for line in lines:
            # A line that is no message is skipped, because servers print other things too.
            with suppress(ValueError, anyio.BrokenResourceError):
                message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                await incoming.send(SessionMessage(message))
    incoming.close()
    lost.set()


async def _write_messages(outgoing: MemoryObjectReceiveStream[SessionMessage], stdin: trio.abc.SendStream) -> None:
    with suppress(trio.BrokenResourceError):
        async for envelope in outgoing:
            line = envelope.message.model_dump_json(by_alias=True, exclude_unset=True)
            await stdin.send_all(line.encode() + b"\n")
