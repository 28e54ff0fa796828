from typing import Annotated

import trio
from msgspec import Meta

from synapse.agent.context import ToolContext
from synapse.agent.tools.tool import Effect, Result, Tool
from synapse.contract.errors import ToolError
from synapse.contract.events import KnownFile
from synapse.workspace.files import diffs, edits
from synapse.workspace.files import reading as files
from synapse.workspace.paths import PathBoundary

PICTURES = ".png", ".jpg", ".jpeg", ".gif", ".webp"


class FileTool(Tool):
    file_path: str

    def subject(self, workspace: PathBoundary) -> str:
        return workspace.name(workspace.resolve(self.file_path, to_read=self.category == "read"))


class ReadFile(FileTool):
    """Read a text file or a picture, or list a folder. Each line comes after its number and a tab, which are not
    part of the file. A long file comes in parts, and the last line gives the offset to continue from."""

    name = "read_file"
    category = "read"
    offset: Annotated[int, Meta(description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Most lines")] = 2000

    async def run(self, context: ToolContext, item_id: str) -> Result:
        real = context.workspace.resolve(self.file_path, to_read=True)
        name = context.workspace.name(real)
        if real.suffix.lower() in PICTURES and (found := await trio.to_thread.run_sync(files.read_image, real, name)):
            return Result(f"[{name} is a picture.]", images=[await context.journal.keep_image(real.name, *found)])
        text, digest = await trio.to_thread.run_sync(files.read_lines, real, name, self.offset, self.limit)
        return Result(text, known=KnownFile(name, digest) if digest else None)


class ChangingTool(FileTool):
    category = "edit"

    async def effect(self, context: ToolContext) -> Effect:
        real = context.workspace.resolve(self.file_path)
        return (
            "edit-control-file"
            if context.spec.mode != "full" and await context.bench.guard.is_control_file(real)
            else "edit"
        )

    async def preview(self, context: ToolContext) -> str | None:
        return (await trio.to_thread.run_sync(self._change, context, False)).diff

    async def run(self, context: ToolContext, item_id: str) -> Result:
        return await trio.to_thread.run_sync(self._change, context, True)

    def _change(self, context: ToolContext, for_real: bool) -> Result:
        real = context.workspace.resolve(self.file_path)
        name = context.workspace.name(real)
        known = context.journal.conversation.known_files.get(name)
        with context.bench.recorder.writer.lock, files.explained(name):
            old = files.read_whole(real, name)
            is_current = not old or known == files.digest(old)
            new, report = self.new_content(
                old, name, unread=not (is_current or known), stale=not is_current and bool(known)
            )
            if for_real and new != old:
                context.bench.recorder.write(real, old, new)
        return Result(report, diffs.unified(name, old, new), KnownFile(name, files.digest(new)) if is_current else None)

    def new_content(self, old: bytes | None, name: str, *, unread: bool, stale: bool) -> tuple[bytes, str]:
        """With what to tell the model. `stale`: the file has changed since the model read it."""
        raise NotImplementedError


class WriteFile(ChangingTool):
    """Create a file, with any missing folders, or replace all of one that you have read. To change part of a
    file, use edit_file."""

    name = "write_file"
    content: str

    def new_content(self, old: bytes | None, name: str, *, unread: bool, stale: bool) -> tuple[bytes, str]:
        if unread or stale:
            cause = "has changed since you read it" if stale else "exists, and you have not read it"
            raise ToolError(f"{name} {cause}. Read it with read_file first, so that nobody's work is lost.")
        return edits.rewrite_text(old, name, self.content), f"{'Created' if old is None else 'Replaced'} {name}."


class EditFile(ChangingTool):
    """Replace old_string with new_string in a file that you have read. Copy old_string exactly, with its
    indentation and without line numbers. It must occur once: add nearby lines to make it unique, or
    set replace_all."""

    name = "edit_file"
    old_string: str
    new_string: str
    replace_all: bool = False

    def new_content(self, old: bytes | None, name: str, *, unread: bool, stale: bool) -> tuple[bytes, str]:
        if old is None:
            raise FileNotFoundError
        if stale and self.replace_all:
            raise ToolError(f"{name} has changed since you read it. Read it again before you use replace_all.")
        new, count = edits.replace_text(old, name, self.old_string, self.new_string, everywhere=self.replace_all)
        note = " Other parts of it have changed since you read it." * stale
        return new, f"Edited {name}: {count} replacement{'s' * (count > 1)}.{note}"
