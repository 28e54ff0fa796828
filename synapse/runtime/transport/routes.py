"""From an HTTP request to the operation that declares its route, and from a result to JSON. No I/O."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec
from msgspec import inspect

from synapse.contract import bounded_json
from synapse.contract.errors import ServiceError
from synapse.contract.spelling import camel, in_camel_case
from synapse.contract.wire import OPERATIONS
from synapse.contract.wire.request import AnyRequest

PREFIX = "/api/v3"

STATUSES = {
    400: ("invalid_request", "invalid_params", "invalid_cursor"),
    401: ("unauthenticated",),
    403: ("permission_denied", "forbidden"),
    404: ("not_found", "run_not_found"),
    405: ("method_not_allowed",),
    408: ("request_timeout",),
    409: ("conflict", "invalid_settings", "git_unavailable"),
    413: ("too_large",),
    415: ("unsupported_media_type",),
    422: ("idempotency_key_reused",),
    503: ("busy", "store_unavailable", "store_unreachable", "closed"),
}
STATUS_OF = {code: status for status, codes in STATUSES.items() for code in codes}

_CANONICAL = re.compile("0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Route:
    operation: type[AnyRequest]
    verb: str
    path: str
    pattern: re.Pattern[str]

    @property
    def fields(self) -> list[str]:
        """Those that go in the query or the body."""
        return [
            name for name in self.operation.__struct_fields__ if name not in (*self.pattern.groupindex, "command_id")
        ]

    @property
    def takes_body(self) -> bool:
        return self.verb == "POST" and bool(self.fields)


def _route(operation: type[AnyRequest]) -> Route:
    verb, path = operation.route.split()
    return Route(operation, verb, path, re.compile(PREFIX + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]*)", path)))


ROUTES = [_route(each) for each in OPERATIONS if each.route]


def match(path: str) -> dict[str, tuple[Route, dict[str, Any]]]:
    """By verb, with the path's parameters."""
    found = ((route, route.pattern.fullmatch(path)) for route in ROUTES)
    return {
        route.verb: (route, {name: unquote(value) for name, value in parts.groupdict().items()})
        for route, parts in found
        if parts
    }


def parse_query(route: Route, query: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in query.split("&") if query):
        if route.takes_body or name in found or name not in route.fields:
            raise ServiceError("invalid_request", "an unknown or repeated parameter")
        found[name] = parse_value(route, name, value)
    return found


def parse_value(route: Route, name: str, value: str) -> object:
    """What does not have the canonical form stays text, which its field then refuses."""
    kind = _field_types(route.operation)[name]
    if kind is inspect.IntType and _CANONICAL.fullmatch(value):
        return int(value)
    return {"true": True, "false": False}.get(value) if kind is inspect.BoolType else unquote_plus(value)


def parse_body(route: Route, body: bytes) -> dict[str, Any]:
    try:
        given = bounded_json.parse(body.decode("utf-8-sig"))
        names = {spelling: name for name in route.fields for spelling in (name, camel(name))}
        return {names[key]: value for key, value in given.items()}
    except (ValueError, KeyError, AttributeError):
        raise ServiceError("invalid_request", "the body is no JSON object of known fields") from None


def build(route: Route, fields: dict[str, Any]) -> AnyRequest:
    try:
        return msgspec.convert(fields, route.operation)
    except msgspec.ValidationError as error:
        raise ServiceError("invalid_request", str(error)) from None


def encode(result: object) -> bytes:
    return msgspec.json.encode(in_camel_case(msgspec.to_builtins(result)))


@cache
def _field_types(operation: type[AnyRequest]) -> dict[str, type]:
    info = inspect.type_info(operation)
    assert isinstance(info, inspect.StructType)
    return {field.name: type(field.type) for field in info.fields}
