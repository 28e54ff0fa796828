"""The gate: access control and audit. Every entrance passes it, and it knows operations only by their declarations.

A request goes through these steps:

1. Its caller must hold the operation's permissions, on the request's project.
2. The caller's credential, if it has one, is confirmed.
3. The request is performed, on this node or on the one that has its session.
4. Its writes and its audit record are stored. If they cannot be, the request fails.
5. The credential is confirmed again, and only then does the answer leave.

Every HTTP request is audited. On a WebSocket, the connection, each change and each denial are.
"""

import hmac
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from synapse.contract.errors import ServiceError, StoreError
from synapse.contract.events import Actor, Event
from synapse.contract.ports import DAEMON_SUBJECT, EventFeed, Principal
from synapse.contract.wire.access import Credential, RevokeToken, Via
from synapse.contract.wire.console import TICKET_PREFIX, TICKET_SUBJECT
from synapse.contract.wire.daemon import Diagnose
from synapse.contract.wire.events import WatchEvents
from synapse.contract.wire.request import AnyRequest, Permission, R, Request
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.placement import Placement
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.store.store import Store
from synapse.store.tables.audit import Audit
from synapse.tasks import open_background

log = logging.getLogger(__name__)

# What the daemon's own token can still do when the audit cannot be stored, so that a full disk can be mended.
RESCUE_OPERATIONS = frozenset(
    {"connect", "daemon.diagnose", "turn.cancel", "run.cancel", "session.delete", "project.register"}
)


class AccessControlledAgentRuntimeService:
    """The `AgentRuntimeService` that transports call. `contract/ports.py` says what each public method promises."""

    def __init__(
        self,
        service: LocalAgentRuntimeService,
        *,
        store: Store,
        placement: Placement,
        keyring: Keyring,
        audit: Audit,
        token: str,
    ) -> None:
        self._service = service
        self._store = store
        self._placement = placement
        self._keyring = keyring
        self._audit = audit
        self._token = token.encode()

    def is_ready(self) -> bool:
        return self._store.health().state == "ready" and self._keyring.check_pepper() is None

    # Who is calling

    async def authenticate(self, secret: bytes, via: Via, project_scope: str | None = None) -> Principal | None:
        if hmac.compare_digest(secret, self._token):
            return Principal(DAEMON_SUBJECT, project_scope, "user", via)
        with self._fail_on_outage():
            caller = await self._look_up(secret, via, project_scope)
            if caller is None:
                self._audit.record(None, via, "authenticate", None, "unauthenticated", is_read=False)
                await self._store.settled()
        return caller

    async def _look_up(self, secret: bytes, via: Via, project_scope: str | None) -> Principal | None:
        await self._keyring.refresh()
        is_ticket = secret.startswith(TICKET_PREFIX.encode())
        if is_ticket and via == "http":
            may_log_in = await self._keyring.redeem_login_ticket(secret)
            return Principal(TICKET_SUBJECT, None, "user", via) if may_log_in else None
        if is_ticket:
            credential = await self._keyring.redeem_socket_ticket(secret)
        else:
            credential = self._keyring.find(secret)
        if credential is None:
            return None
        if credential.project_id and project_scope not in (None, credential.project_id):
            return None
        actor: Actor = "user" if credential.is_person else "api_app"
        return Principal(_subject_of(credential), credential.project_id or project_scope, actor, via, credential)

    def on_behalf_of(self, credential_id: str | None) -> Principal:
        if credential_id is None:
            return Principal(DAEMON_SUBJECT, None, "scheduler", "internal")
        maker = self._keyring.with_id(credential_id)
        if maker is None:
            message = "the credential that made this schedule has been revoked, or has expired"
            raise ServiceError("unauthenticated", message)
        return Principal(_subject_of(maker), maker.project_id, "scheduler", "internal", maker)

    # Requests

    async def admit(self, caller: Principal, operation: type[AnyRequest], project_id: str | None) -> None:
        await self._authorize(caller, operation, project_id, [operation.needs])

    async def call(self, caller: Principal, request: Request[R]) -> R:
        await self._authorize(caller, type(request), request.project, request.permissions)
        is_audited = _is_audited(caller, request)
        try:
            result: R = await self._perform_and_store(caller, request)
        except Exception as error:
            outcome = _outcome_of(error)
            if is_audited or outcome == "permission_denied":
                await self._store_record(caller, request.method, request.project, outcome)
            raise
        if is_audited and _is_rescue(caller, request.method):
            # `perform` left this record out, so that failing to store it could not fail the request.
            await self._store_record(caller, request.method, request.project, "ok", is_read=_is_read(request))
        if not isinstance(request, RevokeToken):  # A credential may revoke itself, and is then told that it has.
            await self._confirm(caller)
        return result

    async def _perform_and_store(self, caller: Principal, request: AnyRequest) -> Any:
        if isinstance(request, Diagnose) and _is_rescue(caller, request.method):
            return await self.perform(caller, request)  # It must answer when the store does not.
        with self._fail_on_outage():
            result = await self._placement.carry(self.perform, caller, request)
            if request.needs.changes_things or _is_audited_with_its_writes(caller, request):
                await self._store.flush()
            else:
                await self._store.settled()  # A read may show queued writes, but their failure is not its own.
        return result

    async def perform(self, caller: Principal, request: AnyRequest) -> Any:
        """Run an admitted request on this node. Its audit record commits together with what its handler has queued."""
        result = await self._service.call(caller, request)
        if _is_audited_with_its_writes(caller, request):
            is_read = _is_read(request)
            self._audit.record(caller.subject, caller.via, request.method, request.project, "ok", is_read=is_read)
        return result

    @asynccontextmanager
    async def watch(self, caller: Principal, request: WatchEvents | StreamRun) -> AsyncIterator[EventFeed]:
        await self._authorize(caller, type(request), request.project, request.permissions)
        is_audited = _is_audited(caller, request)
        async with AsyncExitStack() as stack:
            try:
                with self._fail_on_outage():
                    feed = await stack.enter_async_context(self._service.watch(request))
            except Exception as error:
                if is_audited:
                    await self._store_record(caller, request.method, request.project, _outcome_of(error))
                raise
            if is_audited:
                await self._store_record(caller, request.method, request.project, "ok", is_read=True)
            await self._confirm(caller)
            if caller.credential:
                feed = _ConfirmedFeed(feed, partial(self._confirm_pepper, caller.credential))
            yield feed

    @asynccontextmanager
    async def connected(self, caller: Principal, end: Callable[[], None]) -> AsyncIterator[None]:
        async def end_when_invalid(credential: Credential) -> None:
            await self._keyring.wait_until_invalid(credential)
            end()

        if caller.via == "websocket":
            await self._store_record(caller, "connect", caller.project_scope, "ok")
        async with open_background() as nursery:
            if caller.credential:
                nursery.start_soon(end_when_invalid, caller.credential)
            yield

    # Permission and validity

    async def _authorize(
        self, caller: Principal, operation: type[AnyRequest], project_id: str | None, needed: Iterable[Permission]
    ) -> None:
        denial = _why_denied(caller, operation, project_id, needed)
        if denial:
            await self._store_record(caller, operation.method, project_id, "permission_denied")
            raise ServiceError("permission_denied", denial)
        if caller.via == "http":
            await self._check_credential(caller)  # `authenticate` refreshed the keyring for this very request.
        else:
            await self._confirm(caller)

    async def _confirm(self, caller: Principal) -> None:
        """Raise unless the caller's credential is still valid, by the store and the pepper file as they are now."""
        if caller.credential:
            with self._fail_on_outage():
                await self._keyring.refresh()
            await self._check_credential(caller)

    async def _check_credential(self, caller: Principal) -> None:
        """Raise unless the caller's credential was valid at the keyring's latest refresh."""
        if caller.credential:
            try:
                self._keyring.check_valid(caller.credential)
            except ServiceError as error:
                await self.audit_refusal(caller, "authenticate", None, error.code)
                raise

    def _confirm_pepper(self, credential: Credential) -> None:
        """Confirm a credential without asking the store. A revocation reaches open streams by notification."""
        self._keyring.check_pepper()
        self._keyring.check_valid(credential)

    # The audit

    async def audit_refusal(self, caller: Principal, operation: str, project_id: str | None, code: str) -> None:
        self._audit.record(caller.subject, caller.via, operation, project_id, code, is_read=False)
        if code != "busy":  # That answer must leave at once, and a slow store may be its very cause.
            await self._wait_for_refusal_record()

    async def audit_stranger(self, via: Via, code: str) -> None:
        self._audit.record(None, via, "unknown", None, code, is_read=False)
        await self._wait_for_refusal_record()

    async def _wait_for_refusal_record(self) -> None:
        """Wait for the queued record. A refusal stands even if its record cannot be stored."""
        with suppress(StoreError), self._fail_on_outage():
            await self._store.settled()

    async def _store_record(
        self, caller: Principal, operation: str, project_id: str | None, outcome: str, *, is_read: bool = False
    ) -> None:
        """Store an audit record, or raise. Only a rescue goes on without one, and is then noted in the log."""
        self._audit.record(caller.subject, caller.via, operation, project_id, outcome, is_read=is_read)
        try:
            with self._fail_on_outage():
                await self._store.flush()
        except StoreError:
            if not _is_rescue(caller, operation):
                raise
            log.warning("audit, which could not be stored: %s did %s: %s", caller.subject, operation, outcome)

    def _fail_on_outage(self) -> AbstractContextManager[None]:
        """Make a caller hear of an outage of the database at once, whereas background work waits for it to pass."""
        return self._store.database.fail_on_outage()


