"""A project's instructions for the model: AGENTS.md or its like, in the root and in the folders below it."""

import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from synapse.contract.errors import ToolError
from synapse.workspace.files.reading import open_regular
from synapse.workspace.paths import PathBoundary, is_within, printable

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")  # in each folder, the first that has any text counts
MAX_INSTRUCTION_BYTES = 64 * 1024
MAX_NESTING = 32


def folder_instructions(boundary: PathBoundary, folder: Path) -> str:
    """Empty if the folder has none."""
    for name in INSTRUCTION_FILES:
        path = folder / name
        if not os.path.exists(path):
            continue
        try:
            text = _read(boundary, path)
        except (OSError, ToolError) as error:
            # If this passed in silence, the user would believe that their rules hold.
            return printable(f"Tell the user that {boundary.name(path)} is left out: {error}")
        if text:
            return f"From {boundary.name(path)}\n{text}"
    return ""


def instructions_on_the_way(boundary: PathBoundary, file: Path) -> dict[str, str]:
    """Those of each folder between the workspace's root and a file, by the folder's name, outermost first."""
    if not is_within(file, [boundary.root]):
        return {}
    found = {}
    folder = boundary.root
    for name in file.relative_to(boundary.root).parts[:-1][:MAX_NESTING]:
        folder /= name
        if text := folder_instructions(boundary, folder):
            found[boundary.name(folder)] = text
    return found


def _read(boundary: PathBoundary, path: Path) -> str:
    with open_regular(boundary.resolve(str(path)), path.name) as file:
        content = file.read(MAX_INSTRUCTION_BYTES + 1)
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as Windows PowerShell's `>` writes it
        raise ToolError("it must be saved as UTF-8.")
    lines = content[:MAX_INSTRUCTION_BYTES].decode("utf-8-sig", "replace").splitlines()
    text = "\n".join(lines).strip()
    if len(content) > MAX_INSTRUCTION_BYTES:
        text += "\n[Cut here. Read the rest of the file.]"
    return text
