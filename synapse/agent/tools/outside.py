"""Tools that reach beyond the machine's files: the web, and MCP servers."""

from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.prompt import MCP_SECTION
from synapse.agent.sizes import without_middle
from synapse.agent.tools.tool import Effect, Result, Tool
from synapse.contract.errors import ToolError
from synapse.contract.images import MAX_IMAGE_BYTES, image_type
from synapse.contract.runs import McpServer
from synapse.contract.values import clip, one_line
from synapse.mcp.pool import RemoteTool
from synapse.workspace.paths import PathBoundary

PAGE_CHARS = 30_000
MAX_LISTING_CHARS = 12_000
MAX_IMAGES = 8


class Fetch(Tool):
    """Get a web page as text. It asks the user first."""

    name = "fetch"
    url: Annotated[str, Meta(max_length=4000)]
    offset: Annotated[int, Meta(ge=0)] = 0

    def subject(self, workspace: PathBoundary) -> str:
        return self.url

    async def effect(self, context: ToolContext) -> Effect:
        return "fetch"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        from synapse.network.pages import fetch_text  # its HTML parser is slow to import

        text, end = await fetch_text(context.services.http, self.url), self.offset + PAGE_CHARS
        more = f"\n[More follows. Continue with offset={end}.]" * (len(text) > end)
        return Result(text[self.offset : end] + more or "[There is no text.]")


class Mcp(Tool):
    """Call a tool of an MCP server. Leave out tool to list the server's tools with their schemas; search
    narrows that list."""

    # One tool stands for them all. So the prompt neither grows nor changes with them, no server starts before it
    # is needed, and no provider can refuse a tool's name or schema.
    name = "mcp"
    section = MCP_SECTION
    server: str
    tool: str = ""
    arguments: dict[str, Any] = {}
    search: str = ""

    def subject(self, workspace: PathBoundary) -> str:
        return f"{self.server} {self.tool}".strip()

    async def effect(self, context: ToolContext) -> Effect:
        allowed = any(fnmatchcase(self.tool, pattern) for pattern in self._settings(context).allow)
        return "read" if not self.tool else "mcp-allowed" if allowed else "mcp"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        pool, settings = context.services.mcp, self._settings(context)
        async with pool.using(context.bench.project_id, self.server, settings) as server:
            tools = await server.tools()
            if not self.tool:
                return Result(_listing(tools, self.search))
            if not (tool := next((each for each in tools if each.name == self.tool), None)):
                raise ToolError(f"There is no tool {self.tool!r}.\n{_listing(tools, '')}")
            answer = await server.call(self.tool, self.arguments)
        text = without_middle(answer.text, PAGE_CHARS) or "[Done, with no text.]"
        if answer.failed:
            raise ToolError(f"{text}\nIts schema: {clip(_schema(tool), MAX_LISTING_CHARS)}")
        usable = [(mime, each) for each in answer.images if (mime := image_type(each)) and len(each) <= MAX_IMAGE_BYTES]
        return Result(text, images=[await context.journal.keep_image(self.tool, *each) for each in usable[:MAX_IMAGES]])

    def _settings(self, context: ToolContext) -> McpServer:
        if self.server not in context.spec.mcp:
            raise ToolError(f"There is no server {self.server!r}. There are: {', '.join(context.spec.mcp) or 'none'}.")
        return context.spec.mcp[self.server]


def _schema(tool: RemoteTool) -> str:
    return msgspec.json.encode({key: value for key, value in tool.schema.items() if key != "$schema"}).decode()


def _listing(tools: list[RemoteTool], search: str) -> str:
    words = search.casefold().split()
    found = [each for each in tools if all(word in f"{each.name} {each.description}".casefold() for word in words)]
    found = [each for each in found if each.name == search] or found
    whole = "\n\n".join(f"{each.name}: {each.description}\n{_schema(each)}" for each in found)
    if len(whole) <= MAX_LISTING_CHARS or len(found) == 1:
        return clip(whole, PAGE_CHARS) or "No tool matches."
    share = MAX_LISTING_CHARS // len(found)
    lines = "\n".join(each.name + f": {one_line(each.description, share)}" * (share > 30) for each in found)
    return f"{len(found)} tools. Give search, such as a tool's name, to see schemas.\n{clip(lines, PAGE_CHARS)}"
