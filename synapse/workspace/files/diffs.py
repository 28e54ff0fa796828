"""Unified diffs, in time that stays bounded however unlike the two sides are."""

import difflib
import io
import re
from collections.abc import Sequence

CONTEXT = 3
MAX_COMPARED_PAIRS = 25_000_000  # past this, the differing middle counts as replaced outright

Opcode = tuple[str, int, int, int, int]


def split_lines(text: str) -> list[str]:
    """At line feeds only, unlike `str.splitlines`."""
    return io.StringIO(text, newline="\n").readlines()


def compare(old: Sequence[str], new: Sequence[str]) -> list[Opcode]:
    """difflib's opcodes. The common start and end are taken off first, which makes a small edit cheap."""
    shortest = min(len(old), len(new))
    start = next((index for index in range(shortest) if old[index] != new[index]), shortest)
    end = next((index for index in range(shortest - start) if old[~index] != new[~index]), shortest - start)
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    middle: Sequence[Opcode] = [("replace", 0, len(a), 0, len(b))]
    if len(a) * len(b) <= MAX_COMPARED_PAIRS:
        middle = difflib.SequenceMatcher(None, a, b).get_opcodes()
    opcodes = [
        ("equal", 0, start, 0, start),
        *((tag, i1 + start, i2 + start, j1 + start, j2 + start) for tag, i1, i2, j1, j2 in middle),
        ("equal", len(old) - end, len(old), len(new) - end, len(new)),
    ]
    return [opcode for opcode in opcodes if opcode[1] < opcode[2] or opcode[3] < opcode[4]]


class _Compared(difflib.SequenceMatcher[str]):
    def __init__(self, opcodes: list[Opcode]) -> None:
        super().__init__()
        self.opcodes = opcodes  # where difflib keeps its own, so that it groups ours into hunks


def is_binary(content: bytes | None) -> bool:
    return b"\0" in (content or b"")[:8192]


def unified(name: str, before: bytes | None, after: bytes | None) -> str:
    """None is a file that does not exist."""
    if is_binary(before) or is_binary(after):
        return f"Binary file {name} differs\n"
    old, new = (split_lines((side or b"").decode(errors="replace")) for side in (before, after))
    lines = [
        f"--- {'/dev/null' if before is None else 'a/' + name}\n+++ {'/dev/null' if after is None else 'b/' + name}\n"
    ]
    for hunk in _Compared(compare(old, new)).get_grouped_opcodes(CONTEXT):
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n")
        for tag, i1, i2, j1, j2 in hunk:
            lines += (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[i1:i2])
            lines += (f"+{line}" for line in new[j1:j2] if tag != "equal")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def count_lines(before: bytes | None, after: bytes | None) -> tuple[int, int]:
    """Insertions and deletions."""
    body = unified("", before, after).partition("\n@@")[2]
    return len(re.findall(r"\n\+", body)), len(re.findall(r"\n-", body))


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
