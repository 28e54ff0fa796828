from datetime import date, timedelta

from synapse.contract.errors import ServiceError
from synapse.contract.wire import unattended as wire
from synapse.runtime.automation.webhooks import CONSUMER
from synapse.runtime.dispatcher import Dispatcher
from synapse.runtime.service.operations import Call, Operations
from synapse.store.tables import sessions as session_table
from synapse.store.tables.announcements import Announcements

operations = Operations()


@operations.handler
async def deliveries(call: Call, request: wire.ListDeliveries) -> wire.Deliveries:
    return wire.Deliveries(await Announcements(call.store).deliveries(CONSUMER.name, request.limit))


@operations.handler
async def resend(call: Call, request: wire.Redeliver) -> wire.Delivery:
    announced = Announcements(call.store)
    earlier = await announced.delivery(CONSUMER.name, request.webhook, request.position)
    if not (earlier and (item := await announced.after(request.position - 1))):
        raise ServiceError("not_found", "no such delivery; see `synapse webhooks`")
    return await call.get(Dispatcher).attempt(CONSUMER.name, request.webhook, item, if_it_fails=earlier.status)


@operations.handler
async def spending(call: Call, request: wire.GetSpending) -> wire.Spending:
    project_id, first = request.project or call.caller.project_scope, date.today() - timedelta(request.days - 1)
    return wire.Spending(await call.store.read(lambda db: session_table.spending(db, project_id, first.isoformat())))
