"""What all requests share: strict parameters, a permission and a result type."""

from enum import StrEnum
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_type_hints

from msgspec import Meta, Struct

from synapse.contract.errors import InvalidParams

R = TypeVar("R")


class Permission(StrEnum):
    """A right that a credential can hold. Each operation needs at least one."""

    CONNECT = "connect"
    DAEMON_READ = "daemon.read"
    PROJECT_READ = "project.read"
    PROJECT_WRITE = "project.write"
    SESSION_READ = "session.read"
    SESSION_WRITE = "session.write"
    WORKSPACE_READ = "workspace.read"
    WORKSPACE_WRITE = "workspace.write"
    RUN_READ = "run.read"
    RUN_START = "run.start"
    RUN_CANCEL = "run.cancel"
    RUN_APPROVE = "run.approve"
    SCHEDULE_READ = "schedule.read"
    SCHEDULE_WRITE = "schedule.write"
    AUDIT_READ = "audit.read"
    TOKEN_MANAGE = "token.manage"

    @property
    def changes_things(self) -> bool:
        return not self.endswith(("read", "connect"))


def text(*, max_bytes: int | None = None, max_length: int | None = None, min_length: int = 1) -> Meta:
    """The constraints of a string with no NUL. msgspec counts only characters, so `Params` checks `max_bytes`."""
    return Meta(
        min_length=min_length,
        max_length=max_length or max_bytes,
        pattern=r"^[^\x00]*$",
        extra={"max_bytes": max_bytes},
    )


Id = Annotated[str, text(max_bytes=256)]


class Params(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of all that a client sends. An unknown field is refused.

    A field that may be left out, but may not be null, has an empty default that its own constraints forbid. So the
    default always means that the client left it out.
    """

    def __post_init__(self) -> None:
        for name, limit in _byte_limits(type(self)):
            value = getattr(self, name)
            if value and len(value.encode()) > limit:
                raise InvalidParams(f"`{name}` is longer than {limit} bytes")


@cache
def _byte_limits(params: type) -> list[tuple[str, int]]:
    """The name and the limit of each field that was declared with `max_bytes`."""
    limits = []
    for name, hint in get_type_hints(params, include_extras=True).items():
        for alternative in (hint, *get_args(hint)):  # The arguments hold the string of a hint such as `Id | None`.
            for meta in getattr(alternative, "__metadata__", ()):
                if meta.extra and meta.extra["max_bytes"]:
                    limits.append((name, meta.extra["max_bytes"]))
    return limits


class SessionRef(Params):
    """Names a session."""

    project_id: Id
    thread_id: Id


class Request(Params, Generic[R]):
    """The base of every operation. `R` is the type of its result."""

    method: ClassVar[str]
    needs: ClassVar[Permission]
    route: ClassVar[str] = ""  # With a route, such as "GET /projects", it is also served over HTTP.
    spans_projects: ClassVar[bool] = False  # If it does, it is denied to a credential for one project.
    repeatable: ClassVar[bool] = True  # A client may send it again when the answer is lost.

    @property
    def permissions(self) -> tuple[Permission, ...]:
        """All that the caller must hold. Some parameters call for more than `needs`."""
        return (self.needs,)

    @property
    def project(self) -> str | None:
        """The project that the permission is checked on."""
        return None


AnyRequest = Request[Any]


@cache
def result_type(request: type) -> Any:
    """The `R` that a request class was declared with."""
    generic_base = vars(request)["__orig_bases__"][0]
    return get_args(generic_base)[0]


class ProjectRequest(Request[R]):
    """An operation on one project."""

    project_id: Id

    @property
    def project(self) -> str:
        return self.project_id


class SessionRequest(Request[R]):
    """An operation on one session."""

    session: SessionRef

    @property
    def project(self) -> str:
        return self.session.project_id


class _WithCommandId(Struct, kw_only=True):
    """Keeps `command_id` keyword-only, so that a receipt's own fields can be given by position."""

    command_id: str = ""


class Receipt(_WithCommandId):
    """The result of a command. The service fills in `command_id`."""

    session: SessionRef


class Command(Request[R], kw_only=True):
    """A change that happens once: repeating its `command_id` gives the first result again."""

    command_id: Id = ""

    @property
    def thread(self) -> str:
        """The session within which `command_id` is unique for this method. If it is empty, that is the project."""
        return ""


class SessionCommand(Command[R]):
    """A command on one session."""

    session: SessionRef

    @property
    def project(self) -> str:
        return self.session.project_id

    @property
    def thread(self) -> str:
        return self.session.thread_id


Limit = Annotated[int, Meta(ge=1, le=100)]
Offset = Annotated[int, Meta(ge=0, le=100_000)]


def next_offset(offset: int, shown: int, total: int) -> int | None:
    """Where the next page starts, or None after the last page."""
    return offset + shown if offset + shown < total else None
