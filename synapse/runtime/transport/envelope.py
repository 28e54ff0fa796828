"""Parses and builds the frames of wire v1, which is a strict form of JSON-RPC 2.0. It does no I/O."""

from typing import Any, TypeGuard

import msgspec

from synapse.contract import bounded_json
from synapse.contract.errors import ServiceError
from synapse.contract.values import clip
from synapse.contract.wire import METHODS
from synapse.contract.wire.connection import (
    METHOD_PREFIX,
    PROTOCOL_ERRORS,
    SERVICE_ERROR,
    WIRE_VERSION,
    ErrorData,
    Failure,
)
from synapse.contract.wire.events import Notification
from synapse.contract.wire.request import AnyRequest

RequestId = int | str

MAX_ID_BYTES = 256
MAX_METHOD_BYTES = 128
MAX_MESSAGE_CHARS = 2000  # of an error

_KEYS = {"jsonrpc", "id", "method", "params"}
_META = {"wire_version": WIRE_VERSION}


class ProtocolError(ServiceError):
    """The transport refused a frame. Each `code` has a JSON-RPC number of its own, unlike the service's errors."""

    def __init__(self, code: str, detail: str, request_id: RequestId | None = None) -> None:
        super().__init__(code, detail)
        self.request_id = request_id


def parse_frame(text: str) -> tuple[RequestId, str, Any]:
    """Check a frame's envelope, and give its id, method and params."""
    try:
        frame = bounded_json.parse(text)
    except ValueError as error:
        raise ProtocolError("parse_error", f"parse error: {error}") from None
    request_id = frame.get("id") if isinstance(frame, dict) else None
    if not _is_request_id(request_id):
        raise ProtocolError("invalid_request", "invalid request: it must be an object with an integer or string id")
    if frame.keys() != _KEYS or frame["jsonrpc"] != "2.0" or not isinstance(frame["params"], dict):
        detail = 'invalid request: it takes exactly jsonrpc ("2.0"), id, method and params (an object)'
        raise ProtocolError("invalid_request", detail, request_id)
    method = frame["method"]
    if not isinstance(method, str) or not 0 < len(method.encode()) <= MAX_METHOD_BYTES:
        raise ProtocolError("invalid_request", "invalid request: the method is no name", request_id)
    return request_id, method, frame["params"]


def _is_request_id(value: object) -> TypeGuard[RequestId]:
    if isinstance(value, str):
        return len(value.encode()) <= MAX_ID_BYTES
    return type(value) is int  # `isinstance` would let a bool pass.


def parse_request(method: str, params: Any) -> AnyRequest:
    """Give the request object for a method and its params."""
    name = method.removeprefix(METHOD_PREFIX)
    if not method.startswith(METHOD_PREFIX) or name not in METHODS:
        raise ProtocolError("method_not_found", "method not found")
    try:
        return msgspec.convert(params, METHODS[name])
    except msgspec.ValidationError as error:
        raise ProtocolError("invalid_params", f"invalid params: {error}") from None


def failure(error: ServiceError) -> Failure:
    """Give an error as the wire shows it."""
    number = PROTOCOL_ERRORS[error.code] if isinstance(error, ProtocolError) else SERVICE_ERROR
    message = str(error).encode(errors="replace").decode()  # A file's name may hold bytes that are not UTF-8.
    return Failure(number, clip(message, MAX_MESSAGE_CHARS), ErrorData(error.code))


def result_frame(request_id: RequestId, result: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "meta": _META, "result": result})


def error_frame(request_id: RequestId | None, error: ServiceError) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "meta": _META, "error": failure(error)})


def notification_frame(method: str, params: Notification) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "meta": _META, "method": method, "params": params})
