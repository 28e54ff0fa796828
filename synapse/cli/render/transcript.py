"""A stored session as text for a terminal, or as Markdown."""

import re
from collections.abc import Iterator

import msgspec

from synapse.cli.render.figures import describe_fill, describe_usage
from synapse.cli.render.terminal import printable, styled
from synapse.contract.history import Entry
from synapse.contract.values import one_line
from synapse.contract.wire.sessions import Item


def as_text(item: Item, turns: list[list[Entry]]) -> str:
    facts = (
        item.thread_id,
        item.model,
        describe_usage(item.usage),
        describe_fill(item.context_tokens, item.context_size),
    )
    lines = [styled(item.title, bold=True), styled(" · ".join(filter(None, facts)), dim=True)]
    return "\n".join([*lines, *map(turn_as_text, turns)])


def turn_as_text(turn: list[Entry]) -> str:
    lines = []
    for entry in turn:
        if entry.kind == "user":
            lines += ["", styled("> " + entry.text.replace("\n", "\n> "), bold=True)]
        elif entry.kind == "answer":
            lines.append(printable(entry.text) + " [cut off]" * entry.cut_off)
        elif entry.kind == "meta" and entry.text:
            lines.append(styled(entry.text, dim=True))
        lines += (styled(f"{change.status} {change.path}", dim=True) for change in entry.changes)
        for name, arguments, status, _ in _calls(entry):
            subject = one_line(str(next(iter(arguments.values()), "")), 100)
            lines.append(styled(f"• {name} {subject}" + f" ({status})" * (status != "completed"), fg="cyan"))
    if note := _ending(turn[0]):
        lines.append(styled(note, fg="yellow"))
    return "\n".join(lines)


def as_markdown(item: Item, turns: list[list[Entry]]) -> str:
    blocks = [f"# {one_line(item.title, 256)}", f"Session `{item.thread_id}`, started {item.created_at[:10]}"]
    headings = {"user": "User", "answer": "Assistant", "thought": "Reasoning"}
    for turn in turns:
        for entry in turn:
            if entry.kind in headings:
                blocks += [f"## {headings[entry.kind]}{' (cut off)' * entry.cut_off}", entry.text]
            elif entry.text:
                blocks.append(_fenced(entry.text, "text"))
            for name, arguments, status, output in _calls(entry):
                shown = msgspec.json.format(msgspec.json.encode(arguments)).decode()
                blocks += [f"### `{name}`: {status}", _fenced(shown, "json"), _fenced(output, "text")]
        if note := _ending(turn[0]):
            blocks.append(_fenced(note, "text"))
    return "\n\n".join(blocks) + "\n"


def _calls(entry: Entry) -> Iterator[tuple[str, dict[str, object], str, str]]:
    results = {result.id: (result.status, result.content) for result in entry.tool_results}
    for call in entry.tool_calls:
        yield call.name, call.args, *results.get(call.id, ("not run", ""))


def _ending(prompt: Entry) -> str | None:
    if prompt.status == "completed":
        return None
    return f"[{': '.join(filter(None, (prompt.status or 'in progress', prompt.error)))}]"


def _fenced(text: str, language: str) -> str:
    """The fence is longer than any run of backticks inside, so the text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
