"""From a model's name and the environment to its endpoint and its prices."""

import pytest
from msgspec.structs import replace

from synapse.contract.errors import ServiceError
from synapse.contract.runs import Price
from synapse.models.messages import TokenUsage
from synapse.models.prices import cost_usd
from synapse.models.providers import choose_endpoint
from synapse.settings import ModelSettings, Settings

pytestmark = pytest.mark.usefixtures("world")


@pytest.mark.parametrize(
    ("maker", "api"), [("OPENAI", "responses"), ("ANTHROPIC", "anthropic"), ("GEMINI", "chat"), ("DEEPSEEK", "chat")]
)
def test_one_key_is_enough_to_start(monkeypatch, maker, api):
    monkeypatch.setenv(f"{maker}_API_KEY", "key")
    endpoint = choose_endpoint(Settings(), None)
    assert (endpoint.api, endpoint.api_key_env) == (api, f"{maker}_API_KEY")
    assert endpoint.context_window > 0
    assert endpoint.prices[0].output > 0


def test_openai_speaks_chat_to_any_other_address_and_knows_no_price_there(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1/chat/completions")
    endpoint = choose_endpoint(Settings(), "openai")
    assert (endpoint.api, endpoint.base_url, endpoint.prices) == ("chat", "http://127.0.0.1:1/v1", ())


def test_a_long_request_pays_the_higher_tier():
    endpoint = replace(choose_endpoint(Settings(), "ollama"), prices=(Price(1, 2), Price(10, 20, above=100)))
    assert cost_usd(endpoint, TokenUsage(input=100, output=1)) == pytest.approx(102 / 1e6)
    assert cost_usd(endpoint, TokenUsage(input=101, output=1)) == pytest.approx(1030 / 1e6)


def test_a_providers_key_does_not_go_to_an_address_that_an_alias_names(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    settings = Settings(models={"local": ModelSettings("openai:a:b", "http://127.0.0.1:1/v1/")})
    endpoint = choose_endpoint(settings, None)
    assert (endpoint.name, endpoint.base_url, endpoint.api_key_env) == ("a:b", "http://127.0.0.1:1/v1", None)


@pytest.mark.parametrize(
    ("configured", "cause"),
    [
        (ModelSettings("gpt"), "PROVIDER:NAME"),
        (ModelSettings("openai:x"), "OPENAI_API_KEY is not set"),
        (ModelSettings("openai:x", "localhost:8080"), "must look like"),
        (ModelSettings("openai:x", "http://user:secret@localhost"), "no user name"),
    ],
)
def test_a_model_that_cannot_be_called_is_refused_with_the_cause(configured, cause):
    with pytest.raises(ServiceError, match=cause):
        choose_endpoint(Settings(models={"a": configured}), None)
