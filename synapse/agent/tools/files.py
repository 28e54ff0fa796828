"""The tools that read and change a file."""

from typing import Annotated

from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Assessment, Invocation, Result, Tool
from synapse.contract.values import one_line
from synapse.contract.workspace_port import FileOutcome, NewContent, Replacement

MAX_PICTURE_NAME_CHARS = 60


class ReadFile(Tool):
    """Read a text file or a picture, or list a folder. Each line comes after its number and a tab, which are not
    part of the file. A long file comes in parts, and the last line gives the offset to continue from."""

    name = "read_file"
    category = "read"
    file_path: str
    offset: Annotated[int, Meta(description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Most lines")] = 2000

    async def assess(self, context: ToolContext) -> Assessment:
        path = await context.workspace.assess(self.file_path, "read")
        return Assessment(path.name, "read")

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        outcome = await context.workspace.read(self.file_path, self.offset, self.limit)
        images = []
        if picture := outcome.picture:
            name = one_line(picture.name, MAX_PICTURE_NAME_CHARS)
            images.append(await context.log.keep_image(name, picture.mime, picture.content))
        return Result(outcome.text, known=outcome.known, images=images, instructions=outcome.instructions)


class ChangingTool(Tool):
    """The base of the tools that change one file."""

    category = "edit"
    file_path: str

    def change(self) -> NewContent | Replacement:
        raise NotImplementedError

    async def assess(self, context: ToolContext) -> Assessment:
        path = await context.workspace.assess(self.file_path, "change")
        return Assessment(path.name, "edit-control-file" if path.is_control_file else "edit")

    async def preview(self, context: ToolContext, invocation: Invocation) -> str | None:
        outcome = await self._send(context, invocation, preview=True)
        return outcome.diff

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        outcome = await self._send(context, invocation, preview=False)
        return Result(outcome.text, outcome.diff, outcome.known, instructions=outcome.instructions)

    async def _send(self, context: ToolContext, invocation: Invocation, *, preview: bool) -> FileOutcome:
        known_digest = context.log.conversation.known_files.get(invocation.subject)
        return await context.workspace.change(self.file_path, self.change(), known_digest, preview=preview)


class WriteFile(ChangingTool):
    """Create a file, with any missing folders, or replace all of one that you have read. To change part of a
    file, use edit_file."""

    name = "write_file"
    content: str

    def change(self) -> NewContent:
        return NewContent(self.content)


class EditFile(ChangingTool):
    """Replace old_string with new_string in a file that you have read. Copy old_string exactly, with its
    indentation and without line numbers. It must occur once: add nearby lines to make it unique, or
    set replace_all."""

    name = "edit_file"
    old_string: str
    new_string: str
    replace_all: bool = False

    def change(self) -> Replacement:
        return Replacement(self.old_string, self.new_string, self.replace_all)
