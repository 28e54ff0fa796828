"""Searching the whole workspace for repositories that sandboxed commands have made, and disarming them.

The guard looks at the repositories that it knows after each command. Finding a new one takes a listing of all files,
which is slow, so that waits until something could use the repository: a command outside the sandbox, or the user,
once the run pauses or ends.

The daemon may stop or die before then. So while an inspection is due, a note in the state directory holds what was
there before the commands. The daemon works off any such notes as it stops, and again as it starts.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from synapse.contract.errors import GitError
from synapse.contract.values import new_id
from synapse.contract.workspace_port import RunScope
from synapse.workspace.changes.listing import Lister, Listing
from synapse.workspace.sandbox.guard import Baseline, Guard, Rules

log = logging.getLogger(__name__)

_DRAFT = ".draft"


class _InspectionNote(msgspec.Struct):
    """All that another daemon needs to make an inspection that is due."""

    session_id: int
    root: str
    writable: tuple[str, ...]
    head_files: list[bytes]  # each could mark a bare repository
    baseline: Baseline


# Gives the guard of a workspace, by its root and writable folders. A new guard starts from the baseline.
FindGuard = Callable[[str, tuple[str, ...], Baseline], Guard]


class Inspections:
    """The notes of the inspections that are due, and the findings that no run has announced yet."""

    def __init__(self, notes: Path, scratch: Path, lister: Lister) -> None:
        notes.mkdir(0o700, exist_ok=True)
        self._notes = notes
        self._scratch = scratch
        self._lister = lister

    def inspector(self, run: RunScope, guard: Guard) -> "Inspector":
        return Inspector(self, self._notes / new_id(), run, guard)

    async def catch_up(self, find_guard: FindGuard) -> None:
        """Make every inspection that is due. No command may be running."""
        listings: dict[str, Listing | None] = {}  # by root, since many sessions may share one
        for file in sorted(self._notes.iterdir()):
            try:
                if file.suffix != _DRAFT:
                    note = msgspec.msgpack.decode(file.read_bytes(), type=_InspectionNote)
                    if note.root not in listings:
                        listings[note.root] = await self.list_files(note.root)
                    guard = find_guard(note.root, note.writable, note.baseline)
                    finding = await _inspect(guard, note.head_files, listings[note.root])
                    self.keep_finding(note.session_id, finding)
                file.unlink()
            except (OSError, msgspec.DecodeError) as error:
                log.error("the inspection that %s describes failed: %s", file, error)

    async def list_files(self, root: str) -> Listing | None:
        try:
            return await self._lister.list_files(Path(root))
        except GitError:  # the folder is gone
            return None

    def keep_finding(self, session_id: int, finding: str) -> None:
        """Keep it for the session's next run to announce."""
        if finding:
            path = self._findings_file(session_id)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                print(finding, file=file)

    def take_findings(self, session_id: int) -> str:
        path = self._findings_file(session_id)
        try:
            findings = path.read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""
        path.unlink()
        return findings.strip()

    def _findings_file(self, session_id: int) -> Path:
        return self._scratch / f"{session_id}/findings"


class Inspector:
    """Knows whether one run's sandboxed commands have made an inspection due, and makes it."""

    def __init__(self, inspections: Inspections, note_file: Path, run: RunScope, guard: Guard) -> None:
        self._inspections = inspections
        self._note_file = note_file
        self._run = run
        self._guard = guard
        self._before: Listing | None = None  # the repositories that were there, and so are the user's
        self._saved: _InspectionNote | None = None
        self._command_ends: list[trio.Event] = []

    @property
    def is_due(self) -> bool:
        return self._before is not None

    @property
    def has_running_commands(self) -> bool:
        return not all(end.is_set() for end in self._command_ends)

    def start_from(self, listing: Listing | None) -> None:
        """Take these files as what was there before. With no listing, no new repository can be told from an old one."""
        self._before = listing.repositories() if listing else Listing(complete=False)

    async def rules_for_a_command(self) -> Rules:
        assert self._before is not None
        rules = await self._guard.rules(self._before.checkouts)
        self._save_note(self._before)
        return rules

    def add_command(self, end: trio.Event) -> None:
        """Keep the inspection due until this is set."""
        self._command_ends = [each for each in self._command_ends if not each.is_set()]
        self._command_ends.append(end)

    async def inspect(self, listing: Listing | None = None) -> str:
        """Give a sentence about what was disarmed, if anything. A `listing` must be newer than the commands' ends."""
        before = self._before
        if before is None:
            return ""
        stays_due = self.has_running_commands
        finding = ""
        if before.complete:
            listing = listing or await self._inspections.list_files(self._run.root)
            finding = await _inspect(self._guard, _head_files(before), listing)
        if not stays_due:
            self._before = None
            self._saved = None
            self._note_file.unlink(missing_ok=True)
        elif listing:
            self._before = listing.repositories()
            self._save_note(self._before)
        return finding

    async def inspect_after_commands(self) -> None:
        """For jobs that outlive their run."""
        for end in self._command_ends:
            await end.wait()
        with suppress(OSError):  # its note stays, and the daemon tries again as it stops
            self._inspections.keep_finding(self._run.session_id, await self.inspect())

    def _save_note(self, before: Listing) -> None:
        run = self._run
        note = _InspectionNote(run.session_id, run.root, run.writable, _head_files(before), self._guard.baseline())
        if before.complete and note != self._saved:
            draft = self._note_file.with_suffix(_DRAFT)
            draft.write_bytes(msgspec.msgpack.encode(note))
            draft.replace(self._note_file)
            self._saved = note


def _head_files(listing: Listing) -> list[bytes]:
    return [os.fsencode(name) for name in listing.repositories().files]


async def _inspect(guard: Guard, old_head_files: list[bytes], listing: Listing | None) -> str:
    if listing is None:
        return ""
    new_head_files = set(_head_files(listing)) - set(old_head_files)
    finding = await guard.inspect(listing.checkouts, [Path(os.fsdecode(name)) for name in new_head_files])
    if finding:
        log.warning("%s", finding)
    return finding
