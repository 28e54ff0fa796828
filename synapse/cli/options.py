"""The options and argument types that several commands share."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import click

workspace_option = click.option(
    "-w",
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's folder.  [default: the current one]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def address(url: str) -> str:
    with suppress(ValueError):  # which a port that is no number raises
        parts = urlsplit(url := re.sub("^http", "ws", url))
        if parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0:
            return url
    raise click.BadParameter("give an address like wss://agent.example.com:8700")


def duration(value: str) -> float:
    """In seconds, as an option's type."""
    if not (found := re.fullmatch(r"([0-9]*\.?[0-9]+)\s*([smhd]?)", value.strip().lower())):
        raise click.BadParameter(f"{value!r} is no duration like 90s, 30m, 12h or 7d")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1)


def valid_text(text: str | os.PathLike[str]) -> str:
    """Arguments and piped input may hold bytes that are no UTF-8, or NUL. The wire takes neither."""
    return os.fsencode(text).decode("utf-8-sig", "replace").replace("\0", "\ufffd")
