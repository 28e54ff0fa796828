"""Putting back what a record changed. The undo is a record too, so it can be undone in turn. It blocks."""

from pathlib import Path

from synapse.contract.errors import ServiceError, ToolError
from synapse.contract.wire.workspace import RevertedFile
from synapse.contract.workspace_port import FindRecord, ListedRecord
from synapse.workspace.changes.recording import Recorder
from synapse.workspace.changes.snapshots import ABSENT, FileChange, Record, Snapshots, is_kept, mode_of

_IS_RUN, _IS_UNDO = "undoes IS NULL", "undoes IN (SELECT id FROM records WHERE undoes IS NULL)"
_HAS_WORK_LEFT = """(watching_since_ns IS NOT NULL OR EXISTS (SELECT 1 FROM changes
    WHERE record_id = records.id AND before <> after AND author <> 'other' AND NOT reverted AND NOT tried))"""


def choose_record(snapshots: Snapshots, wanted: FindRecord) -> Record | None:
    in_session = "thread_id = COALESCE(?, thread_id)"
    with snapshots.transaction() as ledger:
        if wanted.id_prefix:
            has_id = "substr(id, 1, length(?2)) = ?2"
            return ledger.find_record(f"{in_session} AND {has_id}", wanted.thread_id, wanted.id_prefix)
        kind = _IS_UNDO if wanted.redo else _IS_RUN
        root = bytes(Path(wanted.root)) if wanted.root else None
        condition = f"{in_session} AND root = COALESCE(?, root) AND {kind} AND {_HAS_WORK_LEFT}"
        return ledger.find_record(condition, wanted.thread_id, root)


def list_records(snapshots: Snapshots, thread_id: str) -> list[ListedRecord]:
    """A session's records, for other nodes to choose from as `choose_record` does."""
    sql = f"""SELECT id, CAST(root AS TEXT), CASE WHEN NOT {_HAS_WORK_LEFT} THEN 'none' WHEN {_IS_RUN} THEN 'undo'
        WHEN {_IS_UNDO} THEN 'redo' ELSE 'none' END, changed_ns / 1000 FROM records WHERE thread_id = ?"""
    with snapshots.transaction() as ledger:
        return [ListedRecord(*row) for row in ledger.db.execute(sql, (thread_id,))]


def undone_paths(snapshots: Snapshots, record: Record) -> tuple[str, list[Path]]:
    """The run at the start of a chain of undos, and its files that stand undone now."""
    with snapshots.transaction() as ledger:
        while record.undoes and (earlier := ledger.find_record("id = ?", record.undoes)):
            record = earlier
        return record.id, [change.path for change in ledger.changes(record.id) if change.reverted]


def revert(undo: Recorder, target: Record, only: Path | None, *, force: bool) -> list[RevertedFile]:
    with undo.snapshots.transaction() as ledger:
        changes = [change for change in ledger.changes(target.id) if only in (None, change.path)]
        row = ledger.db.execute("SELECT started_ns FROM records WHERE id = ?", (target.id,)).fetchone()
        ledger.db.execute("UPDATE changes SET tried = 1 WHERE record_id = ? AND ? IS NULL", (target.id, only and 1))
    results, replaced = [], [change for change in changes if change.after == ABSENT and change.path.is_dir()]
    # What was added goes first, since a file may come back where a folder was made, or the other way round.
    for change in sorted(changes, key=lambda change: change.before != ABSENT):
        name = undo.workspace.name(change.path)
        try:
            with undo.locked(change.path):
                forced = force and (change.author != "other" or bool(only))
                # A file may have to come back where a folder is, however old that is.
                blocks = any(each.path in change.path.parents for each in replaced)
                results.append(_put_back(undo, change, name, 0 if blocks else row[0], force=forced))
        except (ServiceError, ToolError, OSError) as error:
            code = error.code if isinstance(error, ServiceError) else "revert_write_failed"
            results.append(
                RevertedFile(name, "left_alone", code=code, reason=getattr(error, "strerror", None) or str(error))
            )
            continue
        with undo.snapshots.transaction() as ledger:
            sql = "UPDATE changes SET reverted = ?, tried = 0 WHERE record_id = ? AND path = ?"
            ledger.db.execute(sql, (True, target.id, bytes(change.path)))
            record, reverted = target, False
            while record.undoes and (earlier := ledger.find_record("id = ?", record.undoes)):
                ledger.db.execute(sql, (reverted, earlier.id, bytes(change.path)))
                record, reverted = earlier, not reverted
    return sorted(results, key=lambda result: result.path)


def _put_back(undo: Recorder, change: FileChange, name: str, started_ns: int, *, force: bool) -> RevertedFile:
    with undo.snapshots.transaction() as ledger:
        now, _ = ledger.capture(change.path)
        current, wanted = ledger.content(now), ledger.content(change.before)
    if now == change.before or (change.reverted and not force):
        return RevertedFile(name, "already_reverted")
    if not force and change.author != "own":
        cause = "someone else changed it" if change.author == "other" else "someone else may have changed it too"
        raise ServiceError("revert_content_drift", f"{cause} during the run")
    if not force and now != change.after:
        raise ServiceError("revert_content_drift", "it has changed since")
    if (change.before != ABSENT and wanted is None) or not is_kept(now):
        raise ServiceError("revert_content_not_kept", "its content is too large to keep, or was not kept")
    undo.place(change.path, current, wanted, mode_of(change.before), made_since_ns=started_ns)
    return RevertedFile(name, "delete") if wanted is None else RevertedFile(name, "restore", len(wanted))
