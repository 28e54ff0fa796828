from msgspec.structs import asdict, replace

from synapse.contract.errors import ServiceError
from synapse.contract.runs import RunSpec
from synapse.contract.wire import turns as wire
from synapse.contract.wire.request import Permission
from synapse.runtime.service.handlers.attachments import finished_attachment
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.session import SessionRuntime
from synapse.workspace.changes import worktrees

operations = Operations()


@operations.handler
async def submit(call: Call, request: wire.SubmitTurn) -> wire.Submitted:
    call.caller.check_options(request)
    call.caller.check_mode("full" if request.mcp else None)  # they run outside the sandbox
    manager = await call.router.manager(request.project)
    session = _the_users(await manager.session(request.thread))
    images = [(await finished_attachment(session, each)).image for each in request.attachment_refs]
    plan, row = manager.plan(session.row, request, call.caller.loosest_mode), session.row
    plan = replace(plan, compact=request.compact, mcp=request.mcp | plan.mcp)
    if request.worktree and not row.worktree:
        manager.go_to_its_folder()
        with session.held():
            worktree = row.worktree = await worktrees.create(manager.root, manager.workshop.worktrees)
            session.touch()
        plan = replace(plan, root=worktree.root)
    is_new = not row.listed
    run = await session.submit(request.text, plan, images, queue=request.queue, actor=call.caller.actor)
    row.bound_alias = request.model or row.bound_alias
    if request.mode and not (
        call.caller.actor == "api_app" and row.bound_mode
    ):  # a program cannot undo a person's caution
        row.bound_mode = request.mode
    if is_new and request.title:
        row.title = request.title
    return wire.Submitted(request.session, run.id, run.status == "queued", run.first_sequence - 1)


@operations.handler
async def cancel(call: Call, request: wire.CancelTurn) -> wire.Cancelling:
    session = await call.open_session(request.session)
    requested = session.cancel(request.expected_turn_id, request.reason, call.caller.actor)
    return wire.Cancelling(request.session, request.expected_turn_id, requested)


@operations.handler
async def steer(call: Call, request: wire.SteerTurn) -> wire.Steered:
    session = await call.open_session(request.session)
    if session.active:
        await check_plan(call, request.project, session.active.spec)
    pending = session.steer(request.expected_turn_id, request.text, call.caller.actor)
    return wire.Steered(request.session, request.expected_turn_id, pending)


@operations.handler
async def get_approval(call: Call, request: wire.GetApproval) -> wire.PendingApproval:
    session = await call.open_session(request.session)
    actions = session.pending_actions(request.expected_turn_id)
    shown = [wire.PendingAction(**asdict(action), index=index) for index, action in enumerate(actions)]
    return wire.PendingApproval(request.expected_turn_id, shown, session.conversation.turn.questions)


@operations.handler
async def resume(call: Call, request: wire.ResumeTurn) -> wire.Resumed:
    session = _the_users(await call.open_session(request.session))
    session.pending_actions(request.expected_turn_id)
    call.caller.check_mode(session.active.spec.mode if session.active else None)
    if request.question not in (None, session.conversation.turn.questions):
        raise ServiceError("no_active_turn", "that question has been answered, and the turn waits on another")
    session.decide(request.expected_turn_id, request.decisions, call.caller.actor)
    return wire.Resumed(request.session, request.expected_turn_id)


async def check_plan(call: Call, project_id: str, plan: RunSpec) -> None:
    """Refuse a caller that could not have asked for this plan itself."""
    call.caller.check_mode(plan.mode)
    if plan.network and not call.caller.holds(Permission.RUN_APPROVE):
        settings = (await call.router.manager(project_id)).settings().effective
        if not settings.sandbox.network:
            raise ServiceError("permission_denied", "a run with the network needs run.approve")


def _the_users(session: SessionRuntime) -> SessionRuntime:
    if session.row.root_id:
        raise ServiceError("conflict", "this is a sub-agent's session; prompts and answers go to its parent")
    return session
