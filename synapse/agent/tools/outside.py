"""The tools that reach beyond the machine's files: the web, and MCP servers."""

from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.prompt import MCP_SECTION
from synapse.agent.sizes import without_middle
from synapse.agent.tools.files import MAX_PICTURE_NAME_CHARS
from synapse.agent.tools.tool import Assessment, Invocation, Result, Tool
from synapse.contract.errors import ToolError
from synapse.contract.events import Image
from synapse.contract.images import MAX_IMAGE_BYTES, image_type
from synapse.contract.runs import McpServer
from synapse.contract.values import clip, one_line
from synapse.mcp.pool import RemoteTool

PAGE_CHARS = 30_000
MAX_LISTING_CHARS = 12_000
MIN_DESCRIPTION_CHARS = 30  # with less room than this for each tool, a listing has only their names
MAX_IMAGES = 8


class Fetch(Tool):
    """Get a web page as text. It asks the user first."""

    name = "fetch"
    url: Annotated[str, Meta(max_length=4000)]
    offset: Annotated[int, Meta(ge=0)] = 0

    async def assess(self, context: ToolContext) -> Assessment:
        return Assessment(self.url, "fetch")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        from synapse.network.pages import fetch_text  # its HTML parser is slow to import

        text = await fetch_text(context.services.http, self.url)
        end = self.offset + PAGE_CHARS
        page = text[self.offset : end]
        if len(text) > end:
            page += f"\n[More follows. Continue with offset={end}.]"
        return Result(page or "[There is no text.]")


class Mcp(Tool):
    """Call a tool of an MCP server. Leave out tool to list the server's tools with their schemas; search
    narrows that list."""

    # This one tool stands for all of theirs. So the prompt neither grows nor changes with them, no server starts
    # before it is needed, and no provider can refuse a tool's name or schema.
    name = "mcp"
    section = MCP_SECTION
    server: str
    tool: str = ""
    arguments: dict[str, Any] = {}
    search: str = ""

    def subject(self) -> str:
        return f"{self.server} {self.tool}".strip()

    async def assess(self, context: ToolContext) -> Assessment:
        settings = self._settings(context)
        if not self.tool:
            return Assessment(self.subject(), "read")
        if any(fnmatchcase(self.tool, pattern) for pattern in settings.allow):
            return Assessment(self.subject(), "mcp-allowed")
        return Assessment(self.subject(), "mcp")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        async with context.services.mcp.using(context.project_id, self.server, self._settings(context)) as server:
            tools = await server.tools()
            if not self.tool:
                return Result(_listing(_matching(tools, self.search)))
            tool = next((each for each in tools if each.name == self.tool), None)
            if tool is None:
                raise ToolError(f"There is no tool {self.tool!r}.\n{_listing(tools)}")
            answer = await server.call(self.tool, self.arguments)
        text = without_middle(answer.text, PAGE_CHARS) or "[Done, with no text.]"
        if answer.failed:
            raise ToolError(f"{text}\nIts schema: {clip(_schema(tool), MAX_LISTING_CHARS)}")
        return Result(text, images=await self._keep_images(context, answer.images))

    def _settings(self, context: ToolContext) -> McpServer:
        servers = context.spec.mcp
        if self.server not in servers:
            raise ToolError(f"There is no server {self.server!r}. There are: {', '.join(servers) or 'none'}.")
        return servers[self.server]

    async def _keep_images(self, context: ToolContext, contents: list[bytes]) -> list[Image]:
        name = one_line(self.tool, MAX_PICTURE_NAME_CHARS)
        images: list[Image] = []
        for content in contents:
            mime = image_type(content)
            if mime and len(content) <= MAX_IMAGE_BYTES and len(images) < MAX_IMAGES:
                images.append(await context.log.keep_image(name, mime, content))
        return images


def _matching(tools: list[RemoteTool], search: str) -> list[RemoteTool]:
    """The tool of that very name, or else those whose name or description holds each of the words."""
    if named := [each for each in tools if each.name == search]:
        return named
    words = search.casefold().split()
    return [each for each in tools if all(word in f"{each.name} {each.description}".casefold() for word in words)]


def _listing(tools: list[RemoteTool]) -> str:
    """With their schemas if those fit, and otherwise with as much of each description as fits."""
    if not tools:
        return "No tool matches."
    whole = "\n\n".join(f"{each.name}: {each.description}\n{_schema(each)}" for each in tools)
    if len(whole) <= MAX_LISTING_CHARS or len(tools) == 1:
        return clip(whole, PAGE_CHARS)
    share = MAX_LISTING_CHARS // len(tools)
    if share > MIN_DESCRIPTION_CHARS:
        lines = "\n".join(f"{each.name}: {one_line(each.description, share)}" for each in tools)
    else:
        lines = "\n".join(each.name for each in tools)
    return f"{len(tools)} tools. Give search, such as a tool's name, to see schemas.\n{clip(lines, PAGE_CHARS)}"


def _schema(tool: RemoteTool) -> str:
    return msgspec.json.encode({key: value for key, value in tool.schema.items() if key != "$schema"}).decode()
