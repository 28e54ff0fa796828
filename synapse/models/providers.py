"""From a model's name in the settings to the endpoint that serves it.

A model is named by an alias from the settings, or as `PROVIDER:NAME`. Keys and some addresses come from the daemon's
environment. An `Endpoint` holds only the name of a key's variable, so the key itself is never stored.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from synapse.contract.errors import ServiceError, SettingsError
from synapse.contract.health import Health, State
from synapse.contract.runs import Api, Endpoint
from synapse.models.prices import ModelFacts, look_up
from synapse.network.http import is_usable_url
from synapse.settings import ModelSettings, Settings, global_settings_path


@dataclass(frozen=True)
class Provider:
    """A service that serves models, with the defaults for reaching it."""

    api: Api
    base_url: str
    default_model: str
    api_key_env: str | None = None
    base_url_env: str = ""  # This variable can point it at another address.
    api_elsewhere: Api | None = None  # It speaks this API to any address but its own.
    replay_reasoning: bool | None = None


class Trouble(NamedTuple):
    """Why the latest call to a provider failed."""

    state: State
    detail: str


_OPENAI = Provider(
    api="responses",
    base_url="https://api.openai.com/v1",
    default_model="gpt-6.2-sol",
    api_key_env="OPENAI_API_KEY",
    base_url_env="OPENAI_BASE_URL",
)

# With no model in the settings, the first of these whose key is set is used.
PROVIDERS = {
    "anthropic": Provider(
        api="anthropic",
        base_url="https://api.anthropic.com",
        default_model="claude-sonnet-5-6",
        api_key_env="ANTHROPIC_API_KEY",
        base_url_env="ANTHROPIC_BASE_URL",
    ),
    "openai": replace(_OPENAI, api_elsewhere="chat"),
    "openai-chat": replace(_OPENAI, api="chat"),
    "openai-responses": _OPENAI,
    "gemini": Provider(
        api="chat",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        default_model="gemini-3.8-flash",
        api_key_env="GEMINI_API_KEY",
    ),
    "deepseek": Provider(
        api="chat",
        base_url="https://api.deepseek.com",
        default_model="deepseek-flash",
        api_key_env="DEEPSEEK_API_KEY",
        replay_reasoning=True,
    ),
    "openrouter": Provider(
        api="chat",
        base_url="https://openrouter.ai/api/v1",
        default_model="openrouter/auto",
        api_key_env="OPENROUTER_API_KEY",
    ),
    "ollama": Provider(api="chat", base_url="http://127.0.0.1:11434/v1", default_model="qwen3-coder"),
}
_KEY_VARIABLES = list(dict.fromkeys(provider.api_key_env for provider in PROVIDERS.values() if provider.api_key_env))


def default_alias(settings: Settings) -> str | None:
    """The model to use when nobody names one: the settings' choice, their first alias, or a provider with a key."""
    if settings.model:
        return settings.model
    if settings.models:
        return next(iter(settings.models))
    for name, provider in PROVIDERS.items():
        if _variable(provider.api_key_env):
            return f"{name}:{provider.default_model}"
    return None


def choose_endpoint(settings: Settings, requested: str | None) -> Endpoint:
    """Return the endpoint for a run, or raise `ServiceError` if no call to it could be made."""
    alias = requested or default_alias(settings)
    if not alias:
        raise SettingsError(
            "No model is set up. Do one of these:\n"
            f"  - set one of {', '.join(_KEY_VARIABLES)}\n"
            "  - for a local server, set OPENAI_BASE_URL and SYNAPSE_MODEL=openai:NAME\n"
            f"  - add a [models.NAME] table with `model` and `base_url` to {global_settings_path()}\n"
            "A daemon that is already running sees a changed file, but not a changed environment."
        )
    endpoint = describe(settings, alias)
    if endpoint.api_key_env and not api_key(endpoint):
        raise SettingsError(
            f"The model {alias} needs an API key, and {endpoint.api_key_env} is not set in the daemon's "
            "environment. Set it where the daemon starts."
        )
    return endpoint


