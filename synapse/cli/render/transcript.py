"""A stored session as text for a terminal, or as Markdown. Each run is a list of entries, with its prompt first."""

from collections.abc import Iterator
from typing import NamedTuple

from synapse.cli.render.figures import describe_fill, describe_usage, join_facts
from synapse.cli.render.results import indented_json
from synapse.cli.render.terminal import printable, styled
from synapse.contract.history import Entry
from synapse.contract.values import fenced, one_line
from synapse.contract.wire.sessions import Item

_HEADINGS = {"user": "User", "answer": "Assistant", "thought": "Reasoning"}


class _CallWithResult(NamedTuple):
    name: str
    arguments: dict[str, object]
    status: str
    output: str


def session_as_text(item: Item, runs: list[list[Entry]]) -> str:
    fill = describe_fill(item.context_tokens, item.context_size)
    facts = join_facts(item.thread_id, item.model, describe_usage(item.usage), fill)
    parts = [styled(item.title, bold=True), styled(facts, dim=True)]
    parts += [run_as_text(run) for run in runs]
    return "\n".join(parts)


def run_as_text(run: list[Entry]) -> str:
    lines = [line for entry in run for line in _text_lines(entry)]
    if note := _note_on_ending(run[0]):
        lines.append(styled(note, fg="yellow"))
    return "\n".join(lines)


def session_as_markdown(item: Item, runs: list[list[Entry]]) -> str:
    blocks = [f"# {one_line(item.title, 256)}", f"Session `{item.thread_id}`, started {item.created_at[:10]}"]
    for run in runs:
        for entry in run:
            blocks += _markdown_blocks(entry)
        if note := _note_on_ending(run[0]):
            blocks.append(fenced(note, "text"))
    return "\n\n".join(blocks) + "\n"


def _text_lines(entry: Entry) -> Iterator[str]:
    if entry.kind == "user":
        yield ""
        yield styled("> " + entry.text.replace("\n", "\n> "), bold=True)
    elif entry.kind == "answer" and entry.cut_off:
        yield f"{printable(entry.text)} [cut off]"
    elif entry.kind == "answer":
        yield printable(entry.text)
    elif entry.kind == "meta" and entry.text:
        yield styled(entry.text, dim=True)

    for change in entry.changes:
        yield styled(f"{change.status} {change.path}", dim=True)

    for call in _calls(entry):
        first_argument = next(iter(call.arguments.values()), "")
        line = f"• {call.name} {one_line(str(first_argument), 100)}"
        if call.status != "completed":
            line += f" ({call.status})"
        yield styled(line, fg="cyan")


def _markdown_blocks(entry: Entry) -> Iterator[str]:
    if entry.kind in _HEADINGS:
        heading = f"## {_HEADINGS[entry.kind]}"
        if entry.cut_off:
            heading += " (cut off)"
        yield heading
        yield entry.text
    elif entry.text:
        yield fenced(entry.text, "text")

    for call in _calls(entry):
        yield f"### `{call.name}`: {call.status}"
        yield fenced(indented_json(call.arguments), "json")
        yield fenced(call.output, "text")


def _calls(entry: Entry) -> Iterator[_CallWithResult]:
    results = {result.id: result for result in entry.tool_results}
    for call in entry.tool_calls:
        if result := results.get(call.id):
            yield _CallWithResult(call.name, call.args, result.status, result.content)
        else:
            yield _CallWithResult(call.name, call.args, "not run", "")


def _note_on_ending(prompt: Entry) -> str | None:
    """Say how a run stands, unless it completed. The entry of its prompt holds that."""
    if prompt.status == "completed":
        return None
    status = prompt.status or "in progress"
    if prompt.error:
        return f"[{status}: {prompt.error}]"
    return f"[{status}]"
