"""Scoped credentials, and the audit of what was done with them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from synapse.contract.runs import Mode
from synapse.contract.wire.request import Id, Permission, Request

SECRET_PREFIX = "syn_"

Via = Literal["http", "websocket", "internal"]


class Credential(Struct, frozen=True):
    """What the holder of one secret may do."""

    id: str
    name: str  # If another credential made this one, the name starts with its name and a slash.
    project_id: str | None  # Null stands for every project.
    permissions: frozenset[Permission]
    mode: Mode  # This is the loosest mode that its runs may have.
    created_at_ms: int
    expires_at_ms: int | None
    is_person: bool = False  # This is true of a console's credential.


class Issued(Struct):
    """A new credential, with its secret."""

    secret: str  # It is shown only this once.
    credential: Credential


class CreateToken(Request[Issued]):
    """Make a credential, with no more than the caller holds."""

    method = "token.create"
    needs = Permission.TOKEN_MANAGE
    repeatable = False
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=64)]
    project_id: Id | None
    allow: Annotated[list[Permission], Meta(min_length=1)]
    mode: Mode = "workspace"
    expires_in_s: Annotated[int, Meta(ge=1, le=10**10)] | None = None

    @property
    def project(self) -> str | None:
        return self.project_id

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (self.needs, *self.allow)


class Credentials(Struct):
    """A list of credentials, without their secrets."""

    credentials: list[Credential]


class ListTokens(Request[Credentials]):
    """List the credentials that the caller made. The daemon's own token sees all of them."""

    method = "token.list"
    needs = Permission.TOKEN_MANAGE


class RevokeToken(Request[Credentials]):
    """End a credential at once, with its open streams and all the credentials that it made."""

    method = "token.revoke"
    needs = Permission.TOKEN_MANAGE
    repeatable = False
    name: Id


class RotatePepper(Request[Credentials]):
    """Key every stored digest with a new pepper too. The credentials keep working."""

    method = "token.rotate"
    needs = Permission.TOKEN_MANAGE
    spans_projects = True


class AuditRecord(Struct):
    """Who asked for what, and how that ended."""

    id: int
    at_ms: int
    subject: str | None  # This is null if nobody was authenticated.
    via: Via
    operation: str
    project_id: str | None
    outcome: str  # This is "ok", or the error's code.
    count: int  # This is more than 1 where a flood of refusals was folded into one record.


class AuditPage(Struct):
    """A page of audit records."""

    records: list[AuditRecord]


class ReadAudit(Request[AuditPage]):
    """List audit records, latest first."""

    method = "audit.list"
    needs = Permission.AUDIT_READ
    project_id: Id | None = None
    subject: Id | None = None
    before: Annotated[int, Meta(ge=0)] = 2**63 - 1  # This is a record's id.
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100

    @property
    def project(self) -> str | None:
        return self.project_id
