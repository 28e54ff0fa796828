"""The OpenAPI document and the wire's JSON Schema, both made from the operations' declarations."""

import inspect
import re
from functools import cache
from typing import Any

import msgspec

from synapse import __version__
from synapse.contract.events import PAYLOADS, Event
from synapse.contract.spelling import camel
from synapse.contract.wire import METHODS
from synapse.contract.wire.connection import METHOD_PREFIX
from synapse.contract.wire.request import Command, result_type
from synapse.contract.wire.runs import StreamRun
from synapse.runtime.transport.routes import PREFIX, ROUTES, STATUSES, Route

Schema = dict[str, Any]


@cache
def wire_schema() -> bytes:
    """Give a JSON Schema with each method's params and result, and each event's payload."""
    requests = list(METHODS.values())
    results = [result_type(request) for request in requests]
    types = [*requests, *results, *PAYLOADS.values(), Event]
    schemas, definitions = msgspec.json.schema_components(types)
    schema_of = dict(zip(types, schemas, strict=True))
    methods = {}
    for name, request in METHODS.items():
        methods[METHOD_PREFIX + name] = {
            "permission": request.needs,
            "params": schema_of[request],
            "result": schema_of[result_type(request)],
        }
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Synapse wire protocol, version 1",
        "methods": methods,
        "event": schema_of[Event],
        "payloads": {kind: schema_of[payload] for kind, payload in PAYLOADS.items()},
        "$defs": definitions,
    }
    return msgspec.json.encode(_with_portable_patterns(document))


@cache
def openapi() -> bytes:
    """Give the OpenAPI document of the HTTP API."""
    results = [result_type(route.operation) for route in ROUTES]
    schemas, components = msgspec.json.schema_components(results, ref_template="#/components/schemas/{name}")
    paths: Schema = {}
    for route, result in zip(ROUTES, schemas, strict=True):
        path = PREFIX + re.sub(r"\{\w+\}", lambda field: camel(field[0]), route.path)
        paths.setdefault(path, {})[route.verb.lower()] = _describe(route, result)
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Synapse", "version": __version__},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": {name: _in_camel_case(schema) for name, schema in components.items()},
        },
    }
    return msgspec.json.encode(_with_portable_patterns(document))


def _describe(route: Route, result: Schema) -> Schema:
    """Give OpenAPI's description of one operation."""
    operation = route.operation
    _, definitions = msgspec.json.schema_components([operation])
    declared = definitions[operation.__name__]
    fields = {name: _without_empty_default(schema) for name, schema in declared["properties"].items()}
    summary = " ".join(inspect.cleandoc(operation.__doc__ or "").split())
    described: Schema = {"operationId": operation.method, "parameters": _parameters(route, fields)}
    if route.takes_body:
        described["requestBody"] = _request_body(route, fields, declared["required"])
    described["description"] = f"{summary} It needs `{operation.needs}`."
    described["responses"] = _responses(route, result)
    return described


def _parameters(route: Route, fields: dict[str, Schema]) -> list[Schema]:
    parameters: list[Schema] = []
    for name in route.pattern.groupindex:
        parameters.append({"name": camel(name), "in": "path", "required": True, "schema": fields[name]})
    if not route.takes_body:
        for name in route.fields:
            parameters.append({"name": name, "in": "query", "schema": _without_null(fields[name])})
    if issubclass(route.operation, Command):
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": fields["command_id"]})
    if route.operation is StreamRun:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": fields["after"]})
    return parameters


def _request_body(route: Route, fields: dict[str, Schema], required: list[str]) -> Schema:
    body = {
        "type": "object",
        "properties": {name: fields[name] for name in route.fields},
        "required": [name for name in required if name in route.fields],
        "additionalProperties": False,
    }
    return {"required": True, "content": _json_content(_in_camel_case(body))}


def _responses(route: Route, result: Schema) -> Schema:
    responses: Schema = {}
    if route.operation is StreamRun:
        responses["200"] = {"description": "The events", "content": {"text/event-stream": {}}}
        responses["204"] = {"description": "The run has ended, and there are no later events"}
    else:
        responses[str(route.success_status)] = {"description": "Done", "content": _json_content(result)}
    for status, codes in STATUSES.items():
        error = {"type": "object", "properties": {"code": {"enum": codes}}, "required": ["code"]}
        responses[str(status)] = {"description": ", ".join(codes), "content": _json_content(error)}
    return responses


def _json_content(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def _without_empty_default(schema: Schema) -> Schema:
    """Drop a default that only stands for "left out", since a client may not send it."""
    if schema.get("default") in ("", None):
        return {key: value for key, value in schema.items() if key != "default"}
    return schema


def _without_null(schema: Schema) -> Schema:
    """Give the `X` of `X | None`, since a query cannot say null."""
    alternatives: list[Schema] = schema.get("anyOf", [schema])
    return alternatives[0]


def _in_camel_case(schema: Schema) -> Schema:
    if "properties" not in schema:
        return schema
    properties = {camel(name): each for name, each in schema["properties"].items()}
    required = [camel(name) for name in schema["required"]]
    return schema | {"properties": properties, "required": required}


def _with_portable_patterns(value: Any) -> Any:
    """Translate each pattern from Python's syntax to JavaScript's, which JSON Schema uses.

    Only the mark for the very end of the text differs: there, a plain `$` already means that.
    """
    if isinstance(value, list):
        return [_with_portable_patterns(each) for each in value]
    if not isinstance(value, dict):
        return value
    translated = {key: _with_portable_patterns(each) for key, each in value.items()}
    if isinstance(value.get("pattern"), str):
        translated["pattern"] = value["pattern"].replace(r"\Z", "$")
    return translated
