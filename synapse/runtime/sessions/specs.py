"""Making a run's spec from what its caller asks for, what its session remembers, and the settings."""

from typing import Any

from msgspec.structs import replace

from synapse.contract.errors import SettingsError
from synapse.contract.runs import MODES, Budget, Endpoint, Mode, RunSpec
from synapse.contract.wire.turns import RunOptions
from synapse.models.providers import check_caller, choose_endpoint, secret_variables
from synapse.settings import PROJECT_FILE, ProjectSettings, Settings
from synapse.store.tables.rows import SessionRow


def strictest(*modes: Mode | None) -> Mode:
    return min((mode for mode in modes if mode), key=MODES.index)


def build_spec(
    options: RunOptions[Any],
    row: SessionRow,
    project_settings: ProjectSettings,
    *,
    loosest_mode: Mode,
    root: str,
    writable: tuple[str, ...],
    has_sandbox: bool,
) -> RunSpec:
    """Raises SettingsError if no such run is possible. `loosest_mode` is as far as the caller may go."""
    settings = project_settings.effective
    caller_env = {str(name): value for name, value in options.env.items()}
    endpoint = choose_endpoint(settings, options.model or row.bound_alias)
    check_caller(settings, endpoint, caller_env)
    if options.effort:
        endpoint = replace(endpoint, effort=options.effort)

    mode = options.mode or strictest(settings.mode, row.bound_mode, loosest_mode)
    budget = _budget(options, settings, endpoint)
    if (options.setup or options.until) and mode != "full" and not has_sandbox:
        raise SettingsError("A set-up or check needs the sandbox, or the mode `full`. See `synapse doctor`.")

    return RunSpec(
        endpoint=endpoint,
        mode=mode,
        root=root,
        network=options.network or settings.sandbox.network,
        writable=writable,
        mcp=settings.mcp,
        # The caller's base URLs are only compared with the daemon's. Commands get the rest.
        env={name: value for name, value in caller_env.items() if not name.endswith("_URL")},
        secret_env=secret_variables(settings),
        notices=_notices(project_settings),
        setup=options.setup,
        until=options.until,
        attempts=options.attempts,
        budget=budget,
    )


def _budget(options: RunOptions[Any], settings: Settings, endpoint: Endpoint) -> Budget:
    daily_cost = settings.budget.daily_cost
    has_cost_cap = options.max_cost is not None or daily_cost is not None
    knows_cost = bool(endpoint.prices) or endpoint.provider == "openrouter"  # which states the cost of each call
    if has_cost_cap and not knows_cost:
        raise SettingsError(f"A cost cap needs the price of {endpoint.alias}, which is unknown. Set its `price`.")
    return Budget(options.max_cost, options.max_tokens, options.max_steps, options.timeout_s, daily_cost)


def _notices(settings: ProjectSettings) -> tuple[str, ...]:
    if not settings.ignored:
        return ()
    return (f"Ignored in {PROJECT_FILE} until you run `synapse trust`: {', '.join(settings.ignored)}",)