class _ConfirmedFeed:
    """An `EventFeed` that calls `confirm` before each batch of events leaves."""

    def __init__(self, feed: EventFeed, confirm: Callable[[], None]) -> None:
        self._feed = feed
        self._confirm = confirm

    @property
    def cursor(self) -> int:
        return self._feed.cursor

    @property
    def finished(self) -> bool:
        return self._feed.finished

    async def next_events(self) -> list[Event]:
        events = await self._feed.next_events()
        self._confirm()
        return events


def _why_denied(
    caller: Principal, operation: type[AnyRequest], project_id: str | None, needed: Iterable[Permission]
) -> str | None:
    """Give the reason to deny a request. It looks at no stored fact, so a denial cannot tell what exists."""
    for permission in needed:
        if not caller.holds(permission):
            return f"this caller lacks {permission}"
    if caller.project_scope is not None and project_id not in (None, caller.project_scope):
        return "this caller is confined to another project"
    if operation.spans_projects and caller.credential and caller.credential.project_id:
        return "this caller is confined to one project"
    return None


def _subject_of(credential: Credential) -> str:
    return f"token:{credential.name}"


def _outcome_of(error: Exception) -> str:
    return error.code if isinstance(error, ServiceError) else "internal_error"


def _is_read(request: AnyRequest) -> bool:
    return not request.needs.changes_things


def _is_audited(caller: Principal, request: AnyRequest) -> bool:
    return request.needs.changes_things or caller.via == "http"


def _is_rescue(caller: Principal, operation: str) -> bool:
    return caller.subject == DAEMON_SUBJECT and operation in RESCUE_OPERATIONS


def _is_audited_with_its_writes(caller: Principal, request: AnyRequest) -> bool:
    return _is_audited(caller, request) and not _is_rescue(caller, request.method)
