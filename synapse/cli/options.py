"""The options that several commands share, and how their values are read."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import click

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

workspace_option = click.option(
    "-w",
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's folder.  [default: the current one]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
session_option = click.option("--session", "session_id", metavar="ID", help="Go on in this session.")
continue_option = click.option(
    "-c", "--continue", "latest", is_flag=True, help="Go on in the project's latest session."
)


def parse_address(given: str) -> str:
    """Read a daemon's address as a WebSocket URL. Its HTTP address is accepted too."""
    url = re.sub("^http", "ws", given)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("ws", "wss") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # The port is not a number.
        is_valid = False
    if not is_valid:
        raise click.BadParameter("give an address like wss://agent.example.com:8700")
    return url


def duration(given: str) -> float:
    """Read a duration such as 90s or 2h, in seconds. As an option's type, its name shows in `--help`."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+)\s*([smhd]?)", given.strip().lower())
    if not found:
        raise click.BadParameter(f"{given!r} is no duration like 90s, 30m, 12h or 7d")
    number, unit = found.groups()
    return float(number) * _SECONDS_IN[unit]


def valid_text(text: str | os.PathLike[str]) -> str:
    """Replace NUL and bytes that are not UTF-8. Arguments and piped input may hold both, and the wire takes neither."""
    return os.fsencode(text).decode("utf-8-sig", "replace").replace("\0", "\ufffd")
