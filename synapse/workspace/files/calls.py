"""What the model's calls to read and change a file do. These block, so they run in a thread."""

from typing import Literal

from synapse.contract import workspace_port as port
from synapse.contract.errors import ToolError
from synapse.contract.events import KnownFile
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.files import diffs, edits, reading
from synapse.workspace.files.instructions import instructions_on_the_way
from synapse.workspace.paths import PathBoundary, printable

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

# How the content that the model last saw compares with the file.
Knowledge = Literal["current", "stale", "unread"]


def read_file(boundary: PathBoundary, request: port.ReadLines) -> port.FileOutcome:
    real = boundary.resolve(request.path, to_read=True)
    name = boundary.name(real)
    instructions = instructions_on_the_way(boundary, real)
    if real.suffix.lower() in PICTURE_SUFFIXES and (found := reading.read_image(real, name)):
        mime, content = found
        picture = port.Picture(printable(real.name), mime, content)
        return port.FileOutcome(f"[{name} is a picture.]", picture=picture, instructions=instructions)
    text, digest = reading.read_lines(real, name, request.offset, request.limit)
    known = KnownFile(name, digest) if digest else None
    return port.FileOutcome(text, known=known, instructions=instructions)


def change_file(boundary: PathBoundary, recorder: Recorder, request: port.ChangeFile) -> port.FileOutcome:
    real = boundary.resolve(request.path)
    name = boundary.name(real)
    with recorder.locked(real), reading.os_errors_as_tool_errors(name):
        old = reading.read_whole(real, name)
        knowledge = _knowledge(old, request.known_digest)
        if isinstance(request.change, port.NewContent):
            new, report = _rewrite(old, name, request.change, knowledge)
        else:
            new, report = _replace(old, name, request.change, knowledge)
        if new != old and not request.preview:
            recorder.write(real, old, new)
    # After an edit to a file that it had not seen whole, the model still does not know all of it.
    known = KnownFile(name, reading.digest(new)) if knowledge == "current" else None
    diff = diffs.unified(name, old, new)
    return port.FileOutcome(report, diff, known, instructions=instructions_on_the_way(boundary, real))


def _knowledge(content: bytes | None, known_digest: str | None) -> Knowledge:
    if not content or known_digest == reading.digest(content):
        return "current"
    return "stale" if known_digest else "unread"


def _rewrite(old: bytes | None, name: str, change: port.NewContent, knowledge: Knowledge) -> tuple[bytes, str]:
    """The new content, and what to tell the model."""
    if knowledge != "current":
        cause = "has changed since you read it" if knowledge == "stale" else "exists, and you have not read it"
        raise ToolError(f"{name} {cause}. Read it with read_file first, so that nobody's work is lost.")
    verb = "Created" if old is None else "Replaced"
    return edits.rewrite_text(old, name, change.text), f"{verb} {name}."


def _replace(old: bytes | None, name: str, change: port.Replacement, knowledge: Knowledge) -> tuple[bytes, str]:
    """The new content, and what to tell the model."""
    if old is None:
        raise FileNotFoundError
    if knowledge == "stale" and change.everywhere:
        raise ToolError(f"{name} has changed since you read it. Read it again before you use replace_all.")
    new, count = edits.replace_text(old, name, change.old, change.new, everywhere=change.everywhere)
    noun = "replacement" if count == 1 else "replacements"
    report = f"Edited {name}: {count} {noun}."
    if knowledge == "stale":
        report += " Other parts of it have changed since you read it."
    return new, report
