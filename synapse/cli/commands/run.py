"""`synapse run`: one task, from prompt to answer."""

import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import click
import trio

from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import daemon_command
from synapse.cli.follow import submit_and_follow
from synapse.cli.lookup import check_session_options, choose_session
from synapse.cli.options import continue_option, session_option, valid_text, workspace_option
from synapse.cli.render.results import print_json
from synapse.cli.render.terminal import tell
from synapse.cli.run_options import COMPACT_PROMPT, as_fields, run_options
from synapse.contract.images import MAX_IMAGE_BYTES
from synapse.contract.values import json_size, one_line
from synapse.contract.wire.turns import MAX_IMAGES, MAX_PROMPT_BYTES, Submitted, SubmitTurn
from synapse.tasks import open_background

SILENT_WAIT_S = 2  # After this long, the user is told that the command is waiting for its input.


@click.command()
@click.argument("prompt", nargs=-1)
@workspace_option
@session_option
@continue_option
@run_options
@click.option("--image", "images", multiple=True, type=click.File("rb"), help="Show the model this picture.")
@click.option("--compact", is_flag=True, help="Only summarise the session so far, with PROMPT as the focus.")
@click.option("-d", "--detach", is_flag=True, help="Print the run's id and leave. This needs a running daemon.")
@click.option("--json", "as_json", is_flag=True, help="Print the turn's events, one a line.")
@daemon_command
async def run(
    location: DaemonLocation,
    prompt: tuple[str, ...],
    workspace: Path,
    session_id: str | None,
    latest: bool,
    images: tuple[BinaryIO, ...],
    compact: bool,
    detach: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Give the agent a task. Piped input is added to PROMPT.

    The answer goes to stdout and progress to stderr. The exit status is 0 if the turn succeeded, 1 if it
    failed, 2 for a mistake in usage or settings, and 130 if it was cancelled.
    """
    check_session_options(session_id, latest)
    if len(images) > MAX_IMAGES:
        raise click.UsageError(f"A prompt takes at most {MAX_IMAGES} images.")
    words = " ".join(prompt)
    if compact:
        words = words or COMPACT_PROMPT
        latest = session_id is None  # A new session would have nothing to summarise.
    text = await _read_prompt(words)
    pictures = [_read_picture(file) for file in images]
    fields = as_fields(options | {"title": one_line(text.lstrip(), 80)})

    async with attach(location, may_host=not detach) as daemon:
        client = daemon.client
        session = await choose_session(client, workspace, session_id, latest)
        picture_ids = [await client.attach(session, content, name) for content, name in pictures]
        request = SubmitTurn(session, text, queue=True, compact=compact, attachment_refs=picture_ids, **fields)
        if detach:
            _print_detached(await client.call(request), as_json=as_json)
            return 0
        status = await submit_and_follow(client, request, as_json=as_json)
        if not as_json:
            tell(f"session {session.thread_id}")
            if request.worktree:
                tell(f"Next: synapse worktree diff|apply|discard {session.thread_id[:8]}")
    return status


def _print_detached(submitted: Submitted, *, as_json: bool) -> None:
    if as_json:
        print_json(submitted)
    else:
        click.echo(submitted.turn_id)
    tell(f"Follow it with: synapse runs follow {submitted.turn_id[:8]}")


def _read_picture(file: BinaryIO) -> tuple[bytes, str]:
    """Return its content and its name. One byte over the limit is enough to have a large file refused."""
    return file.read(MAX_IMAGE_BYTES + 1), valid_text(os.path.basename(file.name))


async def _read_prompt(words: str) -> str:
    """Join the words from the command line with any piped input."""
    piped = b""
    if sys.stdin and not sys.stdin.isatty():
        async with open_background() as nursery:
            nursery.start_soon(_explain_wait)
            piped = await trio.to_thread.run_sync(_read_input, abandon_on_cancel=True)
    parts = [valid_text(words), valid_text(os.fsdecode(piped))]
    text = "\n\n".join(part for part in parts if part.strip())
    if not text:
        raise click.UsageError('Give a prompt, as in: synapse run "make the failing test pass"')
    if json_size(text) > MAX_PROMPT_BYTES:
        raise click.UsageError("The prompt is larger than 1 MB. Put the text in a file, and name that instead.")
    return text


def _read_input() -> bytes:
    """Read standard input without a buffer, since a thread abandoned inside `sys.stdin` would hold its lock at exit."""
    data = bytearray()
    while len(data) <= MAX_PROMPT_BYTES:
        chunk = os.read(0, 65536)
        if not chunk:
            break
        data += chunk
    return bytes(data)


async def _explain_wait() -> None:
    await trio.sleep(SILENT_WAIT_S)
    tell("Waiting for piped input to end. If there is none, add </dev/null.")
