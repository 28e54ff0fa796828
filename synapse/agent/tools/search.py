from typing import Annotated

from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Result, Tool
from synapse.workspace.files.search import find_files, find_text
from synapse.workspace.paths import PathBoundary


class SearchTool(Tool):
    pattern: str
    path: Annotated[str, Meta(description="Where to look")] = "."

    def subject(self, workspace: PathBoundary) -> str:
        place = workspace.name(workspace.resolve(self.path))
        return self.pattern if place == "." else f"{self.pattern} in {place}"


class Grep(SearchTool):
    """Search file contents with a regular expression; start it with (?i) to ignore case. Gives
    path:line:text for up to 200 matches. Skips binary and git-ignored files."""

    name = "grep"
    category = "search"
    glob: Annotated[str, Meta(description="Only files that match, such as *.py")] = ""

    async def run(self, context: ToolContext, item_id: str) -> Result:
        return Result(await find_text(context.workspace, context.workspace.resolve(self.path), self.pattern, self.glob))


class Glob(SearchTool):
    """List up to 200 files whose path matches a glob, such as src/**/*.{ts,tsx}. A pattern with no slash
    matches names at any depth. Skips git-ignored files."""

    name = "glob"
    category = "glob"

    async def run(self, context: ToolContext, item_id: str) -> Result:
        return Result(await find_files(context.workspace, context.workspace.resolve(self.path), self.pattern))
