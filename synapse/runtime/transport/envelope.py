"""Wire v1 frames, in and out. No I/O."""

from typing import Any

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

_KEYS = {"jsonrpc", "id", "method", "params"}
_META = {"wire_version": WIRE_VERSION}


class ProtocolError(ServiceError):
    """Refused by the transport, under a JSON-RPC code of its own."""

    def __init__(self, code: str, detail: str, request_id: RequestId | None = None) -> None:
        super().__init__(code, detail)
        self.request_id = request_id


def parse_frame(text: str) -> tuple[RequestId, str, Any]:
    try:
        frame = bounded_json.parse(text)
    except ValueError as error:
        raise ProtocolError("parse_error", f"parse error: {error}") from None
    request_id = frame.get("id") if isinstance(frame, dict) else None
    if not (type(request_id) is int or (type(request_id) is str and len(request_id.encode()) <= MAX_ID_BYTES)):
        raise ProtocolError("invalid_request", "invalid request: it must be an object with an integer or string id")
    method = frame.get("method")
    if frame.keys() != _KEYS or frame["jsonrpc"] != "2.0" or not isinstance(frame["params"], dict):
        detail = 'invalid request: it takes exactly jsonrpc ("2.0"), id, method and params (an object)'
        raise ProtocolError("invalid_request", detail, request_id)
    if not isinstance(method, str) or not 0 < len(method.encode()) <= MAX_METHOD_BYTES:
        raise ProtocolError("invalid_request", "invalid request: the method is no name", request_id)
    return request_id, method, frame["params"]


def parse_request(method: str, params: Any) -> AnyRequest:
    request_type = METHODS.get(method.removeprefix(METHOD_PREFIX)) if method.startswith(METHOD_PREFIX) else None
    if request_type is None:
        raise ProtocolError("method_not_found", "method not found")
    try:
        return msgspec.convert(params, request_type)
    except msgspec.ValidationError as error:
        raise ProtocolError("invalid_params", f"invalid params: {error}") from None


def failure(error: ServiceError) -> Failure:
    code = PROTOCOL_ERRORS[error.code] if isinstance(error, ProtocolError) else SERVICE_ERROR
    return Failure(code, clip(str(error).encode(errors="replace").decode(), 2000), ErrorData(error.code))


def result_frame(request_id: RequestId, result: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "meta": _META, "result": result})


def error_frame(request_id: RequestId | None, error: ServiceError) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "meta": _META, "error": failure(error)})


def notification_frame(method: str, params: Notification) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "meta": _META, "method": method, "params": params})
