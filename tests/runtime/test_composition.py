from contextlib import asynccontextmanager

import pytest

from synapse.contract.health import Health
from synapse.runtime.composition import CompositionError, Diagnostics, Module, Resource, compose
from synapse.runtime.lifecycle import open_lifecycle
from synapse.settings import Settings


class Clock:
    pass


def module(name, action=lambda context: None, **spec):
    @asynccontextmanager
    async def boot(context):
        action(context)
        yield

    return Module(name, boot, **spec)


PROVIDER = module("provider", lambda context: context.expose(Clock, Clock()), exposes=(Clock,))


async def start(*modules):
    capabilities = {Settings: Settings()}
    async with open_lifecycle(compose(modules, capabilities)) as lifecycle:
        await lifecycle.start()
    return capabilities[Diagnostics].diagnose()


async def test_a_module_gets_what_it_declared():
    got = []

    def use(context):
        got.extend(
            [type(context.get(Clock)), context.setting("mode"), [each.declaration for each in context.collect(str)]]
        )

    user = module("user", use, depends_on=("provider",), requires=(Clock,), settings=("mode",), collects=(str,))
    await start(PROVIDER, user, module("later", registers=("declared", 3)))
    assert got == [Clock, "workspace", ["declared"]]


@pytest.mark.parametrize(
    "reach",
    [lambda c: c.get(Clock), lambda c: c.expose(int, 1), lambda c: c.setting("mode"), lambda c: c.collect(str)],
)
async def test_start_order_gives_a_module_nothing(reach):
    with pytest.raises(CompositionError, match="user does not"):
        await start(PROVIDER, module("user", reach, depends_on=("provider",)))


@pytest.mark.parametrize(
    ("modules", "complaint"),
    [
        ([PROVIDER, module("user", requires=(Clock,))], "nothing that it depends on"),
        ([module("user", depends_on=("provider",)), PROVIDER], "must come before"),
        ([PROVIDER, module("twin", exposes=(Clock,))], "already has an owner"),
        ([module("a", settings=("mode",)), module("b", settings=("mode",))], "already has an owner"),
        ([module("idle", exposes=(Clock,))], "did not expose"),
    ],
)
async def test_a_list_that_does_not_fit_is_refused(modules, complaint):
    with pytest.raises(CompositionError, match=complaint):
        await start(*modules)


async def test_one_failing_capability_is_never_shown_as_overall_readiness():
    def reporting(state):
        return module(state, lambda context: context.report_health(lambda: [Health(state, state, "")]))

    diagnosis = await start(reporting("degraded"), reporting("ready"))
    assert (diagnosis.state, [each.state for each in diagnosis.capabilities]) == ("degraded", ["degraded", "ready"])


async def test_a_resource_is_reported_with_its_owner_and_its_life():
    [report] = (await start(module("keeper", resources=(Resource("timer", "rows", "replayed"),)))).resources
    assert (report.owner, report.scope, report.state, report.cleanup) == ("keeper", "daemon/keeper", "stopped", "clean")
    assert (report.stored_facts, report.recovery, report.stop_timeout_s) == ("rows", "replayed", 10)
    assert report.started_at <= report.stopped_at
