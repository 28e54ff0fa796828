"""The handlers of every subject that the core serves."""

from synapse.runtime.service.handlers import (
    artifacts,
    attachments,
    git,
    history,
    projects,
    runs,
    sessions,
    turns,
    unattended,
    undo,
    worktrees,
)

_SUBJECTS = projects, sessions, turns, runs, history, artifacts, git, undo, worktrees, attachments, unattended
OPERATIONS = [subject.operations for subject in _SUBJECTS]
