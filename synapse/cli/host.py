"""Hosting the daemon inside a command, for as long as that runs."""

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
from synapse.runtime.sessions.limiter import Turns
from synapse.statedir import StateDir


@asynccontextmanager
async def host(state_dir: StateDir, token_file: Path | None) -> AsyncIterator[bool]:
    """Gives False if another process took the lease first."""
    tune_process()
    os.environ.pop("SYNAPSE_MODE", None)  # it is this caller's choice, not that of whoever attaches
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
        await _let_others_finish(daemon.router.turns)
        with trio.move_on_after(WEBHOOK_TIMEOUT_S + 1):
            await daemon.capabilities[Dispatcher].drain()


def _explain(error: StartRefused) -> str:
    """Unlike the daemon's stderr, which may be a shared journal, the user's own terminal gets the detail."""
    if error.refusal in (Refusal.NEEDS_EXTRA, Refusal.WRONG_PEPPER, Refusal.NODE_NAME):
        return str(error.refusal.value)
    cause = error.refusal.value.partition(". ")[0]
    return f"{cause}: {error}"


async def _let_others_finish(turns: Turns) -> None:
    with trio.move_on_after(0.2):
        await turns.drain()
        return
    tell(f"This command hosts the daemon, and waits for {turns.running} other run(s). Ctrl-C stops them.")
    await turns.drain()
