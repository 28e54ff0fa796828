"""Schedules: which slots start a run, and what is recorded of the others."""

import json
import re
import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from synapse.client import wire
from synapse.contract.ports import AgentRuntimeService
from synapse.contract.wire import unattended
from synapse.runtime.automation.schedules import ScheduleRunner
from synapse.store.tables.schedules import ScheduleTable
from tests.harness.http import issue
from tests.harness.script import Hold, write
from tests.harness.talk import refused
from tests.harness.world import PATIENCE_S, until, wait_until

pytestmark = pytest.mark.both_stores

ZONE = ZoneInfo("America/New_York")


class Calendar:
    """A wall clock that the test moves. The daemon is a host, so only the test fires its schedules."""

    def __init__(self, world, daemon, talk):
        self._world = world
        self._talk = talk
        self._service = daemon.capabilities[AgentRuntimeService]
        self.runner = daemon.capabilities[ScheduleRunner]
        self.now_us = 0
        self.set("2027-01-01 12:00")

    def set(self, local):
        self.now_us = int(datetime.fromisoformat(local).replace(tzinfo=ZONE).timestamp()) * 10**6

    async def add(self, cron, client=None, late_s=6 * 3600, **options):
        run = wire.runs.StartRun(self._talk.ref.project_id, "go", **options)
        return await (client or self._talk.client).call(unattended.AddSchedule(cron, ZONE.key, run, late_s))

    async def fire(self, local=None, *, finish=True):
        """Set the clock to that local time and fire what is due. With `finish`, wait for the runs to end."""
        if local:
            self.set(local)
        await self.runner.fire_due(self._service)
        await self._talk.view()  # a request is answered only once all earlier writes are stored
        if finish:
            await until(lambda: not self._world.sql("SELECT 1 FROM runs WHERE ended_us IS NULL"))

    def slots(self, schedule):
        rows = self._world.sql(
            "SELECT at_us, outcome FROM slots WHERE schedule_id = ? ORDER BY 1", schedule.schedule_id
        )
        return [(datetime.fromtimestamp(at / 1e6, ZONE), outcome) for at, outcome in rows]

    def outcomes(self, schedule):
        return [outcome for _, outcome in self.slots(schedule)]


@pytest.fixture
async def daemon(world):
    async with world.daemon(hosted=True) as daemon:
        yield daemon


@pytest.fixture
def calendar(world, daemon, talk, monkeypatch):
    calendar = Calendar(world, daemon, talk)
    for module in ("automation.schedules", "service.handlers.schedules"):
        monkeypatch.setattr(f"synapse.runtime.{module}.now_us", lambda: calendar.now_us)
    return calendar


@pytest.mark.sqlite_only
async def test_a_year_over_both_clock_changes_runs_each_day_once(world, calendar):
    moved_by_the_clock_change = {"02:30": ["03-14 03:00"], "01:30": []}  # the clock skips 02:30 and repeats 01:30
    schedules = [await calendar.add(cron) for cron in ("30 2 * * *", "30 1 * * *")]
    for _ in range(2 * 365):
        calendar.now_us = await calendar.runner.table.earliest_us()
        await calendar.fire()
    for schedule, usual in zip(schedules, ("02:30", "01:30"), strict=True):
        slots = calendar.slots(schedule)
        assert [at.date() for at, _ in slots] == [date(2027, 1, 2) + timedelta(day) for day in range(365)]
        assert [int(at.timestamp()) * 1000 for at, _ in slots[:3]] == schedule.next_ms
        odd = [f"{at:%m-%d %H:%M}" for at, _ in slots if f"{at:%H:%M}" != usual]
        assert odd == moved_by_the_clock_change[usual]
    assert world.sql("SELECT COUNT(*), actor, status FROM runs GROUP BY 2, 3") == [(730, "scheduler", "succeeded")]


@pytest.mark.parametrize(("back", "last"), [("05:00", "started"), ("11:00", "missed")])
async def test_after_three_days_down_only_the_latest_slot_runs_and_only_if_not_too_late(calendar, back, last):
    schedule = await calendar.add("0 3 * * *")
    await calendar.fire(f"2027-01-04 {back}")
    assert calendar.outcomes(schedule) == ["missed", "missed", last]


async def test_paused_time_is_not_missed_time(calendar, client):
    schedule = await calendar.add("0 3 * * *")
    await client.call(unattended.PauseSchedule(schedule.project_id, schedule.schedule_id))
    await calendar.fire("2027-01-04 03:01")
    await client.call(unattended.PauseSchedule(schedule.project_id, schedule.schedule_id, paused=False))
    await calendar.fire()
    await calendar.fire("2027-01-05 03:00")
    assert calendar.outcomes(schedule) == ["started"]


