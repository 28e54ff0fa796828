"""The limits and codes of a WebSocket connection, and the one operation that concerns only the connection."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from synapse.contract.wire.request import Params, Permission, Request, text

WIRE_VERSION = "1"
METHOD_PREFIX = "runtime."
MAX_FRAME_BYTES = 1024 * 1024
MAX_IN_FLIGHT = 32
MAX_SUBSCRIPTIONS = 32
MAX_UNSENT = 128

_FEATURES = ("approval_resume", "legacy_v1", "raw_cursor", "watch_resume")

# These are JSON-RPC's numeric codes. Every refusal by the service has the first, and says more in `service_code`.
SERVICE_ERROR = -32000
PROTOCOL_ERRORS = {
    "parse_error": -32700,
    "invalid_request": -32600,
    "method_not_found": -32601,
    "invalid_params": -32602,
    "internal_error": -32603,
    "transport_busy": -32001,
    "protocol_version_unsupported": -32002,
    "protocol_already_selected": -32003,
}


class CloseCode(IntEnum):
    """Why the daemon closed a WebSocket."""

    SHUTDOWN = 1001
    BINARY_FRAME = 1003
    REFUSED = 1008
    TOO_LARGE = 1009
    INTERNAL_ERROR = 1011
    SLOW_READER = 1013


class ErrorData(Struct):
    """The part of a failure that programs test."""

    service_code: str


class Failure(Struct):
    """A JSON-RPC error object."""

    code: int
    message: str
    data: ErrorData


class ClientInfo(Params):
    """How a client introduces itself."""

    name: Annotated[str, text(max_bytes=128)]
    version: Annotated[str, text(max_bytes=64)]


class Negotiated(Struct):
    """The wire version in use, and the optional features that the daemon has."""

    wire_version: str = WIRE_VERSION
    supported_versions: tuple[str, ...] = (WIRE_VERSION,)
    capabilities: dict[str, bool] = field(default_factory=lambda: dict.fromkeys(_FEATURES, True))


_Version = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._~-]*\Z", max_length=32)]


class Negotiate(Request[Negotiated]):
    """Agree on a wire version. This is optional, as any other request selects version 1."""

    method = "protocol.negotiate"
    needs = Permission.CONNECT
    versions: Annotated[list[_Version], Meta(min_length=1, max_length=16)]
    client: ClientInfo = field(default_factory=lambda: ClientInfo("unknown", "unknown"))

    def __post_init__(self) -> None:
        if len(set(self.versions)) < len(self.versions):
            raise ValueError("`versions` repeats a version")
