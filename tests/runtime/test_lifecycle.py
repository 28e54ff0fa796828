import random
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
import trio.testing

from synapse.runtime.lifecycle import SHUTDOWN_DEADLINE_S, Holder, LifecycleError, open_lifecycle

NAMES = ("lease", "catalog", "router", "server", "signals")


class Parts:
    """Fake resources. A behaviour is an exception to raise or an async function to await."""

    def __init__(self, opening=None, closing=None):
        self.journal = []
        self._behaviours = {"open": opening or {}, "close": closing or {}}
        self.holders = [Holder(name, partial(self._resource, name)) for name in NAMES]

    @asynccontextmanager
    async def _resource(self, name):
        async with trio.open_nursery():  # as real ones have, so that errors arrive in groups
            await self._behave("open", name)
            self.journal.append(("opened", name))
            try:
                yield
            finally:
                self.journal.append(("closing", name))
                await self._behave("close", name)
                self.journal.append(("closed", name))

    async def _behave(self, moment, name):
        behaviour = self._behaviours[moment].get(name, trio.lowlevel.checkpoint)
        if isinstance(behaviour, Exception):
            raise behaviour
        await behaviour()

    def that(self, happened):
        """The names of the resources to which that happened, in order."""
        return [name for what, name in self.journal if what == happened]


async def outcomes(*calls):
    """Make the calls at once, and give what each returned or raised."""
    found = []

    async def attempt(call):
        try:
            found.append(await call())
        except Exception as error:
            found.append(error)

    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(attempt, call)
    return found


async def test_concurrent_starts_share_one_and_the_states_come_in_order():
    opening = trio.Event()
    closing = trio.Event()
    parts = Parts({"router": opening.wait}, {"router": closing.wait})
    async with open_lifecycle(parts.holders) as lifecycle, trio.open_nursery() as nursery:
        states = [lifecycle.state]
        for call, barrier in ((lifecycle.start, opening), (lifecycle.shutdown, closing)):
            nursery.start_soon(outcomes, call, call, call)
            await trio.testing.wait_all_tasks_blocked()
            states.append(lifecycle.state)
            barrier.set()
            await trio.testing.wait_all_tasks_blocked()
            states.append(lifecycle.state)
    assert states == ["new", "starting", "running", "stopping", "stopped"]
    assert parts.that("opened") == list(NAMES)
    assert parts.that("closed") == list(reversed(NAMES))


@pytest.mark.parametrize("started", [True, False])
async def test_a_stopped_instance_never_restarts(started):
    parts = Parts()
    async with open_lifecycle(parts.holders) as lifecycle:
        if started:
            await lifecycle.start()
        await lifecycle.shutdown()
        with pytest.raises(LifecycleError, match="never starts again"):
            await lifecycle.start()
    assert parts.that("opened") == (list(NAMES) if started else [])


async def test_a_failed_start_closes_what_it_opened_and_stays_stopped():
    error = OSError("no bind")
    parts = Parts({"server": error})
    async with open_lifecycle(parts.holders) as lifecycle:
        assert await outcomes(lifecycle.start, lifecycle.start) == [error, error]
        assert parts.that("closed") == ["router", "catalog", "lease"]
        assert await outcomes(lifecycle.start) == [error]
    assert parts.that("opened") == ["lease", "catalog", "router"]


async def test_a_shutdown_during_start_waits_for_the_start():
    barrier = trio.Event()
    parts = Parts({"catalog": barrier.wait})
    async with open_lifecycle(parts.holders) as lifecycle, trio.open_nursery() as nursery:
        for call in (lifecycle.start, lifecycle.shutdown):
            nursery.start_soon(call)
            await trio.testing.wait_all_tasks_blocked()
        assert parts.that("closing") == []
        barrier.set()
    assert parts.that("closed") == list(reversed(NAMES))


async def test_failures_skip_nothing_and_every_caller_gets_the_first():
    first = ValueError("first")
    second = KeyError("second")
    parts = Parts(closing={"server": first, "catalog": second})
    async with open_lifecycle(parts.holders) as lifecycle:
        await lifecycle.start()
        found = await outcomes(lifecycle.shutdown, lifecycle.shutdown) + await outcomes(lifecycle.shutdown)
    assert [error is first for error in found] == [True] * 3
    assert lifecycle.errors == [first, second]
    assert parts.that("closing") == list(reversed(NAMES))
    assert [holder.cleanup for holder in parts.holders] == ["clean", "failed", "clean", "failed", "clean"]


