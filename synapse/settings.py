"""Settings: the user's `config.toml`, then the project's, then the environment."""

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
PROJECT_FILE = Path(".synapse/config.toml")
DATABASE_VARIABLE = "SYNAPSE_DATABASE_URL"

Name = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*\Z")]
Variable = Annotated[str, Meta(max_length=256, pattern=r"^[A-Za-z_]\w*\Z")]  # so a pasted key is not echoed as a name
PathText = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*\Z")]

_ADVICE = {
    "mode": f"use one of {', '.join(MODES)}",
    "effort": f"use one of {', '.join(get_args(Effort))}",
    "model": 'write it as: model = "PROVIDER:NAME"',
    "api_key_env": "give the name of the variable that holds the key, not the key",
    "command": 'write it as: command = ["program", "argument"]',
    "secret": "make one with: echo whsec_$(openssl rand -base64 24)",
}


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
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
    tls_certificate: str | None = None
    tls_key: str | None = None
    behind_tls_proxy: bool = False
    hosts: tuple[Name, ...] = ()


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    network: bool = False
    writable: tuple[PathText, ...] = ()


class BudgetSettings(Struct, frozen=True, forbid_unknown_fields=True):
    daily_cost: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")]
    secret: Annotated[str, Meta(pattern=r"^whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?\Z")]
    content: bool = False


class ClusterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    pepper_file: PathText | None = None
    workspaces: tuple[PathText, ...] = ()


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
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
    effective: Settings
    ignored: tuple[str, ...]  # keys of the project's file that did not take effect
    requested: dict[str, Any]  # the part of it that needs trust
    fingerprint: str  # of that part


def global_settings_path() -> Path:
    return config_dir() / "config.toml"


def load_global_settings() -> Settings:
    return _merge(_read(global_settings_path()), _environment())


def load_project_settings(workspace: Path, trusted: str | None = None, seen: str | None = None) -> ProjectSettings:
    """`trusted` is the fingerprint that the user has agreed to. `seen` stands for a file that is out of reach."""
    user, project = (
        _read(global_settings_path()),
        msgspec.json.decode(seen) if seen else _read(workspace / PROJECT_FILE),
    )
    for table in project.keys() & {"cluster", "server", "webhooks"}:
        raise SettingsError(f"{workspace / PROJECT_FILE}: [{table}] belongs in {global_settings_path()}")
    base = _merge(user)
    requested = {key: value for key, value in project.items() if not _is_harmless(key, value, base)}
    fingerprint = hashlib.sha256(msgspec.json.encode(requested, order="sorted")).hexdigest()
    ignored = () if fingerprint == trusted else tuple(sorted(requested))
    taken = {key: value for key, value in project.items() if key not in ignored}
    if "mcp" in taken:
        taken["mcp"] = {name: {"cwd": str(workspace)} | server for name, server in taken["mcp"].items()}
    return ProjectSettings(_merge(user, taken, _environment()), ignored, requested, fingerprint)


def project_file_as_json(workspace: Path) -> str:
    return msgspec.json.encode(_read(workspace / PROJECT_FILE)).decode()


def database_url() -> str:
    """Empty, unless this daemon is a node of a cluster."""
    return os.environ.get(DATABASE_VARIABLE, "").strip()


def _is_harmless(key: str, value: Any, user: Settings) -> bool:
    """Untrusted, a project may tighten the mode or the sandbox, or pick one of the user's own models."""
    if key == "mode":
        return MODES.index(value) <= MODES.index(user.mode)
    if key == "budget":
        return user.budget.daily_cost is None or bool(value.get("daily_cost", 0) <= user.budget.daily_cost)
    if key == "sandbox":
        return not any(value.values())
    return key == "effort" or (key == "model" and value in user.models)


def _merge(*layers: dict[str, Any]) -> Settings:
    """A later layer's table adds to the earlier one's, key by key."""
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return msgspec.convert(merged, Settings)


def _environment() -> dict[str, Any]:
    layer = {}
    for key, variable in (("model", "SYNAPSE_MODEL"), ("mode", "SYNAPSE_MODE")):
        if value := os.environ.get(variable, "").strip():
            layer.update(_checked({key: value}, variable))
    return layer


def _read(path: Path) -> dict[str, Any]:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: must be a regular file of at most {MAX_FILE_BYTES // 1024} KiB")
        return _parse(path.read_bytes(), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


@lru_cache(maxsize=64)  # settings are read again for every run
def _parse(content: bytes, source: str) -> dict[str, Any]:
    try:
        return _checked(tomllib.loads(content.decode("utf-8-sig")), source)
    except UnicodeDecodeError:
        raise SettingsError(f"{source}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f'{source}: not valid TOML: {error}; lines look like: key = "text"') from None


def _checked(layer: dict[str, Any], source: str) -> dict[str, Any]:
    # One entry at a time, because msgspec's messages leave out the keys of a table.
    for table, kind in (("models", ModelSettings), ("mcp", McpServer), ("webhooks", WebhookSettings)):
        for name, entry in layer[table].items() if isinstance(layer.get(table), dict) else ():
            _check(entry, kind, f"{source}: [{table}.{name}]")
    _check(layer, Settings, source)
    return layer


def _check(table: object, kind: type[Struct], source: str) -> None:
    try:
        msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        message = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        message = message.replace("Object missing required field", "missing key")
        raise SettingsError("; ".join(filter(None, (f"{source}: {message}", _advice(message, kind))))) from None


def _advice(message: str, kind: type[Struct]) -> str:
    if not (unknown := re.fullmatch("unknown key `(.*?)`(?: - at `(.*)`)?", message)):
        return _ADVICE.get(message.rpartition(" ")[2].strip("`"), "")
    key, kind = unknown[1], get_type_hints(kind).get(unknown[2], kind)
    if key.lower().endswith(("api_key", "apikey")):
        return "keep the key in an environment variable, and name that as `api_key_env` under [models.NAME]"
    if key in Settings.__struct_fields__:
        return "move it to the top of the file, above the first [table]"
    if kind is ModelSettings and key[:1].isdigit():
        return 'a name with a dot needs quotes, as in [models."gpt-4.1"]'
    return f"the keys here are {', '.join(kind.__struct_fields__)}"
