"""Tokens, money and times, as people read them."""

from datetime import datetime

from synapse.contract.events import Usage

_NEXT_STEPS = {
    "the model server answered 401": "Check the API key. A running `synapse-runtime` needs a restart to see a new one.",
    "the model server answered 404": "Check the model's name, and its base URL, which often ends in /v1.",
    "the connection to": "Check that the model's server is running, and that this is its address.",
}


def describe_cost(cost_usd: float | None) -> str:
    return "unknown" if cost_usd is None else f"${cost_usd:.{4 if 0 < cost_usd < 0.1 else 2}f}"


def describe_usage(usage: Usage) -> str:
    cached = f" ({usage.cache_tokens:,} cached)" * bool(usage.cache_tokens)
    return (
        f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · cost {describe_cost(usage.cost_usd)}"
    )


def describe_fill(tokens: int, window: int | None) -> str:
    return f"context {tokens / window:.0%} full" if window else f"context {tokens:,} tokens" * bool(tokens)


def describe_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%Y-%m-%d %H:%M")


def describe_failure(error: str) -> str:
    """A provider's own words do not say what to do in Synapse."""
    advice = (f"\n{text}" for start, text in _NEXT_STEPS.items() if error.startswith(start))
    return f"Failed: {error}{next(advice, '')}"
