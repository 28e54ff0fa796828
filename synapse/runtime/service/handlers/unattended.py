"""What a user looks at after leaving the daemon alone: the webhooks' deliveries, and what was spent."""

from datetime import date, timedelta

from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.wire import unattended as wire
from synapse.runtime.automation.webhooks import CONSUMER
from synapse.runtime.dispatcher import Dispatcher
from synapse.runtime.service.operations import Operations
from synapse.store.store import Store
from synapse.store.tables import sessions as session_table
from synapse.store.tables.announcements import Announcements

operations = Operations()


@operations.handler
async def deliveries(request: wire.ListDeliveries, announcements: Announcements) -> wire.Deliveries:
    return wire.Deliveries(await announcements.deliveries(CONSUMER.name, request.limit))


@operations.handler
async def resend(request: wire.Redeliver, announcements: Announcements, dispatcher: Dispatcher) -> wire.Delivery:
    earlier = await announcements.delivery(CONSUMER.name, request.webhook, request.position)
    announcement = await announcements.after(request.position - 1)
    if earlier is None or announcement is None:
        raise ServiceError("not_found", "no such delivery; see `synapse webhooks`")
    return await dispatcher.attempt(CONSUMER.name, request.webhook, announcement, if_it_fails=earlier.status)


@operations.handler
async def spending(request: wire.GetSpending, caller: Principal, store: Store) -> wire.Spending:
    project_id = request.project or caller.project_scope
    first_day = date.today() - timedelta(days=request.days - 1)
    return wire.Spending(await store.read(lambda db: session_table.spending(db, project_id, first_day.isoformat())))
