"""Making, listing and revoking credentials, and reading the audit.

A credential that another has made is named `maker/name`. A caller sees and revokes only those below its own name.
"""

from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.values import new_id, now_us
from synapse.contract.wire import access as wire
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Operations
from synapse.store.store import Store
from synapse.store.tables.audit import Audit

MAX_NAME_CHARS = 200

operations = Operations()


@operations.handler
async def create(request: wire.CreateToken, caller: Principal, keyring: Keyring, store: Store) -> wire.Issued:
    caller.check_mode(request.mode)
    if caller.project_scope and not request.project_id:
        raise ServiceError("permission_denied", "this caller holds only one project")
    if request.project_id and not await store.project(request.project_id):
        raise ServiceError("not_found", "no such project")
    name = _own_prefix(caller) + request.name
    if len(name) > MAX_NAME_CHARS:
        raise ServiceError("invalid_request", f"with its makers', the name has over {MAX_NAME_CHARS} characters")

    now_ms = now_us() // 1000
    expires_at_ms = _expiry(request, caller.credential, now_ms)
    allowed = frozenset(request.allow)
    credential = wire.Credential(new_id(), name, request.project_id, allowed, request.mode, now_ms, expires_at_ms)
    return wire.Issued(await keyring.add(credential, caller.credential), credential)


@operations.handler
async def list_(request: wire.ListTokens, caller: Principal, keyring: Keyring) -> wire.Credentials:
    await keyring.refresh()
    return wire.Credentials([each for each in keyring.all() if each.name.startswith(_own_prefix(caller))])


@operations.handler
async def revoke(request: wire.RevokeToken, caller: Principal, keyring: Keyring) -> wire.Credentials:
    is_own_or_below = f"{request.name}/".startswith(_own_prefix(caller))
    revoked = await keyring.revoke(request.name) if is_own_or_below else []
    if not revoked:
        raise ServiceError("not_found", "no such credential; see `synapse token`")
    return wire.Credentials(revoked)


@operations.handler
async def rotate(request: wire.RotatePepper, caller: Principal, keyring: Keyring) -> wire.Credentials:
    if caller.credential:
        raise ServiceError("permission_denied", "only the daemon's own token rotates the pepper")
    await keyring.rotate()
    return wire.Credentials(keyring.all())


@operations.handler
async def read_audit(request: wire.ReadAudit, caller: Principal, audit: Audit) -> wire.AuditPage:
    project_id = request.project_id or caller.project_scope
    return wire.AuditPage(await audit.page(project_id, request.subject, request.before, request.limit))


def _own_prefix(caller: Principal) -> str:
    return f"{caller.credential.name}/" if caller.credential else ""


def _expiry(request: wire.CreateToken, maker: wire.Credential | None, now_ms: int) -> int | None:
    """A credential never outlives its maker."""
    ends = []
    if request.expires_in_s:
        ends.append(now_ms + request.expires_in_s * 1000)
    if maker and maker.expires_at_ms:
        ends.append(maker.expires_at_ms)
    return min(ends, default=None)
