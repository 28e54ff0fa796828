from contextlib import asynccontextmanager

import pytest

from synapse.contract.health import Health, ModuleReport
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
    got = {}

    def use(context):
        got["capability"] = type(context.get(Clock))
        got["setting"] = context.setting("mode")
        got["declarations"] = [each.declaration for each in context.collect(str)]

    user = module("user", use, depends_on=("provider",), requires=(Clock,), settings=("mode",), collects=(str,))
    await start(PROVIDER, user, module("later", registers=("declared", 3)))
    assert got == {"capability": Clock, "setting": "workspace", "declarations": ["declared"]}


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


async def test_a_resource_is_reported_with_its_owner_its_disposer_and_its_life():
    def stop_timer():
        raise AssertionError("a declaration never drives clean-up")

    timer = Resource("timer", "rows", "replayed", disposer=stop_timer)
    diagnosis = await start(module("clock", resources=(timer,)))
    [report] = diagnosis.resources
    assert (report.owner, report.scope, report.state, report.cleanup) == ("clock", "daemon/clock", "stopped", "clean")
    assert (report.stored_facts, report.recovery, report.stop_timeout_s) == ("rows", "replayed", 10)
    assert report.disposer.endswith(".stop_timer")
    assert report.started_at <= report.stopped_at


def test_a_resource_must_name_its_disposer():
    with pytest.raises(TypeError, match="disposer"):
        Resource("timer")


async def test_a_module_is_reported_with_all_that_it_declares():
    user = module("user", depends_on=("provider",), requires=(Clock,), settings=("mode",))
    diagnosis = await start(PROVIDER, user)
    assert diagnosis.modules == [
        ModuleReport("provider", depends_on=[], requires=[], exposes=["Clock"], settings=[]),
        ModuleReport("user", depends_on=["provider"], requires=["Clock"], exposes=[], settings=["mode"]),
    ]


async def test_a_declaration_gets_the_capabilities_of_its_own_module_and_not_the_collectors():
    def collect(context):
        [declared] = context.collect(str)
        declared.get(Clock)

    collector = module("collector", collect, depends_on=("provider",), requires=(Clock,), collects=(str,))
    with pytest.raises(CompositionError, match="author does not require"):
        await start(PROVIDER, module("author", registers=("job",)), collector)
