"""The operations for work that nobody watches: schedules, webhook deliveries and spending."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from synapse.contract.runs import Status
from synapse.contract.wire.request import Id, Limit, Offset, Permission, ProjectRequest, R, Request
from synapse.contract.wire.runs import StartRun


class Slot(Struct):
    """One time at which a schedule fell due or was started by hand, and what came of that."""

    at_ms: int
    outcome: Literal["started", "manual", "missed", "overlapped", "refused"]
    run_id: str | None = None
    detail: str | None = None
    status: Status | None = None  # This is the run's present status.


class Schedule(Struct):
    """A run that is started at each time that a cron expression names."""

    schedule_id: str
    project_id: str
    cron: str
    zone: str
    late_s: float
    paused: bool
    title: str
    next_ms: list[int]  # These are the next three times at which it falls due.
    slots: list[Slot]  # The latest comes first.


class AddSchedule(Request[Schedule]):
    """Start this run at each time that a cron expression names, in a new session."""

    method = "schedule.add"
    needs = Permission.SCHEDULE_WRITE
    repeatable = False
    cron: Id
    zone: Id
    run: StartRun
    late_s: Annotated[float, Meta(ge=0, le=1e8)] = 6 * 3600  # A missed run may still start this late.

    @property
    def project(self) -> str:
        return self.run.project_id

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self.needs, *self.run.permissions


class Schedules(Struct):
    """A page of schedules."""

    schedules: list[Schedule]
    next_offset: int | None


class ListSchedules(Request[Schedules]):
    """List a project's schedules, or those of every project that the caller may see."""

    method = "schedule.list"
    needs = Permission.SCHEDULE_READ
    project_id: Id = ""
    limit: Limit = 50
    offset: Offset = 0

    @property
    def project(self) -> str | None:
        return self.project_id or None


class ScheduleRequest(ProjectRequest[R]):
    """An operation that acts on one schedule."""

    needs = Permission.SCHEDULE_WRITE
    schedule_id: Id


class PauseSchedule(ScheduleRequest[Schedule]):
    """Pause a schedule or, with `paused` false, resume it. The times in between do not count as missed."""

    method = "schedule.pause"
    paused: bool = True


class RunSchedule(ScheduleRequest[Slot]):
    """Start a schedule's run now."""

    method = "schedule.run"
    repeatable = False

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return self.needs, Permission.RUN_START


class RemoveSchedule(ScheduleRequest[Schedule]):
    """Remove a schedule. Its sessions stay."""

    method = "schedule.remove"
    repeatable = False


class Delivery(Struct):
    """How the sending of one event to one webhook has gone."""

    webhook: str
    position: int
    run_id: str
    type: str
    status: Literal["delivered", "retrying", "abandoned"]
    attempts: int
    result: str  # This is the result of the latest attempt.
    at_ms: int


class Deliveries(Struct):
    """A list of webhook deliveries."""

    deliveries: list[Delivery]


class ListDeliveries(Request[Deliveries]):
    """List the latest webhook deliveries."""

    method = "webhook.deliveries"
    needs = Permission.DAEMON_READ
    spans_projects = True
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Redeliver(Request[Delivery]):
    """Send a webhook's delivery again, now."""

    method = "webhook.resend"
    needs = Permission.SCHEDULE_WRITE
    spans_projects = True
    webhook: Id
    position: Annotated[int, Meta(ge=1)]


class DaySpent(Struct):
    """What one model used on one day."""

    day: str
    model: str
    tokens: int
    cost_usd: float | None


class Spending(Struct):
    """What was used, by day and model."""

    days: list[DaySpent]


class GetSpending(Request[Spending]):
    """Get tokens and cost, by day and model. Deleting a session does not lower them."""

    method = "spending.get"
    needs = Permission.RUN_READ
    project_id: Id = ""
    days: Annotated[int, Meta(ge=1, le=400)] = 30

    @property
    def project(self) -> str | None:
        return self.project_id or None
