"""The entry point of the `synapse` command.

Importing is most of a command's start-up, so that is when Ctrl-C often comes. This module imports at its top only
what the interpreter has loaded already, and loads the rest once Ctrl-C can no longer print a traceback.
"""

import io
import os
import sys

_INTERRUPTED = 130


def main() -> None:
    _exit_quietly_on_interrupt()
    _replace_what_cannot_be_encoded()
    _require_current_folder()

    from synapse.cli.group import synapse

    synapse(prog_name="synapse")


def _exit_quietly_on_interrupt() -> None:
    """Make Ctrl-C end the process at once, until `daemon_command` starts work that needs cleaning up.

    Catching KeyboardInterrupt would not be enough. When it is raised in one of the finalizers that importing runs,
    Python prints its traceback and goes on.
    """
    try:
        import signal

        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background job ignores it.
            signal.signal(signal.SIGINT, lambda number, frame: os._exit(_INTERRUPTED))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _replace_what_cannot_be_encoded() -> None:
    """Print a placeholder for such characters, since a model's text need not fit the locale's encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def _require_current_folder() -> None:
    """Exit if the current folder is gone, as it is after `synapse worktree apply` in a shell inside the worktree."""
    try:
        os.getcwd()
    except FileNotFoundError:
        print("synapse: the current folder has been deleted; cd to another", file=sys.stderr)
        sys.exit(2)
