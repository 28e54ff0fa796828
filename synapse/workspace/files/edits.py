"""Replacing text in a file's content, and no other byte of it. No I/O.

The model sees a file without carriage returns, and with U+FFFD for each byte that is not UTF-8. Its text is
matched against that view, and then only the lines that it changed are written anew.
"""

import difflib
import re
from bisect import bisect_left
from collections import Counter

from synapse.contract.errors import ToolError
from synapse.contract.values import clip
from synapse.workspace.files.diffs import compare, is_binary, split_lines

BOM = "\ufeff"
UNREADABLE = "\ufffd"
MAX_NEAREST_LINES = 30
MAX_FUZZY_LINES = 20_000

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def as_seen(text: str) -> str:
    return _STRAY_BYTE.sub(UNREADABLE, text).replace("\r\n", "\n")


def replace_text(content: bytes, name: str, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """The new content, and how many places changed."""
    old, new = as_seen(old), as_seen(new)
    if not old or old == new:
        raise ToolError("old_string must be non-empty and differ from new_string. To make a file, use write_file.")
    if is_binary(content):
        raise ToolError(f"{name} is binary, or UTF-16. Change it with shell.")
    text = decode(content)
    view = as_seen(text)
    if (first := view.find(old)) < 0:
        raise ToolError(f"old_string is not in {name}. {_nearest(view.removeprefix(BOM), old)}")
    if not everywhere and view.find(old, first + 1) >= 0:
        count = max(view.count(old), 2)  # two that overlap count as one
        raise ToolError(f"old_string occurs {count} times in {name}. Add nearby lines, or set replace_all.")

    new_lines = split_lines(new)
    opcodes = compare(split_lines(old), new_lines)
    written = "".join(line for tag, _, _, j1, j2 in opcodes if tag != "equal" for line in new_lines[j1:j2])
    if not written.isascii() and _STRAY_BYTE.search(text):
        raise ToolError(f"{name} is not UTF-8, so only ASCII can be written to it. Change less, or use shell.")
    # Where the view lacks a carriage return, to map its offsets back.
    returns = [match.start() - number for number, match in enumerate(re.finditer("\r\n", text))]
    parts, done, position = [], 0, first
    while position >= 0:
        start, end = (offset + bisect_left(returns, offset) for offset in (position, position + len(old)))
        actual, newline = split_lines(text[start:end]), _newline_near(text, start) if returns else "\n"
        parts.append(text[done:start])
        for tag, i1, i2, j1, j2 in opcodes:
            parts += actual[i1:i2] if tag == "equal" else (line.replace("\n", newline) for line in new_lines[j1:j2])
        done, position = end, view.find(old, position + len(old))
    return "".join([*parts, text[done:]]).encode(errors="surrogateescape"), view.count(old)


def rewrite_text(before: bytes | None, name: str, new: str) -> bytes:
    """Whole new content, with the BOM and the line endings that the model could not see."""
    if before and not is_binary(before):
        text = decode(before)
        mark = BOM * text.startswith(BOM)
        old, new = as_seen(text).removeprefix(mark), new.removeprefix(mark)
        if old == new:
            return before
        if old and "\r\n" not in new and ("\r\n" in text or _STRAY_BYTE.search(text)):
            return replace_text(before, name, old, new, everywhere=False)[0]
        new = mark + new
    return new.encode()


def _newline_near(text: str, position: int) -> str:
    """That of this line or, on a last line that has none, of the one before."""
    ending = text.find("\n", position, position + 10_000)
    ending = ending if ending >= 0 else text.rfind("\n", max(position - 10_000, 0), position)
    return "\r\n" if ending < 0 or text[ending - 1 : ending] == "\r" else "\n"


def _nearest(view: str, old: str) -> str:
    lines, wanted = view.split("\n"), old.split("\n")
    bare = [" ".join(line[:400].split()) for line in lines]
    offsets = {" ".join(line[:400].split()): offset for offset, line in enumerate(wanted) if line.strip()}
    longest = max(offsets, key=len, default="")
    for close in difflib.get_close_matches(longest, filter(None, bare[:MAX_FUZZY_LINES]), 1, 0.6):
        offsets.setdefault(close, offsets[longest])
    votes: Counter[int] = Counter()  # for the line at which old_string would start
    for number, line in enumerate(bare):
        if line in offsets:
            votes[max(number - offsets[line], 0)] += len(line)
    if not votes:
        return "Nothing there is like it. Read the file again and copy the text exactly."
    [(start, _)] = votes.most_common(1)
    nearest = lines[start : start + min(len(wanted), MAX_NEAREST_LINES)]
    tabs = ", which is indented with tabs" * any(line.startswith("\t") for line in nearest)
    numbered = "\n".join(f"{number}\t{clip(line, 400)}" for number, line in enumerate(nearest, start + 1))
    return f"Copy it exactly from the nearest text{tabs}:\n{numbered}"