def describe(settings: Settings, alias: str) -> Endpoint:
    """Return the endpoint that an alias or a `PROVIDER:NAME` stands for, whether or not its key is set."""
    configured = settings.models.get(alias) or ModelSettings(alias)
    provider_name, _, name = configured.model.partition(":")
    provider = PROVIDERS.get(provider_name)
    if provider is None:
        raise _unknown_model(settings, configured.model)
    name = name.strip() or provider.default_model

    base_url = _tidy_base_url(provider, configured.base_url or _variable(provider.base_url_env) or provider.base_url)
    if not is_usable_url(base_url):
        raise SettingsError(
            f"The base URL of {alias} must look like http://127.0.0.1:8080/v1, with no user name or password."
        )

    if base_url == provider.base_url:
        api = provider.api
        facts = look_up(provider_name.partition("-")[0], name)  # The table lists `openai-chat` as `openai`.
    else:
        api = provider.api_elsewhere or provider.api
        facts = ModelFacts()  # Another server may run anything under that name, at any price.

    replay_reasoning = configured.replay_reasoning
    if replay_reasoning is None:
        replay_reasoning = provider.replay_reasoning
    return Endpoint(
        alias=alias,
        provider=provider_name,
        api=api,
        name=name,
        base_url=base_url,
        api_key_env=_key_variable(provider, configured, base_url),
        context_window=configured.context_window or facts.context_window,
        max_output_tokens=configured.max_output_tokens,
        effort=configured.effort or settings.effort,
        images=configured.images,
        replay_reasoning=replay_reasoning,
        stall_timeout_s=configured.stall_timeout_s,
        prices=(configured.price,) if configured.price else facts.prices,
    )


def check_caller(settings: Settings, endpoint: Endpoint, env: Mapping[str, str]) -> None:
    """Refuse a caller whose environment points the provider at another address than the daemon's does.

    Its prompt would otherwise go to a server that it did not mean.
    """
    configured = settings.models.get(endpoint.alias)
    if configured and configured.base_url:
        return  # The settings decide the address, so neither environment matters.
    provider = PROVIDERS[endpoint.provider]
    callers_url = _tidy_base_url(provider, env.get(provider.base_url_env, ""))
    if callers_url and callers_url != endpoint.base_url:
        raise SettingsError(
            f"Your {provider.base_url_env} is not the running daemon's, which is {endpoint.base_url}. Start the daemon "
            f"with yours, or give the model a `base_url` in {global_settings_path()}."
        )


def api_key(endpoint: Endpoint) -> str:
    """The endpoint's key from the daemon's environment. It is empty if there is none."""
    return _variable(endpoint.api_key_env)


def secret_variables(settings: Settings) -> tuple[str, ...]:
    """The names of the variables that hold API keys. Those that are not set are left out, as they hide nothing."""
    configured = [model.api_key_env for model in settings.models.values() if model.api_key_env]
    return tuple(sorted(name for name in {*_KEY_VARIABLES, *configured} if _variable(name)))


def provider_health(settings: Settings, troubles: Mapping[str, Trouble]) -> Iterator[Health]:
    """Report on each model that cannot be used, and on each address that is set up or whose latest call failed."""
    health_by_url = {}
    for url, trouble in troubles.items():
        health_by_url[url] = Health(f"provider {url}", trouble.state, trouble.detail, "A call that works clears this.")
    for alias in dict.fromkeys((default_alias(settings), *settings.models)):
        try:
            endpoint = choose_endpoint(settings, alias)
        except ServiceError as error:
            detail, _, advice = str(error).partition(". ")
            yield Health(f"model {alias}" if alias else "model", "unavailable", detail, advice or None)
            continue
        if endpoint.base_url not in health_by_url:
            health_by_url[endpoint.base_url] = Health(f"provider {endpoint.base_url}", "ready", endpoint.model)
    yield from health_by_url.values()


def _unknown_model(settings: Settings, model: str) -> ServiceError:
    choices = f"PROVIDER:NAME, where PROVIDER is one of {', '.join(PROVIDERS)}"
    if settings.models:
        choices = f"one of your aliases ({', '.join(settings.models)}) or {choices}"
    return ServiceError("invalid_request", f"Unknown model {model!r}. Use {choices}.")


def _tidy_base_url(provider: Provider, url: str) -> str:
    """Take off the end of the path that the codec adds. People often give more of it than the base."""
    url = url.strip().rstrip("/")
    url = re.sub(r"/(chat/completions|responses|messages)$", "", url)
    if provider.api == "anthropic":
        url = url.removesuffix("/v1")
    return url


def _key_variable(provider: Provider, configured: ModelSettings, base_url: str) -> str | None:
    """The name of the variable whose key goes to `base_url`, or None if no key does."""
    if configured.api_key_env:
        return configured.api_key_env
    if base_url == provider.base_url:
        return provider.api_key_env
    if configured.base_url:
        return None  # The provider's key never goes unasked to an address that an alias names.
    # The environment named the address. Its key goes there if it has one, but a local server may need none.
    return provider.api_key_env if _variable(provider.api_key_env) else None


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""
