"""The workspace as one run and its sub-agents work on it, and the care that surrounds their commands."""

from dataclasses import replace
from pathlib import Path

import trio

from synapse.agent.log import Journal
from synapse.contract import events
from synapse.contract.errors import ToolError
from synapse.contract.runs import Run
from synapse.contract.values import now_us
from synapse.tasks import open_background
from synapse.workspace.changes.listing import MAX_FILES, Listing
from synapse.workspace.changes.snapshots import Record
from synapse.workspace.commands.jobs import Commands, Confinement
from synapse.workspace.files.skills import find_skills
from synapse.workspace.local import LocalWorkspaces

UNRECORDED = f"Undo will not cover commands here: the workspace cannot be listed, or has over {MAX_FILES:,} files."


class Bench:
    def __init__(
        self, workshop: LocalWorkspaces, project_id: str, thread_id: str, run: Run, journal: Journal, commands: Commands
    ) -> None:
        self.project_id, self.run_id, self.journal, self.commands = project_id, run.id, journal, commands
        workspace = workshop.workspace(run.spec.root, run.spec.writable)
        self.skills = find_skills(workspace)
        readable = tuple(Path(skill.path).parent for skill in self.skills.skills if skill.source == "user")
        self.workspace = replace(workspace, readable=readable)
        self.guard = workshop.guard(self.workspace)
        self.recorder = workshop.recorder(project_id, self.workspace, Record(run.id, thread_id, self.workspace.root))
        self.has_sandbox = workshop.sandbox.program is not None and run.spec.mode != "full"
        self.deadline_us, self.calls_in_flight = run.deadline_us, 0
        self._preparing = trio.Lock()
        self._watching = False
        self._before_sandbox: Listing | None = None  # the repositories that were there, and so are the user's

    async def prepare_command(self, *, confined: bool) -> Confinement | None:
        async with self._preparing:
            return await self._prepare_command(confined)

    async def _prepare_command(self, confined: bool) -> Confinement | None:
        if not confined:
            await self.inspect()
        if not self._watching or (confined and self._before_sandbox is None):
            async with open_background() as nursery:
                nursery.start_soon(self._explain_wait)
                listing = await self.recorder.begin_watching()
            if listing is None and not self._watching:
                self.journal.emit(events.Notice(UNRECORDED))
            self._watching = True
            if confined:
                self._before_sandbox = listing.repositories() if listing else Listing(complete=False)
        if self._before_sandbox is None:
            return None
        return Confinement(self.workspace, self.guard, await self.guard.rules(self._before_sandbox.checkouts))

    async def _explain_wait(self) -> None:
        await trio.sleep(2)
        self.journal.emit(events.Notice("Saving the workspace's files for undo. Later runs save only what changed."))

    async def inspect(self, listing: Listing | None = None) -> None:
        """Disarm any repository that sandboxed commands made, before something runs outside."""
        before, self._before_sandbox = self._before_sandbox, None
        if before and before.complete and (listing := listing or await self.recorder.list_files()):
            new_files = set(listing.repositories().files) - set(before.files)
            if finding := await self.guard.inspect(listing.checkouts, map(Path, new_files)):
                self.journal.emit(events.Notice(finding))

    async def wrap_up(self) -> None:
        """At the turn's end: find and report what it changed. A cancel or timeout also ends what it left running."""
        turn = self.journal.conversation.turn
        if not turn.changed_things:
            return
        if turn.cancel_requested or (self.deadline_us and self.deadline_us <= now_us()):
            await self.commands.stop(lambda job: job.run_id == self.run_id)
        try:
            await self.inspect(await self.recorder.end_watching())
            if changes := await self.recorder.changes():
                self.journal.emit(await self.recorder.summary(changes))
        except (ToolError, OSError) as error:
            self.journal.emit(events.Notice(str(error)))
