"""The one gate. Every entrance passes it, and it knows operations only by their declarations."""

import hmac
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from synapse.contract.errors import ServiceError, StoreError
from synapse.contract.events import Actor
from synapse.contract.ports import DAEMON_SUBJECT, EventFeed, Principal
from synapse.contract.wire.access import Credential, Via
from synapse.contract.wire.console import TICKET_PREFIX, TICKET_SUBJECT
from synapse.contract.wire.daemon import Diagnose
from synapse.contract.wire.events import WatchEvents
from synapse.contract.wire.request import AnyRequest, Permission, R, Request
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.composition import Context
from synapse.runtime.placement import Placement
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.store.store import Store
from synapse.store.tables.audit import Audit
from synapse.tasks import open_background

log = logging.getLogger(__name__)

# What the daemon's own token can still do when the audit cannot be stored, so that a full disk can be mended.
RESCUE = frozenset({"connect", "daemon.diagnose", "turn.cancel", "run.cancel", "session.delete", "project.register"})


class AccessControlledAgentRuntimeService:
    def __init__(self, service: LocalAgentRuntimeService, context: Context, token: str) -> None:
        self._service, self._store, self._placement = service, context.get(Store), context.get(Placement)
        self._keyring, self._audit = context.get(Keyring), context.get(Audit)
        self._fail_on_outage = self._store.database.fail_on_outage  # a caller hears of an outage at once
        self._token = token.encode()

    def is_ready(self) -> bool:
        return self._store.health().state == "ready"

    async def authenticate(self, secret: bytes, via: Via, project_scope: str | None = None) -> Principal | None:
        if hmac.compare_digest(secret, self._token):
            return Principal(DAEMON_SUBJECT, project_scope, "user", via)
        with self._fail_on_outage():
            return await self._look_up(secret, via, project_scope)

    async def _look_up(self, secret: bytes, via: Via, project_scope: str | None) -> Principal | None:
        await self._keyring.refresh()
        found: Credential | bool | None
        if not secret.startswith(TICKET_PREFIX.encode()):
            found = self._keyring.find(secret)
        elif ((found := await self._keyring.redeem(secret)) is True) != (via == "http"):
            found = None  # one logs in over HTTP, and the other opens a socket
        if found is True:
            return Principal(TICKET_SUBJECT, None, "user", via)
        if found and (not found.project_id or project_scope in (None, found.project_id)):
            actor: Actor = "user" if found.is_person else "api_app"
            return Principal(f"token:{found.name}", found.project_id or project_scope, actor, via, found)
        self._audit.record(None, via, "authenticate", None, "unauthenticated", is_read=False)
        await self._store.settled()
        return None

    def on_behalf_of(self, credential_id: str | None) -> Principal:
        if credential_id is None:
            return Principal(DAEMON_SUBJECT, None, "scheduler", "internal")
        if maker := self._keyring.with_id(credential_id):
            return Principal(f"token:{maker.name}", maker.project_id, "scheduler", "internal", maker)
        raise ServiceError("unauthenticated", "the credential that made this schedule has been revoked, or has expired")

    async def admit(self, caller: Principal, operation: type[AnyRequest], project_id: str | None) -> None:
        await self._authorize(caller, operation, project_id, [operation.needs])

    async def call(self, caller: Principal, request: Request[R]) -> R:
        method, changes = request.method, request.needs.changes_things
        await self._authorize(caller, type(request), request.project, request.permissions)
        is_audited, is_rescue = _is_audited(caller, request), self._is_rescue(caller, method)
        try:
            if is_rescue and isinstance(request, Diagnose):  # it must answer when the store does not
                result: R = await self.perform(caller, request)
            else:
                with self._fail_on_outage():
                    result = await self._placement.carry(self.perform, caller, request)
                    await (self._store.flush() if changes or (is_audited and not is_rescue) else self._store.settled())
        except Exception as error:
            code = error.code if isinstance(error, ServiceError) else "internal_error"
            if is_audited or code == "permission_denied":
                await self._record(caller, method, request.project, code)
            raise
        if is_audited and is_rescue:
            await self._record(caller, method, request.project, "ok", is_read=not changes)
        if method != "token.revoke":
            await self._confirm(caller)
        return result

    async def perform(self, caller: Principal, request: AnyRequest) -> Any:
        """On the node that it is for. Its audit record commits together with what the handler has queued."""
        result, changes = await self._service.call(caller, request), request.needs.changes_things
        if _is_audited(caller, request) and not self._is_rescue(caller, request.method):
            self._audit.record(caller.subject, caller.via, request.method, request.project, "ok", is_read=not changes)
        return result

    @asynccontextmanager
    async def watch(self, caller: Principal, request: WatchEvents | StreamRun) -> AsyncIterator[EventFeed]:
        await self._authorize(caller, type(request), request.project, request.permissions)
        async with AsyncExitStack() as stack:
            outcome = "ok"
            try:
                with self._fail_on_outage():
                    feed = await stack.enter_async_context(self._service.watch(request))
            except ServiceError as error:
                outcome = error.code
                raise
            finally:
                if caller.via == "http":
                    await self._record(caller, request.method, request.project, outcome, is_read=True)
            await self._confirm(caller)
            yield feed

    @asynccontextmanager
    async def connected(self, caller: Principal, end: Callable[[], None]) -> AsyncIterator[None]:
        async def end_when_invalid(credential: Credential) -> None:
            await self._keyring.wait_until_invalid(credential)
            end()

        if caller.via == "websocket":
            await self._record(caller, "connect", caller.project_scope, "ok")
        async with open_background() as nursery:
            if caller.credential:
                nursery.start_soon(end_when_invalid, caller.credential)
            yield

    async def refused(self, caller: Principal, operation: str, project_id: str | None, code: str) -> None:
        self._audit.record(caller.subject, caller.via, operation, project_id, code, is_read=False)
        if code != "busy":  # that answer must leave at once, and a slow store may be its cause
            with suppress(StoreError), self._fail_on_outage():
                await self._store.settled()

    async def _authorize(
        self, caller: Principal, operation: type[AnyRequest], project_id: str | None, needed: Iterable[Permission]
    ) -> None:
        """It looks at nothing but the caller and the request, so a refusal cannot tell what exists."""
        in_scope = caller.project_scope is None or project_id in (None, caller.project_scope)
        too_wide = operation.spans_projects and caller.credential and caller.credential.project_id
        lacking = [each for each in needed if not caller.holds(each)]
        if lacking or too_wide or not in_scope:
            await self._record(caller, operation.method, project_id, "permission_denied")
            cause = f"lacks {lacking[0]}" if lacking else "is confined to another project, or to one"
            raise ServiceError("permission_denied", f"this caller {cause}")
        await self._confirm(caller)

    async def _confirm(self, caller: Principal) -> None:
        if not caller.credential:
            return
        with self._fail_on_outage():
            await self._keyring.refresh()
        if not self._keyring.is_valid(caller.credential):
            self._audit.record(caller.subject, caller.via, "authenticate", None, "unauthenticated", is_read=False)
            raise ServiceError("unauthenticated", "the credential has been revoked, or has expired")

    async def _record(
        self, caller: Principal, operation: str, project_id: str | None, outcome: str, *, is_read: bool = False
    ) -> None:
        self._audit.record(caller.subject, caller.via, operation, project_id, outcome, is_read=is_read)
        try:
            with self._fail_on_outage():
                await self._store.flush()
        except StoreError:
            if not self._is_rescue(caller, operation):
                raise
            log.warning("audit, which could not be stored: %s did %s: %s", caller.subject, operation, outcome)

    def _is_rescue(self, caller: Principal, operation: str) -> bool:
        return caller.subject == DAEMON_SUBJECT and operation in RESCUE


def _is_audited(caller: Principal, request: AnyRequest) -> bool:
    return request.needs.changes_things or caller.via == "http"
