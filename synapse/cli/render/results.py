"""Printing the result of a command on stdout."""

from collections.abc import Sequence

import click
import msgspec

from synapse.cli.render.terminal import printable, tell
from synapse.contract.wire.workspace import Reverted

_UNDO_VERBS = {"restore": "restored", "delete": "removed", "left_alone": "left alone"}


def indented_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def print_json(value: object) -> None:
    """Print it as bytes, so that it is UTF-8 whatever the locale."""
    click.echo(indented_json(value).encode())


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print rows in aligned columns. Cells may be styled, so the caller makes untrusted ones printable."""
    widths = [max(map(_visible_length, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [_padded(cell, width) for cell, width in zip(row, widths, strict=True)]
        click.echo(indent + "  ".join(cells).rstrip())


def _visible_length(cell: str) -> int:
    return len(click.unstyle(cell))


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _visible_length(cell))


def print_reverted(reverted: Reverted) -> None:
    """Print what an undo did to each file, and what the user can do next."""
    for file in reversed(reverted.files):
        line = f"{_UNDO_VERBS[file.action]} {file.path}"
        if file.reason:
            line += f": {file.reason}"
        click.echo(printable(line))
    run_id = reverted.turn_id[:8]
    tell(f"Put back {reverted.reverted_total} file(s) of {run_id}.")
    if reverted.left_alone_total:
        tell(f"To overwrite one all the same: synapse undo {run_id} --force --file PATH")
    if reverted.undo_id:
        tell(f"To take this back: synapse undo {reverted.undo_id[:8]}")
