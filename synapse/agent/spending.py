"""Counting what a run's model calls use, and holding the run to its budget."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from synapse.agent.context import ToolContext
from synapse.contract.errors import RunStopped
from synapse.contract.events import Purpose, Usage, UsageUpdated
from synapse.contract.runs import Budget
from synapse.contract.values import now_us
from synapse.models.messages import TokenUsage
from synapse.models.prices import cost_usd

MAX_STEPS = 2000  # for a run that sets no limit of its own


@asynccontextmanager
async def within_budget(context: ToolContext) -> AsyncIterator[None]:
    """Wraps each model call, and raises RunStopped if there is no budget left for it."""
    await _check_budget(context)
    context.limits.model_calls_in_flight += 1
    try:
        yield
    finally:
        context.limits.model_calls_in_flight -= 1


def out_of_time(budget: Budget) -> RunStopped:
    return RunStopped("timeout", _reached(f"{budget.timeout_s or 0:g} s"))


async def _check_budget(context: ToolContext) -> None:
    budget = context.spec.budget
    log = context.top.log  # sub-agents draw on the budget of the run at the top
    spent_today = 0 if budget.daily_cost is None else await log.spent_today()
    used = log.conversation.turn.usage
    if budget.max_cost is not None and used.turn_cost_usd is None:
        raise RunStopped("max_cost", "the provider did not say what a call cost, so the budget cannot be kept")

    max_steps = budget.max_steps or MAX_STEPS
    if used.model_calls + context.limits.model_calls_in_flight >= max_steps:
        raise RunStopped("max_steps", _reached(f"{max_steps:,} model calls"))
    if budget.max_tokens is not None and used.turn_input + used.turn_output >= budget.max_tokens:
        raise RunStopped("max_tokens", _reached(f"{budget.max_tokens:,} tokens"))
    if budget.max_cost is not None and (used.turn_cost_usd or 0) >= budget.max_cost:
        raise RunStopped("max_cost", _reached(f"${budget.max_cost:g}"))
    if budget.daily_cost is not None and spent_today >= budget.daily_cost:
        raise RunStopped("daily_cost", _reached(f"${budget.daily_cost:g} a day for this project"))
    # The stage's cancel scope has this deadline too, but Trio's clock stands still while a laptop sleeps.
    if context.limits.deadline_us is not None and now_us() >= context.limits.deadline_us:
        raise out_of_time(budget)


def _reached(limit: str) -> str:
    return f"the run reached its limit of {limit}"


def account(
    context: ToolContext, used: TokenUsage, purpose: Purpose, seconds: float, *, estimated: bool, cut_short: bool
) -> None:
    """Add a model call to the usage of its run, and of each run above that."""
    endpoint = context.spec.endpoint
    last = Usage(used.input, used.output, used.cached, cost_usd(endpoint, used))
    tokens_per_second = round(used.output / seconds, 1) if seconds else None
    for run in context.lineage():
        so_far = run.log.conversation.turn.usage
        total = so_far.turn + last
        purpose_there: Purpose = purpose if run is context else "subagent"
        # Only a run's own answer tells how full its context is.
        context_tokens = used.input + used.output if purpose_there == "answer" else so_far.context_tokens
        run.log.emit(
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
                context_tokens=context_tokens,
                output_tokens_per_second=tokens_per_second,
                rate_estimated=estimated or so_far.rate_estimated,
                purpose=purpose_there,
            )
        )
