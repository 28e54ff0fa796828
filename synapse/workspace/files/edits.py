"""Replaces text in a file's content, and changes no other byte of it. This module does no I/O.

A file has three forms here:

- Its *content* is its bytes.
- Its *text* is those bytes decoded without loss: each byte that is not UTF-8 becomes a lone surrogate.
- Its *view* is what the model sees: CRLF is shown as LF, and each byte that is not UTF-8 as U+FFFD.

The model's words are matched against the view. Only the lines that it changed are then written anew, and all others
are copied from the text, so they keep their line endings and their odd bytes.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

from synapse.contract.errors import ToolError
from synapse.contract.values import clip
from synapse.workspace.files.diffs import compare, is_binary, split_lines

BOM = "\ufeff"
UNREADABLE = "\ufffd"
MAX_NEWLINE_SEARCH_CHARS = 10_000

# These bound the search for the nearest text, after the model's text was not found.
MAX_NEAREST_LINES = 30
MAX_NEAREST_LINE_CHARS = 400
MAX_FUZZY_LINES = 20_000

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def decode(content: bytes) -> str:
    """Turns a file's content into its text."""
    return content.decode(errors="surrogateescape")


def to_view(text: str) -> str:
    """Turns a file's text into the model's view."""
    return _STRAY_BYTE.sub(UNREADABLE, text).replace("\r\n", "\n")


def replace_text(content: bytes, name: str, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """Gives the new content, and the number of places that changed. `name` is the file's name in an error."""
    old = to_view(old)
    new = to_view(new)
    if not old or old == new:
        raise ToolError("old_string must be non-empty and differ from new_string. To make a file, use write_file.")
    if is_binary(content):
        raise ToolError(f"{name} is binary, or UTF-16. Change it with shell.")
    text = decode(content)
    view = to_view(text)
    _check_occurrences(view, name, old, everywhere=everywhere)

    replacement = _Replacement(old, new)
    if not replacement.writes_only_ascii() and _STRAY_BYTE.search(text):
        raise ToolError(f"{name} is not UTF-8, so only ASCII can be written to it. Change less, or use shell.")

    has_crlf = len(view) < len(text)
    parts = []
    copied_to = 0
    count = 0
    for start, end in _find_in_text(text, view, old):
        newline = _newline_near(text, start) if has_crlf else "\n"
        parts.append(text[copied_to:start])
        parts += replacement.apply(text[start:end], newline)
        copied_to = end
        count += 1
    parts.append(text[copied_to:])
    return "".join(parts).encode(errors="surrogateescape"), count


def rewrite_text(before: bytes | None, name: str, new: str) -> bytes:
    """Gives the content for a whole new text. It keeps the BOM, line endings and bytes that the model could not see."""
    if not before or is_binary(before):
        return new.encode()
    text = decode(before)
    bom = BOM if text.startswith(BOM) else ""
    old = to_view(text).removeprefix(bom)
    new = new.removeprefix(bom)
    if old == new:
        return before
    model_chose_crlf = "\r\n" in new
    if old and not model_chose_crlf and ("\r\n" in text or _STRAY_BYTE.search(text)):
        content, _ = replace_text(before, name, old, new, everywhere=False)
        return content
    return (bom + new).encode()


class _Replacement:
    """The difference between the model's old and new text, line by line."""

    def __init__(self, old: str, new: str) -> None:
        self._new_lines = split_lines(new)
        self._blocks = compare(split_lines(old), self._new_lines)

    def writes_only_ascii(self) -> bool:
        for block in self._blocks:
            if block.changed and not "".join(self._new_lines[block.new_start : block.new_end]).isascii():
                return False
        return True

    def apply(self, found: str, newline: str) -> list[str]:
        """Gives the lines that replace `found`, which is the old text as the file really has it."""
        found_lines = split_lines(found)
        lines: list[str] = []
        for block in self._blocks:
            if block.changed:
                lines += (line.replace("\n", newline) for line in self._new_lines[block.new_start : block.new_end])
            else:
                lines += found_lines[block.old_start : block.old_end]
        return lines


def _check_occurrences(view: str, name: str, old: str, *, everywhere: bool) -> None:
    first = view.find(old)
    if first < 0:
        raise ToolError(f"old_string is not in {name}. {_describe_nearest(view.removeprefix(BOM), old)}")
    if not everywhere and view.find(old, first + 1) >= 0:
        count = max(view.count(old), 2)  # `count` takes two that overlap for one.
        raise ToolError(f"old_string occurs {count} times in {name}. Add nearby lines, or set replace_all.")


def _find_in_text(text: str, view: str, wanted: str) -> Iterator[tuple[int, int]]:
    """Finds each occurrence in the view, and gives its start and end in the text."""
    # The view is shorter by one character for each CRLF. These are the places in the view where one is missing.
    dropped_returns = [crlf.start() - earlier for earlier, crlf in enumerate(re.finditer("\r\n", text))]
    start = view.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        yield start + bisect_left(dropped_returns, start), end + bisect_left(dropped_returns, end)
        start = view.find(wanted, end)


def _newline_near(text: str, position: int) -> str:
    """Gives the ending of the line at `position`, in a text that has some CRLF.

    A last line may have no ending, and then that of the line before it counts.
    """
    line_feed = text.find("\n", position, position + MAX_NEWLINE_SEARCH_CHARS)
    if line_feed < 0:
        line_feed = text.rfind("\n", max(position - MAX_NEWLINE_SEARCH_CHARS, 0), position)
    if line_feed < 0 or text.endswith("\r", 0, line_feed):
        return "\r\n"
    return "\n"


def _describe_nearest(view: str, old: str) -> str:
    """Shows the model the part of the file that it probably meant."""
    lines = view.split("\n")
    wanted = old.split("\n")
    start = _likeliest_start(lines, wanted)
    if start is None:
        return "Nothing there is like it. Read the file again and copy the text exactly."
    nearest = lines[start : start + min(len(wanted), MAX_NEAREST_LINES)]
    advice = "Copy it exactly from the nearest text"
    if any(line.startswith("\t") for line in nearest):
        advice += ", which is indented with tabs"
    numbered = [f"{number}\t{clip(line, MAX_NEAREST_LINE_CHARS)}" for number, line in enumerate(nearest, start + 1)]
    return "\n".join([f"{advice}:", *numbered])


def _likeliest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Gives the index of the line at which `wanted` fits best, if it fits anywhere.

    Each line of the file that equals a wanted line, white space aside, votes for the start that it implies. A longer
    line has more votes. The longest wanted line may also match loosely, in case each one has a typing error.
    """
    from difflib import get_close_matches  # A daemon does not load it until a file is changed.

    squeezed_lines = [_squeeze(line) for line in lines]
    index_in_wanted = {_squeeze(line): index for index, line in enumerate(wanted) if line.strip()}
    longest = max(index_in_wanted, key=len, default="")
    candidates = [line for line in squeezed_lines[:MAX_FUZZY_LINES] if line]
    for similar in get_close_matches(longest, candidates, n=1, cutoff=0.6):
        index_in_wanted.setdefault(similar, index_in_wanted[longest])

    votes: Counter[int] = Counter()
    for index, line in enumerate(squeezed_lines):
        if line in index_in_wanted:
            start = max(index - index_in_wanted[line], 0)
            votes[start] += len(line)
    return max(votes, key=lambda start: votes[start], default=None)


def _squeeze(line: str) -> str:
    """Drops a line's indentation, and makes one space of any other white space."""
    return " ".join(line[:MAX_NEAREST_LINE_CHARS].split())
