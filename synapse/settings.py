"""Settings, in three layers: the user's `config.toml`, then the project's, then the environment.

A project's file may come from anyone, so most of it takes effect only once the user has *trusted* it. Trust is given
to a fingerprint of those keys and their values, so any change to them must be trusted again.
"""

import hashlib
import os
import re
import stat
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import msgspec
from msgspec import Meta, Struct

from synapse.contract.errors import SettingsError
from synapse.contract.runs import MODES, Effort, McpServer, Mode, Price
from synapse.statedir import config_dir

MAX_FILE_BYTES = 256 * 1024
PROJECT_FILE = ".synapse/config.toml"
DATABASE_VARIABLE = "SYNAPSE_DATABASE_URL"

Name = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*\Z")]
Variable = Annotated[str, Meta(max_length=256, pattern=r"^[A-Za-z_]\w*\Z")]  # so a pasted key is not echoed as a name
PathText = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*\Z")]

Layer = dict[str, Any]  # the keys and tables of one source, which have been checked

_DAEMON_TABLES = ("cluster", "server", "webhooks")  # no project may set these
_VARIABLES = {"model": "SYNAPSE_MODEL", "mode": "SYNAPSE_MODE"}
_ADVICE = {
    "mode": f"use one of {', '.join(MODES)}",
    "effort": f"use one of {', '.join(get_args(Effort))}",
    "model": 'write it as: model = "PROVIDER:NAME"',
    "api_key_env": "give the name of the variable that holds the key, not the key",
    "command": 'write it as: command = ["program", "argument"]',
    "secret": "make one with: echo whsec_$(openssl rand -base64 24)",
}


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[models.NAME]` table."""

    model: Name
    base_url: Annotated[str, Meta(min_length=1)] | None = None
    api_key_env: Variable | None = None
    context_window: Annotated[int, Meta(gt=0, le=2**31)] | None = None
    max_output_tokens: Annotated[int, Meta(gt=0, le=2**31)] | None = None
    effort: Effort | None = None
    images: bool | None = None
    replay_reasoning: bool | None = None
    stall_timeout_s: Annotated[float, Meta(gt=0, le=86400)] | None = None
    price: Price | None = None


class ServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[server]` table."""

    tls_certificate: str | None = None
    tls_key: str | None = None
    behind_tls_proxy: bool = False
    hosts: tuple[Name, ...] = ()


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[sandbox]` table."""

    network: bool = False
    writable: tuple[PathText, ...] = ()


class BudgetSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[budget]` table."""

    daily_cost: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[webhooks.NAME]` table."""

    url: Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")]
    secret: Annotated[str, Meta(pattern=r"^whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?\Z")]
    content: bool = False


class ClusterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[cluster]` table."""

    pepper_file: PathText | None = None
    workspaces: tuple[PathText, ...] = ()


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """All that a settings file can hold."""

    model: Name | None = None
    mode: Mode = "workspace"
    effort: Effort | None = None
    models: dict[Name, ModelSettings] = {}
    mcp: dict[Name, McpServer] = {}
    sandbox: SandboxSettings = SandboxSettings()
    budget: BudgetSettings = BudgetSettings()
    webhooks: dict[Name, WebhookSettings] = {}
    server: ServerSettings = ServerSettings()
    cluster: ClusterSettings = ClusterSettings()


class ProjectSettings(Struct, frozen=True):
    """The settings that hold in one project, and how far its own file is trusted."""

    effective: Settings
    ignored: tuple[str, ...]  # keys of the project's file that did not take effect
    requested: dict[str, Any]  # the part of it that needs trust
    fingerprint: str  # of that part


def global_settings_path() -> Path:
    return config_dir() / "config.toml"


def load_global_settings() -> Settings:
    return _merge(read_settings_file(global_settings_path()), _environment())


