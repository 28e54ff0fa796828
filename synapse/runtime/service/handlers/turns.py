"""Submitting, steering, approving and cancelling turns."""

from msgspec.structs import asdict

from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.runs import RunSpec
from synapse.contract.wire import turns as wire
from synapse.contract.wire.request import Permission
from synapse.runtime.service.handlers.attachments import finished_attachment
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.store.tables.attachments import Attachments

operations = Operations()


@operations.locator
async def locate_submit(request: wire.SubmitTurn) -> Destination:
    return Destination(request.thread, needs_folder=request.worktree)


@operations.handler
async def submit(
    request: wire.SubmitTurn, caller: Principal, manager: RuntimeManager, session: SessionRuntime, store: Store
) -> wire.Submitted:
    caller.check_options(request)
    if request.mcp:
        caller.check_mode("full")  # those servers run outside the sandbox
    _refuse_subagent(session)
    attachments = Attachments(store, session.row)
    images = [(await finished_attachment(attachments, each)).image for each in request.attachment_refs]

    was_listed = session.row.listed
    run = await manager.submit(session, request, images, caller)
    # A program cannot undo the caution of a person who has chosen the session's mode.
    keeps_mode = caller.actor == "api_app" and session.row.bound_mode is not None
    session.remember_choices(request.model, None if keeps_mode else request.mode)
    if request.title and not was_listed:
        session.rename(request.title)
    return wire.Submitted(request.session, run.id, queued=run.status == "queued", cursor=run.first_sequence - 1)


@operations.handler
async def cancel(request: wire.CancelTurn, caller: Principal, session: SessionRuntime) -> wire.Cancelling:
    session.require_open()
    requested = session.cancel(request.expected_turn_id, request.reason, caller.actor)
    return wire.Cancelling(request.session, request.expected_turn_id, requested)


@operations.handler
async def steer(
    request: wire.SteerTurn, caller: Principal, manager: RuntimeManager, session: SessionRuntime
) -> wire.Steered:
    session.require_open()
    run = session.expect_active(request.expected_turn_id)
    await check_could_ask_for(run.spec, caller, manager)
    pending = session.steer(run.id, request.text, caller.actor)
    return wire.Steered(request.session, run.id, pending)


@operations.handler
async def get_approval(request: wire.GetApproval, session: SessionRuntime) -> wire.PendingApproval:
    session.require_open()
    actions = session.pending_actions(request.expected_turn_id)
    pending = [wire.PendingAction(**asdict(action), index=index) for index, action in enumerate(actions)]
    return wire.PendingApproval(request.expected_turn_id, pending, session.conversation.turn.questions)


@operations.handler
async def resume(request: wire.ResumeTurn, caller: Principal, session: SessionRuntime) -> wire.Resumed:
    session.require_open()
    _refuse_subagent(session)
    run = session.expect_active(request.expected_turn_id)
    session.pending_actions(run.id)  # refuses a turn that is not waiting
    caller.check_mode(run.spec.mode)
    if request.question not in (None, session.conversation.turn.questions):
        raise ServiceError("no_active_turn", "that question has been answered, and the turn waits on another")
    session.decide(run.id, request.decisions, caller.actor)
    return wire.Resumed(request.session, run.id)


async def check_could_ask_for(spec: RunSpec, caller: Principal, manager: RuntimeManager) -> None:
    """Refuse a caller that could not have started a run with this spec itself."""
    caller.check_mode(spec.mode)
    if spec.network and not caller.holds(Permission.RUN_APPROVE):
        settings = await manager.settings()
        if not settings.effective.sandbox.network:
            raise ServiceError("permission_denied", "a run with the network needs run.approve")


def _refuse_subagent(session: SessionRuntime) -> None:
    if session.row.root_id:
        raise ServiceError("conflict", "this is a sub-agent's session; prompts and answers go to its parent")
