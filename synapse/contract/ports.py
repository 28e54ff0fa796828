"""All that a transport may know of the runtime: who is calling, and the service that it calls."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from msgspec import Struct

from synapse.contract.errors import ServiceError
from synapse.contract.events import Actor, Event
from synapse.contract.runs import MODES, Mode
from synapse.contract.wire.access import Credential, Via
from synapse.contract.wire.events import WatchEvents
from synapse.contract.wire.request import AnyRequest, Permission, R, Request
from synapse.contract.wire.runs import StreamRun
from synapse.contract.wire.turns import RunOptions

DAEMON_SUBJECT = "runtime-daemon"  # whoever presents the daemon's own token


class Principal(Struct, frozen=True):
    """An authenticated caller."""

    subject: str  # its name in the audit
    project_scope: str | None = None  # the one project to which it is confined, if it is
    actor: Actor = "user"  # how a timeline shows what it does
    via: Via = "websocket"
    credential: Credential | None = None  # None for the daemon's own token, and for a ticket to log in with

    def holds(self, permission: Permission) -> bool:
        if permission is Permission.CONNECT:
            return True
        if self.credential:
            return permission in self.credential.permissions
        return self.subject == DAEMON_SUBJECT

    @property
    def loosest_mode(self) -> Mode:
        return self.credential.mode if self.credential else "full"

    def check_mode(self, mode: Mode | None) -> None:
        """Raise if the mode is looser than this caller may use."""
        if mode and MODES.index(mode) > MODES.index(self.loosest_mode):
            raise ServiceError("permission_denied", f"this caller may go no further than the mode {self.loosest_mode}")

    def check_options(self, options: RunOptions[Any]) -> None:
        """Raise if a run with these options could do more than this caller's mode allows."""
        self.check_mode(options.mode)
        if options.setup or options.until:  # These commands run unasked, whatever the run's own mode is.
            self.check_mode("workspace")


class EventFeed(Protocol):
    """The events of one session or one run, in order: first the stored ones, then the live ones."""

    @property
    def cursor(self) -> int:
        """The sequence number through which it has read."""

    @property
    def finished(self) -> bool:
        """Whether no more events will come."""

    async def next_events(self) -> list[Event]:
        """Wait for at least one event. An empty list means that the session has closed, or the run has ended."""


class AgentRuntimeService(Protocol):
    """The runtime, as every entrance sees it. A refusal is a `ServiceError`."""

    async def authenticate(self, secret: bytes, via: Via, project_scope: str | None = None) -> Principal | None:
        """Give the caller that this secret proves. A failure gives None, and is audited.

        A caller over HTTP is good for one request only.
        """

    def on_behalf_of(self, credential_id: str | None) -> Principal:
        """Give the scheduler as a caller, with the rights of whoever made the schedule."""

    async def admit(self, caller: Principal, operation: type[AnyRequest], project_id: str | None) -> None:
        """Refuse an operation that the caller may not use with any parameters, before those are read."""

    async def call(self, caller: Principal, request: Request[R]) -> R:
        """Perform a request. All that the result shows has been stored."""

    def watch(self, caller: Principal, request: WatchEvents | StreamRun) -> AbstractAsyncContextManager[EventFeed]:
        """Follow a session's or a run's events for the block."""

    def connected(self, caller: Principal, end: Callable[[], None]) -> AbstractAsyncContextManager[None]:
        """Wrap a lasting connection in this. `end` is called when the caller's credential stops being valid."""

    async def audit_refusal(self, caller: Principal, operation: str, project_id: str | None, code: str) -> None:
        """Audit a request that the transport itself has refused."""

    async def audit_stranger(self, via: Via, code: str) -> None:
        """Audit a request that the transport has refused before finding out who is calling."""

    def is_ready(self) -> bool:
        """Tell whether requests can be admitted and stored: the store works, and the pepper file is in order."""
