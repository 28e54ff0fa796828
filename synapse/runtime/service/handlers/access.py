from synapse.contract.errors import ServiceError
from synapse.contract.values import new_id, now_us
from synapse.contract.wire import access as wire
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Call, Operations
from synapse.store.tables.audit import Audit

MAX_NAME_CHARS = 200

operations = Operations()


@operations.handler
async def create(call: Call, request: wire.CreateToken) -> wire.Issued:
    maker, now_ms = call.caller.credential, now_us() // 1000
    call.caller.check_mode(request.mode)
    if call.caller.project_scope and not request.project_id:
        raise ServiceError("permission_denied", "this caller holds only one project")
    if request.project_id:
        await call.router.manager(request.project_id)
    if len(name := _own_prefix(call) + request.name) > MAX_NAME_CHARS:
        raise ServiceError("invalid_request", f"with its makers', the name has over {MAX_NAME_CHARS} characters")
    own_end = request.expires_in_s and now_ms + request.expires_in_s * 1000
    ends = filter(None, (own_end, maker.expires_at_ms if maker else None))
    allowed = frozenset(request.allow)
    credential = wire.Credential(
        new_id(), name, request.project_id, allowed, request.mode, now_ms, min(ends, default=None)
    )
    return wire.Issued(await call.get(Keyring).add(credential, maker), credential)


@operations.handler
async def list_(call: Call, request: wire.ListTokens) -> wire.Credentials:
    await call.get(Keyring).refresh()
    return wire.Credentials([each for each in call.get(Keyring).all() if each.name.startswith(_own_prefix(call))])


@operations.handler
async def revoke(call: Call, request: wire.RevokeToken) -> wire.Credentials:
    may = f"{request.name}/".startswith(_own_prefix(call))
    if not (ended := await call.get(Keyring).revoke(request.name) if may else []):
        raise ServiceError("not_found", "no such credential; see `synapse token`")
    return wire.Credentials(ended)


@operations.handler
async def rotate(call: Call, request: wire.RotatePepper) -> wire.Credentials:
    if call.caller.credential:
        raise ServiceError("permission_denied", "only the daemon's own token rotates the pepper")
    await call.get(Keyring).rotate()
    return wire.Credentials(call.get(Keyring).all())


@operations.handler
async def read_audit(call: Call, request: wire.ReadAudit) -> wire.AuditPage:
    project_id = request.project_id or call.caller.project_scope
    return wire.AuditPage(await call.get(Audit).page(project_id, request.subject, request.before, request.limit))


def _own_prefix(call: Call) -> str:
    return f"{call.caller.credential.name}/" if call.caller.credential else ""
