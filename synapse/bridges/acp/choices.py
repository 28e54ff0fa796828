"""What the editor's menus offer: modes, models, and answers to an approval."""

from typing import NamedTuple, cast

from acp import schema

from synapse.contract.events import DecisionKind
from synapse.contract.runs import Mode
from synapse.contract.wire.projects import Models


class _MenuEntry(NamedTuple):
    name: str
    description: str


DEFAULT_MODE_ID = "default"  # With this, a prompt names no mode, and the daemon chooses one.
_MODES = {
    DEFAULT_MODE_ID: _MenuEntry("Default", "The mode in your settings, or a stricter one that this session last used"),
    "read-only": _MenuEntry("Read only", "Reads and searches, and changes nothing"),
    "ask": _MenuEntry("Ask", "Asks before each edit and command"),
    "workspace": _MenuEntry("Workspace", "Edits the project and runs sandboxed commands; asks for anything more"),
    "full": _MenuEntry("Full", "No sandbox and no questions"),
}
# ACP's kinds of option have the same names as our kinds of decision.
_DECISIONS: dict[DecisionKind, str] = {
    "allow_once": "Allow",
    "allow_always": "Always allow in this project",
    "reject_once": "Reject",
    "reject_always": "Always reject in this session",
}
PERMISSION_OPTIONS = [
    schema.PermissionOption(option_id=kind, kind=kind, name=name) for kind, name in _DECISIONS.items()
]


def read_decision(option_id: str | None) -> DecisionKind | None:
    """Return None if the editor chose none of `PERMISSION_OPTIONS`."""
    if option_id in _DECISIONS:
        return option_id
    return None


def read_mode(mode_id: str) -> Mode | None:
    if mode_id not in _MODES:
        raise ValueError(f"there is no mode {mode_id!r}; use one of {', '.join(_MODES)}")
    if mode_id == DEFAULT_MODE_ID:
        return None
    return cast(Mode, mode_id)


def mode_state(mode: Mode | None) -> schema.SessionModeState:
    """Describe the mode menu in ACP's older form, for editors that do not know configuration options."""
    modes = [
        schema.SessionMode(id=mode_id, name=entry.name, description=entry.description)
        for mode_id, entry in _MODES.items()
    ]
    return schema.SessionModeState(current_mode_id=mode or DEFAULT_MODE_ID, available_modes=modes)


def config_options(mode: Mode | None, model: str | None, known: Models) -> list[schema.SessionConfigOptionSelect]:
    """Describe the mode menu and, if there is a model, the model menu."""
    menus = [_menu("mode", mode or DEFAULT_MODE_ID, _MODES)]
    if model:
        entries = {each.alias: _MenuEntry(each.alias, each.model) for each in known.models}
        entries.setdefault(model, _MenuEntry(model, model))  # A PROVIDER:NAME need not be in the settings.
        menus.append(_menu("model", model, entries))
    return menus


def _menu(subject: str, current: str, entries: dict[str, _MenuEntry]) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(value=value, name=entry.name, description=entry.description)
        for value, entry in entries.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=subject, category=subject, name=subject.title(), current_value=current, options=options
    )