def load_project_settings(root: str, project: Layer, trusted: str | None = None) -> ProjectSettings:
    """`project` is the content of the project's own file, and `trusted` the fingerprint that the user has agreed to."""
    user = read_settings_file(global_settings_path())
    for table in _DAEMON_TABLES:
        if table in project:
            raise SettingsError(f"{Path(root, PROJECT_FILE)}: [{table}] belongs in {global_settings_path()}")

    users_own = _merge(user)
    requested = {key: value for key, value in project.items() if not _is_harmless(key, value, users_own)}
    fingerprint = hashlib.sha256(msgspec.json.encode(requested, order="sorted")).hexdigest()
    ignored = () if fingerprint == trusted else tuple(sorted(requested))
    taken = {key: value for key, value in project.items() if key not in ignored}
    if "mcp" in taken:  # a project's servers start in its folder, unless they name another
        taken["mcp"] = {name: {"cwd": root} | server for name, server in taken["mcp"].items()}
    return ProjectSettings(_merge(user, taken, _environment()), ignored, requested, fingerprint)


def read_settings_file(path: Path) -> Layer:
    """Empty if there is no such file. Raises SettingsError if it cannot be used."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: must be a regular file of at most {MAX_FILE_BYTES // 1024} KiB")
        return _parse(path.read_bytes(), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def database_url() -> str:
    """Empty, unless this daemon is a node of a cluster."""
    return os.environ.get(DATABASE_VARIABLE, "").strip()


def _is_harmless(key: str, value: Any, user: Settings) -> bool:
    """Without trust, a project may tighten the mode, the budget or the sandbox, and pick among the user's models."""
    match key:
        case "mode":
            return MODES.index(value) <= MODES.index(user.mode)
        case "budget":
            return user.budget.daily_cost is None or bool(value.get("daily_cost", 0) <= user.budget.daily_cost)
        case "sandbox":
            return not any(value.values())
        case "model":
            return value in user.models
    return key == "effort"


def _merge(*layers: Layer) -> Settings:
    """A later layer's value replaces an earlier one's, but its table adds to theirs, key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                merged[key] = merged.get(key, {}) | value
            else:
                merged[key] = value
    return msgspec.convert(merged, Settings)


def _environment() -> Layer:
    layer = {}
    for key, variable in _VARIABLES.items():
        if value := os.environ.get(variable, "").strip():
            _check({key: value}, Settings, variable)
            layer[key] = value
    return layer


@lru_cache(maxsize=64)  # settings are read again for every run
def _parse(content: bytes, source: str) -> Layer:
    try:
        layer = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"{source}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f'{source}: not valid TOML: {error}; lines look like: key = "text"') from None

    # Named entries are checked one at a time first, because msgspec's messages would leave out their names.
    for table, kind in (("models", ModelSettings), ("mcp", McpServer), ("webhooks", WebhookSettings)):
        if isinstance(layer.get(table), dict):
            for name, entry in layer[table].items():
                _check(entry, kind, f"{source}: [{table}.{name}]")
    _check(layer, Settings, source)
    return layer


def _check(table: object, kind: type[Struct], source: str) -> None:
    """Raise SettingsError, in the words of a settings file, unless the table is valid."""
    try:
        msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        problem = problem.replace("Object contains unknown field", "unknown key")
        problem = problem.replace("Object missing required field", "missing key")
        if advice := _advice(problem, kind):
            problem += f"; {advice}"
        raise SettingsError(f"{source}: {problem}") from None


def _advice(problem: str, kind: type[Struct]) -> str:
    unknown = re.fullmatch("unknown key `(.*?)`(?: - at `(.*)`)?", problem)
    if not unknown:
        faulty_key = problem.rpartition(" ")[2].strip("`")  # msgspec names it last
        return _ADVICE.get(faulty_key, "")

    key, inner_table = unknown.groups()
    kind = get_type_hints(kind).get(inner_table, kind)
    if key.lower().endswith(("api_key", "apikey")):
        return "keep the key in an environment variable, and name that as `api_key_env` under [models.NAME]"
    if key in Settings.__struct_fields__:
        return "move it to the top of the file, above the first [table]"
    if kind is ModelSettings and key[:1].isdigit():
        return 'a name with a dot needs quotes, as in [models."gpt-4.1"]'
    return f"the keys here are {', '.join(kind.__struct_fields__)}"
