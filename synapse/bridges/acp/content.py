"""Text and diffs, in the forms that editors draw."""

import re
from itertools import takewhile

from acp import schema

from synapse.contract.values import fenced

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent

# Its one group is the number of the hunk's first line in the new file.
_HUNK_HEADER = re.compile(r"^@@ -\d+,\d+ \+(\d+),\d+ @@\n", re.MULTILINE)
_NO_NEWLINE = "\\ No newline at end of file"
# How the lines of a hunk start that belong to the old text, and to the new.
_OLD_MARKS = (" ", "-")
_NEW_MARKS = (" ", "+")


def code_block(text: str) -> str:
    """Put text in a code block. Editors read Markdown, which could otherwise hide a part of it."""
    return fenced(text.removesuffix("\n"))


def prose(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def verbatim(text: str) -> list[Content]:
    if not text:
        return []
    return [prose(code_block(text))]


def first_changed_line(diff: str) -> int | None:
    header = _HUNK_HEADER.search(diff)
    if not header:
        return None
    lines = diff[header.end() :].split("\n")
    unchanged = list(takewhile(lambda line: line.startswith(" "), lines))
    return max(1, int(header[1]) + len(unchanged))


def hunks(path: str, diff: str) -> list[Content]:
    """Turn each hunk of a unified diff, which the log holds, into the pair of old and new text that ACP wants."""
    file_header, *numbers_and_hunks = _HUNK_HEADER.split(diff)
    if not numbers_and_hunks:  # The file is binary or empty, or has not changed.
        return verbatim(diff)
    is_new_file = file_header.startswith("--- /dev/null")
    content: list[Content] = []
    for hunk in numbers_and_hunks[1::2]:
        lines = hunk.split("\n")
        old_text = None if is_new_file else _one_side(lines, _OLD_MARKS)
        new_text = _one_side(lines, _NEW_MARKS)
        content.append(schema.FileEditToolCallContent(path=path, old_text=old_text, new_text=new_text))
        content += [prose(line) for line in lines if _is_remark(line)]
    return content


def _one_side(hunk_lines: list[str], marks: tuple[str, ...]) -> str:
    text = ""
    took_previous_line = False
    for line in hunk_lines:
        if line == _NO_NEWLINE and took_previous_line:
            text = text.removesuffix("\n")
        took_previous_line = line.startswith(marks)
        if took_previous_line:
            text += line[1:] + "\n"
    return text


def _is_remark(line: str) -> bool:
    """Tell whether a line is no part of the diff, as the note that the diff was cut is."""
    return line not in ("", _NO_NEWLINE) and not line.startswith(_OLD_MARKS + _NEW_MARKS)