async def test_every_error_of_a_group_is_recorded_and_logged(caplog):
    errors = [ValueError("first"), KeyError("second"), OSError("third")]
    group = ExceptionGroup("outer", [ExceptionGroup("inner", errors[:2]), errors[2]])
    parts = Parts(closing={"router": group})
    async with open_lifecycle(parts.holders) as lifecycle:
        await lifecycle.start()
        assert await outcomes(lifecycle.shutdown) == [errors[0]]
    assert lifecycle.errors == errors
    assert [record.exc_info[1] for record in caplog.records if record.exc_info] == errors


async def test_cancelling_the_scope_around_the_daemon_does_not_cancel_its_shutdown(autojump_clock):
    parts = Parts(closing=dict.fromkeys(NAMES, partial(trio.sleep, 0.5)))
    with trio.move_on_after(1):
        async with open_lifecycle(parts.holders) as lifecycle:
            await lifecycle.start()
            await lifecycle.shutdown()
    assert parts.that("closed") == list(reversed(NAMES))


async def test_no_clean_up_escapes_the_deadline(autojump_clock):
    async def stuck():
        with trio.CancelScope(shield=True):
            await trio.sleep(3600)

    parts = Parts(closing={"server": trio.sleep_forever, "router": stuck})
    async with open_lifecycle(parts.holders) as lifecycle:
        await lifecycle.start()
        with pytest.raises(LifecycleError, match="server did not stop"):
            await lifecycle.shutdown()
        assert trio.current_time() <= SHUTDOWN_DEADLINE_S
    assert [holder.cleanup for holder in parts.holders] == ["clean", "clean", "abandoned", "cancelled", "clean"]


async def test_a_task_that_crashes_while_running_stops_the_daemon_in_order(autojump_clock):
    error = RuntimeError("crash")

    @asynccontextmanager
    async def crashing():
        async def crash():
            await trio.sleep(5)
            raise error

        async with trio.open_nursery() as nursery:
            nursery.start_soon(crash)
            yield

    parts = Parts()
    async with open_lifecycle([Holder("crashing", crashing), *parts.holders]) as lifecycle:
        await lifecycle.start()
        assert await outcomes(lifecycle.wait_stopped) == [error]
    assert parts.that("closed") == list(reversed(NAMES))


async def random_schedule(rng):
    def behaviours(bad_share):
        def one():
            if rng.random() < bad_share:
                return rng.choice([RuntimeError(), trio.sleep_forever])
            return partial(trio.sleep, rng.choice([0, 0, 0.1, 1]))

        return {name: one() for name in NAMES}

    closing = behaviours(0.2)
    shutdown_errors = []
    parts = Parts(behaviours(0.06), closing)

    async def caller():
        await trio.sleep(rng.choice([0, 0, 0.05, 1, 4]))
        call = rng.choice([lifecycle.start, lifecycle.shutdown])
        with trio.move_on_after(rng.choice([0, 0.1, 2, 1000])):
            [outcome] = await outcomes(call)
            if call == lifecycle.shutdown:
                assert lifecycle.state == "stopped"
                shutdown_errors.append(outcome)

    with trio.move_on_after(rng.choice([0.05, 1, 3, 1000])):
        async with open_lifecycle(parts.holders) as lifecycle, trio.open_nursery() as nursery:
            for _ in range(rng.randint(1, 6)):
                nursery.start_soon(caller)

    opened = parts.that("opened")
    assert lifecycle.state == "stopped"
    assert opened == list(NAMES[: len(opened)])
    expected = []
    for name in reversed(opened):  # each closes alone, and to the end unless it was made to fail
        expected.append(("closing", name))
        if isinstance(closing[name], partial):
            expected.append(("closed", name))
    assert parts.journal[len(opened) :] == expected
    assert all(error is next(iter(lifecycle.errors), None) for error in shutdown_errors)
    assert not any(isinstance(error, BaseExceptionGroup) for error in lifecycle.errors)


def test_the_rules_hold_under_random_failures_hangs_and_cancels():
    for seed in range(1500):
        print("seed", seed)
        trio.run(random_schedule, random.Random(seed), clock=trio.testing.MockClock(autojump_threshold=0))
