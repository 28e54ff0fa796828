"""Turns the parts of an HTTP request into a request object, and a result into JSON. It does no I/O.

An operation is served over HTTP if its class declares a `route`, such as "GET /projects/{project_id}/runs". The fields
that the path does not hold come from the query or, for a POST, from a JSON body.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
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

# The error codes that each status stands for.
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

_CANONICAL_INTEGER = re.compile("0|[1-9][0-9]{0,17}")  # no sign, space, leading zero, fraction or exponent
_BOOLEANS = {"true": True, "false": False}


def status_of(code: str) -> int:
    """Give the HTTP status for an error's code. One that is not listed counts as a conflict."""
    for status, codes in STATUSES.items():
        if code in codes:
            return status
    return 409


@dataclass(frozen=True)
class Route:
    """Where one operation is served over HTTP."""

    operation: type[AnyRequest]
    verb: str
    path: str  # as it was declared: without the prefix, and with each field's name in braces
    pattern: re.Pattern[str]  # matches a whole path, with a named group for each of those fields

    @cached_property
    def fields(self) -> list[str]:
        """The fields that go in the query or the body. `command_id` goes in a header."""
        elsewhere = {*self.pattern.groupindex, "command_id"}
        return [name for name in self.operation.__struct_fields__ if name not in elsewhere]

    @property
    def takes_body(self) -> bool:
        return self.verb == "POST" and bool(self.fields)

    @property
    def success_status(self) -> int:
        return 202 if self.verb == "POST" else 200


@dataclass(frozen=True)
class RouteMatch:
    """A route that fits a path, with the fields that the path holds."""

    route: Route
    path_fields: dict[str, str]

    @property
    def project_id(self) -> str | None:
        return self.path_fields.get("project_id")


def _route_of(operation: type[AnyRequest]) -> Route:
    verb, path = operation.route.split()
    with_groups = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]*)", path)
    return Route(operation, verb, path, re.compile(PREFIX + with_groups))


ROUTES = [_route_of(operation) for operation in OPERATIONS if operation.route]


def match(path: str) -> dict[str, RouteMatch]:
    """Give the routes that fit the path, by their verbs."""
    matches = {}
    for route in ROUTES:
        found = route.pattern.fullmatch(path)
        if found:
            path_fields = {name: unquote(value) for name, value in found.groupdict().items()}
            matches[route.verb] = RouteMatch(route, path_fields)
    return matches


def parse_query(route: Route, query: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if not query:
        return fields
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if route.takes_body or name in fields or name not in route.fields:
            raise ServiceError("invalid_request", "an unknown or repeated parameter")
        fields[name] = parse_value(route, name, value)
    return fields


def parse_value(route: Route, name: str, value: str) -> object:
    """Convert a parameter to its field's type. A value that is not in canonical form is left for `build` to refuse."""
    field_type = _field_types(route.operation)[name]
    if field_type is inspect.IntType and _CANONICAL_INTEGER.fullmatch(value):
        return int(value)
    if field_type is inspect.BoolType and value in _BOOLEANS:
        return _BOOLEANS[value]
    return unquote_plus(value)


def parse_body(route: Route, body: bytes) -> dict[str, Any]:
    """Give the fields of a JSON object, whose keys may be in camel case or in snake case."""
    field_of_key = {key: name for name in route.fields for key in (name, camel(name))}
    try:
        given = bounded_json.parse(body.decode("utf-8-sig"))
    except ValueError:
        raise ServiceError("invalid_request", "the body is not JSON") from None
    if not isinstance(given, dict) or not given.keys() <= field_of_key.keys():
        raise ServiceError("invalid_request", "the body is not an object of known fields")
    return {field_of_key[key]: value for key, value in given.items()}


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
