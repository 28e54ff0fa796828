"""Hosting the daemon inside a command, for as long as the command runs."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from synapse.cli.render.terminal import tell
from synapse.contract.errors import SettingsError
from synapse.runtime.automation.webhooks import TIMEOUT_S as WEBHOOK_TIMEOUT_S
from synapse.runtime.daemon.entry import tune_process
from synapse.runtime.daemon.options import Options, Refusal, StartRefused
from synapse.runtime.daemon.root import open_daemon
from synapse.runtime.dispatcher import Dispatcher
from synapse.statedir import StateDir

# These refusals say all that there is to say. Any other is followed by the error's own detail.
_SELF_EXPLANATORY = (Refusal.NEEDS_EXTRA, Refusal.WRONG_PEPPER, Refusal.NODE_NAME)
_SILENT_WAIT_S = 0.2


@asynccontextmanager
async def host(state_dir: StateDir, token_file: Path | None) -> AsyncIterator[bool]:
    """Run a daemon for the block, and then until other clients' runs have ended and their webhooks are sent.

    It yields False, and runs none, if another process took the lease first.
    """
    tune_process()
    os.environ.pop("SYNAPSE_MODE", None)  # It is this caller's choice, and must not hold for whoever attaches.
    async with open_daemon(Options(state_dir, token_file=token_file, hosted=True)) as daemon:
        try:
            await daemon.lifecycle.start()
        except StartRefused as error:
            if error.refusal is not Refusal.ALREADY_RUNNING:
                raise SettingsError(_explain(error)) from None
        if daemon.lifecycle.state != "running":
            yield False
            return
        yield True

        turns = daemon.router.turns
        with trio.move_on_after(_SILENT_WAIT_S) as silent_wait:
            await turns.drain()
        if silent_wait.cancelled_caught:
            tell(f"This command hosts the daemon, and waits for {turns.running} other run(s). Ctrl-C stops them.")
            await turns.drain()
        with trio.move_on_after(WEBHOOK_TIMEOUT_S + 1):
            await daemon.capabilities[Dispatcher].drain()


def _explain(error: StartRefused) -> str:
    """Give the cause in detail. The daemon's stderr may be a shared journal, but this is the user's own terminal."""
    if error.refusal in _SELF_EXPLANATORY:
        return str(error.refusal.value)
    first_sentence = error.refusal.value.partition(". ")[0]
    return f"{first_sentence}: {error}"
