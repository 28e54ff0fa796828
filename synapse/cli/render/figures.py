"""Counts, tokens, money, times and failures, as people read them."""

from datetime import datetime

from synapse.contract.events import Usage

# What to do about a failure, by how its message starts.
_NEXT_STEPS = {
    "the model server answered 401": "Check the API key. A running `synapse-runtime` needs a restart to see a new one.",
    "the model server answered 404": "Check the model's name, and its base URL, which often ends in /v1.",
    "the connection to": "Check that the model's server is running, and that this is its address.",
}


def join_facts(*facts: str | None) -> str:
    """Put facts on one line, leaving out the empty ones."""
    return " · ".join(fact for fact in facts if fact)


def describe_count(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def describe_cost(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    if 0 < cost_usd < 0.1:
        return f"${cost_usd:.4f}"
    return f"${cost_usd:.2f}"


def describe_usage(usage: Usage) -> str:
    tokens_in = f"{usage.input_tokens:,} tokens in"
    if usage.cache_tokens:
        tokens_in += f" ({usage.cache_tokens:,} cached)"
    return f"{tokens_in}, {usage.output_tokens:,} out · cost {describe_cost(usage.cost_usd)}"


def describe_fill(tokens: int, window: int | None) -> str:
    """Say how full the model's context is. The text is empty if nothing is known yet."""
    if window:
        return f"context {tokens / window:.0%} full"
    if tokens:
        return f"context {tokens:,} tokens"
    return ""


def describe_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%Y-%m-%d %H:%M")


def describe_failure(error: str) -> str:
    """Add the next step where we know it, since a provider's own words do not say what to do in Synapse."""
    for start, next_step in _NEXT_STEPS.items():
        if error.startswith(start):
            return f"Failed: {error}\n{next_step}"
    return f"Failed: {error}"
