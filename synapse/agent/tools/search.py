"""The tools that find files and text."""

from typing import Annotated

from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Assessment, Invocation, Result, Tool


class SearchTool(Tool):
    """The base of the tools that look for a pattern in a folder."""

    pattern: str
    path: Annotated[str, Meta(description="Where to look")] = "."

    async def assess(self, context: ToolContext) -> Assessment:
        folder = await context.workspace.assess(self.path, "search")
        subject = self.pattern if folder.name == "." else f"{self.pattern} in {folder.name}"
        return Assessment(subject, "read")


class Grep(SearchTool):
    """Search file contents with a regular expression; start it with (?i) to ignore case. Gives
    path:line:text for up to 200 matches. Skips binary and git-ignored files."""

    name = "grep"
    category = "search"
    glob: Annotated[str, Meta(description="Only files that match, such as *.py")] = ""

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        return Result(await context.workspace.find_text(self.path, self.pattern, self.glob))


class Glob(SearchTool):
    """List up to 200 files whose path matches a glob, such as src/**/*.{ts,tsx}. A pattern with no slash
    matches names at any depth. Skips git-ignored files."""

    name = "glob"
    category = "glob"

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        return Result(await context.workspace.find_files(self.path, self.pattern))
