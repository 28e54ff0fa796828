"""Printing the result of a command, as JSON or as a table."""

from collections.abc import Sequence

import click
import msgspec


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(row, widths, strict=True))
        click.echo(indent + "  ".join(cells).rstrip())
