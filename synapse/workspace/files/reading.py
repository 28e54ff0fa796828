"""Reads files, in bounded memory whatever their size or kind. These functions block, so call them in a thread.

Each takes `real`, a path that `PathBoundary.resolve` has checked, and `name`, which is what to call it in a message.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import trio

from synapse.contract.errors import ToolError
from synapse.contract.images import MAX_IMAGE_BYTES, image_type
from synapse.workspace.files.diffs import BINARY_PROBE_BYTES, is_binary
from synapse.workspace.files.edits import BOM, decode, to_view
from synapse.workspace.paths import pinned, printable

MAX_LINE_CHARS = 2000
MAX_READ_CHARS = 50_000  # One read gives about this much at most.
MAX_SKIP_BYTES = 1024**3  # One read goes no further into a file than this.
MAX_EDIT_BYTES = 20 * 1024**2
MAX_FOLDER_NAMES = 200

# A character takes up to four bytes, and one character more shows that the line was too long.
_MAX_LINE_BYTES = 4 * (MAX_LINE_CHARS + 1)
_LINES_BETWEEN_CANCEL_CHECKS = 10_000
_SAFE_OPEN_FLAGS: int = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)  # Windows has neither.


def safe_opener(path: str, flags: int) -> int:
    """An `opener` for `open`. It neither waits for a FIFO nor follows a symlink that appeared after the check."""
    return os.open(path, flags | _SAFE_OPEN_FLAGS)


def digest(content: bytes) -> str:
    """Gives a short fingerprint, by which to tell later whether the content has changed."""
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def os_errors_as_tool_errors(name: str) -> Iterator[None]:
    """Turns an `OSError` about the file `name` into a `ToolError` that the model can act on."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist. Find the right path with glob.") from None
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror}.") from None


def open_regular(real: Path, name: str) -> BinaryIO:
    """Opens a regular file for reading. It refuses anything else, because a FIFO or a device might never end."""
    with pinned(real) as path:
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            raise ToolError(f"{name} is a folder.")
        if not stat.S_ISREG(mode):
            raise ToolError(f"{name} is not a regular file.")
        return open(path, "rb", opener=safe_opener)


def read_whole(real: Path, name: str) -> bytes | None:
    """Gives the content of a file that is small enough to edit, or None if the file does not exist."""
    try:
        with open_regular(real, name) as file:
            if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
                raise ToolError(f"{name} is over {MAX_EDIT_BYTES // 1024**2} MiB. Change it with shell.")
            return file.read()
    except FileNotFoundError:
        return None


def read_image(real: Path, name: str) -> tuple[str, bytes] | None:
    """Gives a picture's MIME type and content, or None if the file is no picture."""
    with os_errors_as_tool_errors(name), open_regular(real, name) as file:
        content = file.read(MAX_IMAGE_BYTES + 1)
    if len(content) > MAX_IMAGE_BYTES:
        raise ToolError(f"{name} is over {MAX_IMAGE_BYTES // 10**6} MB. Make a smaller copy with shell, and read that.")
    mime_type = image_type(content)
    if not mime_type:
        return None
    return mime_type, content


def read_lines(real: Path, name: str, offset: int, limit: int) -> tuple[str, str | None]:
    """Gives up to `limit` numbered lines from line `offset` on, or the names in a folder.

    The second result is the digest of the whole file, or None unless it is a file that is small enough to edit.
    """
    with os_errors_as_tool_errors(name):
        if real.is_dir():
            return _list_folder(real, name), None
        with open_regular(real, name) as file:
            size = os.fstat(file.fileno()).st_size
            is_editable = size <= MAX_EDIT_BYTES
            content = file.read(size if is_editable else BINARY_PROBE_BYTES)
            if is_binary(content):
                raise ToolError(f"{name} is binary, or UTF-16, and has {size} bytes. Inspect it with shell.")
            file.seek(0)
            numbered = _number_lines(_line_starts(file), name, offset, limit)
    return numbered, digest(content) if is_editable else None


def _line_starts(file: BinaryIO) -> Iterator[bytes]:
    """Gives only the start of each line and skips the rest, so that an enormous line takes no memory."""
    while start := file.readline(_MAX_LINE_BYTES):
        chunk = start
        while chunk and not chunk.endswith(b"\n") and file.tell() <= MAX_SKIP_BYTES:
            chunk = file.readline(1024**2)
        yield start
        if file.tell() > MAX_SKIP_BYTES:
            raise ToolError("Only the first GiB of a file can be read this way. Use shell, with tail or sed.")


def _number_lines(lines: Iterator[bytes], name: str, offset: int, limit: int) -> str:
    numbered: list[str] = []
    chars = 0
    number = 0
    for number, line in enumerate(lines, 1):
        if number < offset:
            if number % _LINES_BETWEEN_CANCEL_CHECKS == 0:
                trio.from_thread.check_cancelled()
            continue
        if len(numbered) == limit or chars > MAX_READ_CHARS:
            numbered.append(f"[More follows. Continue with offset={number}.]")
            break
        text = to_view(decode(line)).removesuffix("\n")
        if number == 1:
            text = text.removeprefix(BOM)
        if len(text) > MAX_LINE_CHARS:
            text = text[:MAX_LINE_CHARS] + "[line cut; see the rest with shell]"
        numbered.append(f"{number}\t{text}")
        chars += len(numbered[-1])

    if number == 0:
        return "[The file is empty.]"
    if not numbered:
        raise ToolError(f"{name} has only {number} lines. Use a lower offset.")
    return "\n".join(numbered)


def _list_folder(real: Path, name: str) -> str:
    # `pinned` holds the folder around a path, so it is given a made-up name inside this one.
    with pinned(real / "any") as inside, os.scandir(inside.parent) as entries:
        first_entries = islice(entries, MAX_FOLDER_NAMES + 1)
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in first_entries)
    if len(names) > MAX_FOLDER_NAMES:
        names[-1] = "[More follow. Use glob.]"
    return printable("\n".join([f"{name} is a folder:", *names]))
