"""Reading files. These block, so tools call them in a thread."""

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
from synapse.workspace.files.diffs import is_binary
from synapse.workspace.files.edits import BOM, as_seen, decode
from synapse.workspace.paths import pinned, shown

MAX_LINE_CHARS = 2000
MAX_READ_CHARS = 50_000
MAX_SKIP_BYTES = 1024**3
MAX_EDIT_BYTES = 20 * 1024**2
MAX_FOLDER_NAMES = 200


def carefully(path: str, flags: int) -> int:
    """An opener that neither waits for a FIFO nor follows a symlink that appeared since the path was checked."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist. Find the right path with glob.") from None
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror}.") from None


def open_regular(real: Path, name: str) -> BinaryIO:
    with pinned(real) as path:
        mode = path.lstat().st_mode
        if not stat.S_ISREG(mode):
            raise ToolError(f"{name} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}.")
        return open(path, "rb", opener=carefully)


def read_whole(real: Path, name: str) -> bytes | None:
    """None if it does not exist."""
    try:
        with open_regular(real, name) as file:
            if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
                raise ToolError(f"{name} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with shell.")
            return file.read()
    except FileNotFoundError:
        return None


def read_lines(real: Path, name: str, offset: int, limit: int) -> tuple[str, str | None]:
    """The numbered lines, and the digest of the whole file if it is one that could be edited."""
    with explained(name):
        if real.is_dir():
            return _list_folder(real, name), None
        with open_regular(real, name) as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(size if size <= MAX_EDIT_BYTES else 8192)
            if is_binary(start):
                raise ToolError(f"{name} is binary, or UTF-16, and has {size} bytes. Inspect it with shell.")
            file.seek(0)
            return _numbered(_lines(file), name, offset, limit), digest(start) if size <= MAX_EDIT_BYTES else None


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Each line's start only, so that an enormous one takes no memory."""
    while line := file.readline(MAX_LINE_CHARS * 4 + 4):
        rest = line
        while rest and not rest.endswith(b"\n") and file.tell() <= MAX_SKIP_BYTES:
            rest = file.readline(1024**2)
        yield line
        if file.tell() > MAX_SKIP_BYTES:
            raise ToolError("Only the first GiB of a file can be read this way. Use shell, with tail or sed.")


def _numbered(lines: Iterator[bytes], name: str, offset: int, limit: int) -> str:
    numbered: list[str] = []
    number = size = 0
    for number, line in enumerate(lines, 1):
        if number < offset:
            if not number % 10_000:
                trio.from_thread.check_cancelled()
            continue
        if len(numbered) == limit or size > MAX_READ_CHARS:
            numbered.append(f"[More follows. Continue with offset={number}.]")
            break
        text = as_seen(decode(line)).removesuffix("\n").removeprefix(BOM * (number == 1))
        if len(text) > MAX_LINE_CHARS:
            text = text[:MAX_LINE_CHARS] + "[line cut; see the rest with shell]"
        numbered.append(f"{number}\t{text}")
        size += len(numbered[-1])
    if not numbered and number:
        raise ToolError(f"{name} has only {number} lines. Use a lower offset.")
    return "\n".join(numbered) or "[The file is empty.]"


def _list_folder(real: Path, name: str) -> str:
    with pinned(real / "any") as path, os.scandir(path.parent) as entries:
        names = sorted(entry.name + "/" * entry.is_dir() for entry in islice(entries, MAX_FOLDER_NAMES + 1))
    if len(names) > MAX_FOLDER_NAMES:
        names[-1] = "[More follow. Use glob.]"
    return shown("\n".join([f"{name} is a folder:", *names]))


def read_image(real: Path, name: str) -> tuple[str, bytes] | None:
    """Its type and content, if it is a picture."""
    with explained(name), open_regular(real, name) as file:
        content = file.read(MAX_IMAGE_BYTES + 1)
    if len(content) > MAX_IMAGE_BYTES:
        raise ToolError(f"{name} is over {MAX_IMAGE_BYTES // 10**6} MB. Make a smaller copy with shell, and read that.")
    return (mime, content) if (mime := image_type(content)) else None