async def test_a_run_that_waits_overlaps_slots_only_until_its_deadline(world, daemon, calendar, client):
    world.model.script(write("a", ""))
    schedule = await calendar.add("@hourly", mode="ask")
    await calendar.fire("2027-01-01 13:00", finish=False)
    await until(lambda: world.sql("SELECT 1 FROM runs WHERE status = 'waiting'"))
    await calendar.fire("2027-01-01 14:00", finish=False)
    [(plan,)] = world.sql("SELECT plan FROM runs")
    assert json.loads(plan)["budget"] == {"max_steps": 200, "timeout_s": 3600}
    with pytest.MonkeyPatch.context() as patch:
        for module in ("runtime.sessions.session", "runtime.sessions.router", "agent.stages"):
            patch.setattr(f"synapse.{module}.now_us", lambda: 2**61 // 100)
        await daemon.router.sweep()
        await until(lambda: world.sql("SELECT 1 FROM runs WHERE reason = 'timeout'"))
    await calendar.fire("2027-01-01 15:00")
    assert calendar.outcomes(schedule) == ["started", "overlapped", "started"]


async def test_a_crash_between_starting_and_recording_a_slot_starts_nothing_twice(world, calendar):
    schedule = await calendar.add("0 3 * * *")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScheduleTable, "record", None)  # calling it raises, which stands in for the crash
        with pytest.raises(TypeError):
            await calendar.fire("2027-01-02 03:00")
    await calendar.fire()
    assert calendar.outcomes(schedule) == ["started"]
    assert len(world.model.requests) == 1


async def test_a_schedule_has_its_makers_rights_and_ends_with_them(world, calendar, client):
    async with world.connect(token=await issue(client, None, "schedule.write", "run.start", mode="ask")) as guest:
        with refused("permission_denied"):
            await calendar.add("@daily", guest, until="true")
        schedule = await calendar.add("@daily", guest)
    await calendar.fire("2027-01-02 00:00")
    await client.call(wire.access.RevokeToken("guest"))
    await calendar.fire("2027-01-03 00:00")
    assert calendar.outcomes(schedule) == ["started", "refused"]
    assert [run.mode for run in (await client.call(wire.runs.ListRuns())).runs] == ["ask"]
    assert (await client.call(wire.daemon.Diagnose())).state == "degraded"


def test_the_commands(world):
    added = world.synapse("schedule", "add", "0 3 * * *", "go", "--tz", "Asia/Tokyo")
    assert "03:00 JST" in added.stderr
    assert "nothing will fire yet" in added.stderr
    with world.daemon_process():
        assert "no cron" in world.synapse("schedule", "add", "61 * * * *", "go").stderr
        assert "no time zone" in world.synapse("schedule", "add", "@daily", "--tz", "Mars", "go").stderr
        name = added.stdout[:8]
        run_id = world.synapse("schedule", "run", name).stdout
        assert world.synapse("runs", "follow", run_id).stdout == "ok\n"
        world.synapse("schedule", "pause", name)
        assert re.search("paused.*succeeded", world.synapse("schedule").stdout)
        world.synapse("schedule", "remove", name)
        assert json.loads(world.synapse("schedule", "--json").stdout) == []


def test_the_manuals_nightly_example_from_slot_to_webhook_with_a_kill_in_between(world, receiver, sandbox, needs):
    needs("make")
    page = (Path(__file__).parents[3] / "docs/unattended.md").read_text()
    command, settings = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    world.configure(tables="price = {input = 1, output = 1}\n" + re.sub('https://[^"]+', receiver.url, settings))
    world.write("Makefile", "test:\n\ttest -e fixed\n")
    world.commit()
    hold = Hold()
    world.model.script("I am done.", hold, write("fixed", ""))
    assert world.synapse(*shlex.split(command)[1:]).returncode == 0
    world.sql("UPDATE schedules SET next_us = ?", int(datetime.now(UTC).timestamp()) * 10**6)  # it is three o'clock
    with world.daemon_process():
        assert hold.reached.wait(PATIENCE_S)
    with world.daemon_process():
        assert wait_until(receiver.types) == ["run.succeeded"]
        assert "fixed" in world.synapse("worktree", "diff").stdout
    assert world.sql("SELECT COUNT(*) FROM runs") == [(1,)]
    assert list(world.files()) == ["Makefile"]
