"""The prices and context windows of the providers' own models, and the cost of a call.

`tools/prices.py` makes the table, `prices.json`. It is read only when a model is looked up, and only the row is kept.
"""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from synapse.contract.runs import Endpoint, Price
from synapse.models.messages import TokenUsage

_RELEASE_SUFFIX = r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$"


class ModelFacts(NamedTuple):
    """What the table knows of one model."""

    context_window: int | None = None
    prices: tuple[Price, ...] = ()


@lru_cache(maxsize=256)
def look_up(provider: str, name: str) -> ModelFacts:
    """Find a model by its name, or else by that name without its release date."""
    table_file = Path(__file__).with_suffix(".json")
    table = msgspec.json.decode(table_file.read_bytes(), type=dict[str, msgspec.Raw])
    key = f"{provider}:{name}".lower()
    row = table.get(key) or table.get(re.sub(_RELEASE_SUFFIX, "", key))
    return msgspec.json.decode(row, type=ModelFacts) if row else ModelFacts()


def cost_usd(endpoint: Endpoint, usage: TokenUsage) -> float | None:
    """What a call cost, as the provider reported it or else by the endpoint's prices. It is None if unknown."""
    if usage.cost_usd is not None:
        return usage.cost_usd
    if not endpoint.prices:
        return None
    price = _price_for(endpoint.prices, usage.input)
    read_price = price.input if price.cache_read is None else price.cache_read
    write_price = price.input if price.cache_write is None else price.cache_write
    uncached = max(usage.input - usage.cached - usage.cache_written, 0)
    input_cost = uncached * price.input + usage.cached * read_price + usage.cache_written * write_price
    return (input_cost + usage.output * price.output) / 1e6


def _price_for(tiers: tuple[Price, ...], input_tokens: int) -> Price:
    """The highest tier that a request of this size reaches."""
    reached = [tier for tier in tiers if input_tokens > tier.above]
    return max(reached, key=lambda tier: tier.above, default=tiers[0])
