"""Rewrites the manual's reference tables from the declarations in the code: `python -m tools.reference`.

A page asks for a table with the line `<!-- tools/reference.py: NAME -->`, where NAME is a key of `TABLES`. Each
function there yields the table's heading and then its rows.
"""

import re
from pathlib import Path

from synapse.agent.tools import BUILT_IN, MCP_TOOLS
from synapse.contract import events
from synapse.contract.spelling import camel
from synapse.contract.wire import METHODS
from synapse.contract.wire.request import Command, Permission
from synapse.runtime.transport.routes import ROUTES

DOCS = Path(__file__).parent.parent / "docs"
MARKER_AND_TABLE = re.compile(r"(?P<marker><!-- tools/reference\.py: (?P<name>\w+) -->\n)\n(?:\|.*\n)*")


def _as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def _docstring(declaration):
    return " ".join(declaration.__doc__.split())


def _methods():
    yield "Method", "Parameters", "Permission", "Effect"
    for name, operation in METHODS.items():
        title = f"`{name}` *" if issubclass(operation, Command) else f"`{name}`"
        fields = [field for field in operation.__struct_fields__ if field != "command_id"]
        yield title, _as_code(fields), f"`{operation.needs}`", _docstring(operation)


def _events():
    yield "Kind", "Payload", "Meaning"
    # The rows keep the order of the source, because a docstring may follow on from the one before it.
    for module in (events.run, events.model, events.tools, events.base):
        for payload in vars(module).values():
            if payload in events.PAYLOADS.values() and payload.__module__ == module.__name__:
                yield f"`{payload.kind}`", _as_code(payload.__struct_fields__), _docstring(payload)


def _routes():
    yield "Under `/api/v3`", "Query or body", "Permission", "Result"
    for route in dict.fromkeys(ROUTES):
        path = re.sub(r"(?<=\{)\w+", lambda parameter: camel(parameter[0]), route.path)
        fields = map(camel, route.fields) if route.takes_body else route.fields
        yield f"`{route.verb} {path}`", _as_code(fields), f"`{route.operation.needs}`", _docstring(route.operation)


def _permissions():
    yield "Permission", "Methods"
    for permission in Permission:
        methods = [name for name, operation in METHODS.items() if operation.needs is permission]
        yield f"`{permission}`", _as_code(methods)


def _tools():
    yield "Tool", "Arguments", "What the model is told"
    for tool in (*BUILT_IN.tools, *MCP_TOOLS.tools):
        yield f"`{tool.name}`", _as_code(tool.__struct_fields__), _docstring(tool).replace("*", r"\*")


TABLES = {"methods": _methods, "events": _events, "routes": _routes, "permissions": _permissions, "tools": _tools}


def _render_table(name):
    heading, *rows = TABLES[name]()
    rule = ["---"] * len(heading)
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, rule, *rows))


def refreshed(page):
    """Gives a page's text with each of its tables written anew."""
    return MARKER_AND_TABLE.sub(lambda found: f"{found['marker']}\n{_render_table(found['name'])}", page)


def main():
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
