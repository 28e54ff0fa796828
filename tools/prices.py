"""Writes synapse/models/prices.json from the data of Pydantic's genai-prices (MIT): `nox -s prices`.

The daemon does not import that package, which would take most of a second and triple its memory.

Each model gets a row of its context window and its tiers. A tier holds dollars for a million tokens, and each one but
the first says `above` how many input tokens it applies. In genai-prices, a rate is a number or has tiers of its own.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

from genai_prices.data import providers

TABLE = Path(__file__).parents[1] / "synapse/models/prices.json"
OUR_PROVIDER_NAMES = {"anthropic": "anthropic", "openai": "openai", "google": "gemini", "deepseek": "deepseek"}
FIELDS = ("input", "output", "cache_read", "cache_write")


def exact_names(clause):
    """Gives the names that a model's matching rule spells out. Prefixes and patterns are left out."""
    for alternative in getattr(clause, "or_", ()):
        yield from exact_names(alternative)
    if name := getattr(clause, "equals", None):
        yield name


def rate_at(rate, input_tokens):
    if not hasattr(rate, "tiers"):
        return float(rate)
    price = rate.base
    for tier in rate.tiers:
        if tier.start <= input_tokens:
            price = tier.price
    return float(price)


def tiers_of(prices):
    """Gives no tiers for a model that lacks a price for its input or its output."""
    rates = {field: getattr(prices, f"{field}_mtok") for field in FIELDS}
    rates = {field: rate for field, rate in rates.items() if rate is not None}
    if "input" not in rates or "output" not in rates:
        return []

    starts = {0}
    for rate in rates.values():
        starts.update(tier.start for tier in getattr(rate, "tiers", ()))
    tiers = []
    for start in sorted(starts):
        tier = {field: rate_at(rate, start) for field, rate in rates.items()}
        if start > 0:
            tier["above"] = start
        tiers.append(tier)
    return tiers


def dearest_tiers(model):
    """Where the price depends on the hour of the day, the highest counts."""
    now = datetime.now(UTC)
    by_hour = [tiers_of(model.get_prices(now.replace(hour=hour))) for hour in range(24)]
    return max(by_hour, key=lambda tiers: tiers[0]["input"] if tiers else 0)


def rows_of(provider):
    for model in provider.models:
        if provider.id == "google" and not model.id.startswith("gemini"):
            continue
        tiers = dearest_tiers(model)
        if not tiers:
            continue
        for name in (model.id, *exact_names(model.match)):
            yield f"{OUR_PROVIDER_NAMES[provider.id]}:{name}".lower(), [model.context_window, tiers]


def main():
    table = {}
    for provider in providers:
        if provider.id in OUR_PROVIDER_NAMES:
            for name, row in rows_of(provider):
                table.setdefault(name, row)
    lines = [f"{json.dumps(name)}: {json.dumps(row)}" for name, row in sorted(table.items())]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
