"""Compares two versions of a file, in a time that stays bounded however unlike they are."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

CONTEXT_LINES = 3
# Comparing takes quadratic time. With more pairs of lines than this, the part that differs counts as replaced whole.
MAX_COMPARED_PAIRS = 25_000_000
# A file is binary if it has a NUL among this many first bytes.
BINARY_PROBE_BYTES = 8192


class Block(NamedTuple):
    """A range of the old lines, and the range of the new lines that stands in its place. One may be empty."""

    changed: bool
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(text: str) -> list[str]:
    """Splits after each line feed, which stays on its line. `str.splitlines` would split at other characters too."""
    return io.StringIO(text, newline="\n").readlines()


def is_binary(content: bytes | None) -> bool:
    return content is not None and b"\0" in content[:BINARY_PROBE_BYTES]


def compare(old: Sequence[str], new: Sequence[str]) -> list[Block]:
    """Divides both versions into blocks, which are changed and unchanged by turns.

    The lines that both start and end with are set aside first, which makes a small edit of a large file cheap.
    """
    shortest = min(len(old), len(new))
    head = 0
    while head < shortest and old[head] == new[head]:
        head += 1
    tail = 0
    while tail < shortest - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    old_end = len(old) - tail
    new_end = len(new) - tail

    blocks = []
    if head:
        blocks.append(Block(False, 0, head, 0, head))
    blocks += _compare_middle(old[head:old_end], new[head:new_end], head)
    if tail:
        blocks.append(Block(False, old_end, len(old), new_end, len(new)))
    return blocks


def _compare_middle(old: Sequence[str], new: Sequence[str], offset: int) -> list[Block]:
    """Compares two parts that both begin `offset` lines into their files."""
    if not old and not new:
        return []
    if not old or not new or len(old) * len(new) > MAX_COMPARED_PAIRS:
        return [Block(True, offset, offset + len(old), offset, offset + len(new))]

    from difflib import SequenceMatcher  # A daemon does not load it until a file is changed.

    return [
        Block(tag != "equal", offset + old_start, offset + old_end, offset + new_start, offset + new_end)
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
    ]


def count_lines(before: bytes | None, after: bytes | None) -> tuple[int, int]:
    """Gives the number of inserted lines and the number of deleted ones. A binary file has neither."""
    if is_binary(before) or is_binary(after):
        return 0, 0
    changes = [block for block in compare(_lines_of(before), _lines_of(after)) if block.changed]
    inserted = sum(block.new_end - block.new_start for block in changes)
    deleted = sum(block.old_end - block.old_start for block in changes)
    return inserted, deleted


def unified(name: str, before: bytes | None, after: bytes | None) -> str:
    """Gives a unified diff that git can apply. None stands for a file that does not exist."""
    if is_binary(before) or is_binary(after):
        return f"Binary file {name} differs\n"
    old = _lines_of(before)
    new = _lines_of(after)
    old_name = "/dev/null" if before is None else f"a/{name}"
    new_name = "/dev/null" if after is None else f"b/{name}"

    lines = [f"--- {old_name}\n", f"+++ {new_name}\n"]
    changes = [block for block in compare(old, new) if block.changed]
    for hunk in _group_into_hunks(changes):
        lines += _hunk_lines(hunk, old, new)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _lines_of(content: bytes | None) -> list[str]:
    if content is None:
        return []
    return split_lines(content.decode(errors="replace"))


def _group_into_hunks(changes: list[Block]) -> list[list[Block]]:
    """Two changes share a hunk if their lines of context would touch."""
    hunks: list[list[Block]] = []
    previous_end = 0
    for change in changes:
        if not hunks or change.old_start - previous_end > 2 * CONTEXT_LINES:
            hunks.append([])
        hunks[-1].append(change)
        previous_end = change.old_end
    return hunks


def _hunk_lines(changes: list[Block], old: list[str], new: list[str]) -> Iterator[str]:
    first, last = changes[0], changes[-1]
    context_before = min(CONTEXT_LINES, first.old_start)
    context_after = min(CONTEXT_LINES, len(old) - last.old_end)
    old_range = _format_range(first.old_start - context_before, last.old_end + context_after)
    new_range = _format_range(first.new_start - context_before, last.new_end + context_after)
    yield f"@@ -{old_range} +{new_range} @@\n"

    position = first.old_start - context_before
    for change in changes:
        yield from (f" {line}" for line in old[position : change.old_start])
        yield from (f"-{line}" for line in old[change.old_start : change.old_end])
        yield from (f"+{line}" for line in new[change.new_start : change.new_end])
        position = change.old_end
    yield from (f" {line}" for line in old[position : position + context_after])


def _format_range(start: int, end: int) -> str:
    """A diff counts lines from 1, and names an empty range by the line before it."""
    if start == end:
        return f"{start},0"
    return f"{start + 1},{end - start}"
