"""Counting what a run's model calls use, and holding it to its budget."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from synapse.agent.context import ToolContext
from synapse.contract.errors import RunStopped
from synapse.contract.events import Purpose, Reason, Usage, UsageUpdated
from synapse.contract.values import now_us
from synapse.models.messages import TokenUsage
from synapse.models.prices import cost_usd

MAX_STEPS = 2000  # for a run that sets no limit of its own


@asynccontextmanager
async def within_budget(context: ToolContext) -> AsyncIterator[None]:
    """Around each model call. Sub-agents draw on the budget of the run at the top."""
    bench, budget = context.bench, context.spec.budget
    spent_today = await bench.journal.spent_today() if budget.daily_cost is not None else 0
    used = bench.journal.conversation.turn.usage
    if budget.max_cost and used.turn_cost_usd is None:
        raise RunStopped("max_cost", "the provider did not say what a call cost, so the budget cannot be kept")
    limits: dict[Reason, tuple[float, float | None, str]] = {
        "max_steps": (used.model_calls + bench.calls_in_flight, budget.max_steps or MAX_STEPS, "{:,} model calls"),
        "max_tokens": (used.turn_input + used.turn_output, budget.max_tokens, "{:,} tokens"),
        "max_cost": (used.turn_cost_usd or 0, budget.max_cost, "${:g}"),
        "daily_cost": (spent_today, budget.daily_cost, "${:g} a day for this project"),
        "timeout": (now_us(), bench.deadline_us, f"{budget.timeout_s or 0:g} s"),  # a laptop may have slept
    }
    for reason, (value, limit, form) in limits.items():
        if limit is not None and value >= limit:
            raise RunStopped(reason, f"the run reached its limit of {form.format(limit)}")
    bench.calls_in_flight += 1
    try:
        yield
    finally:
        bench.calls_in_flight -= 1


def account(
    context: ToolContext, used: TokenUsage, purpose: Purpose, seconds: float, *, estimated: bool, cut_short: bool
) -> None:
    """To the run, and to each run above it."""
    endpoint = context.spec.endpoint
    last = Usage(used.input, used.output, used.cached, cost_usd(endpoint, used))
    for each in context.lineage():
        so_far = each.journal.conversation.turn.usage
        total, own_answer = so_far.turn + last, each is context and purpose == "answer"
        each.journal.emit(
            UsageUpdated(
                turn_input=total.input_tokens,
                turn_output=total.output_tokens,
                turn_cache=total.cache_tokens,
                turn_cost_usd=total.cost_usd,
                last_input=last.input_tokens,
                last_output=last.output_tokens,
                last_cache=last.cache_tokens,
                last_cost_usd=last.cost_usd,
                cut_short=cut_short,
                model_calls=so_far.model_calls + 1,
                context_size=endpoint.context_window,
                context_tokens=used.input + used.output if own_answer else so_far.context_tokens,
                output_tokens_per_second=round(used.output / seconds, 1) if seconds else None,
                rate_estimated=estimated or so_far.rate_estimated,
                purpose=purpose if each is context else "subagent",
            )
        )
