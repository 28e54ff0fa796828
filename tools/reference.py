"""Rewrites the manual's reference tables from the declarations: `python -m tools.reference`."""

import re
from pathlib import Path

from synapse.agent.tools import BUILT_IN, MCP_TOOLS
from synapse.contract import events
from synapse.contract.spelling import camel
from synapse.contract.wire import METHODS
from synapse.contract.wire.request import Command, Permission
from synapse.runtime.transport.routes import ROUTES

DOCS = Path(__file__).parent.parent / "docs"


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _meaning(declared):
    return " ".join(declared.__doc__.split())


def _methods():
    yield "Method", "Parameters", "Permission", "Effect"
    for name, each in METHODS.items():
        fields = (field for field in each.__struct_fields__ if field != "command_id")
        yield f"`{name}`" + " *" * issubclass(each, Command), _code(fields), f"`{each.needs}`", _meaning(each)


def _events():
    yield "Kind", "Payload", "Meaning"
    for module in (events.run, events.model, events.tools, events.base):  # each docstring follows on from the last
        for each in vars(module).values():
            if each in events.PAYLOADS.values() and each.__module__ == module.__name__:
                yield f"`{each.kind}`", _code(each.__struct_fields__), _meaning(each)


def _routes():
    yield "Under `/api/v3`", "Query or body", "Permission", "Result"
    for route in dict.fromkeys(ROUTES):
        path = re.sub(r"(?<=\{)\w+", lambda name: camel(name[0]), route.path)
        fields = map(camel, route.fields) if route.takes_body else route.fields
        yield f"`{route.verb} {path}`", _code(fields), f"`{route.operation.needs}`", _meaning(route.operation)


def _permissions():
    yield "Permission", "Methods"
    for permission in Permission:
        yield f"`{permission}`", _code(name for name, each in METHODS.items() if each.needs is permission)


def _tools():
    yield "Tool", "Arguments", "What the model is told"
    for each in (*BUILT_IN.tools, *MCP_TOOLS.tools):
        yield f"`{each.name}`", _code(each.__struct_fields__), _meaning(each).replace("*", r"\*")


TABLES = {"methods": _methods, "events": _events, "routes": _routes, "permissions": _permissions, "tools": _tools}


def _table(found):
    head, *rows = TABLES[found[2]]()
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
    return f"{found[1]}\n{lines}"


def refreshed(page):
    """The table under each `<!-- tools/reference.py: NAME -->` is written anew."""
    return re.sub(r"(<!-- tools/reference\.py: (\w+) -->\n)\n(?:\|.*\n)*", _table, page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
