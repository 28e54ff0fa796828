"""A tool is a class: its docstring is what the model reads, its fields are the arguments."""

import inspect
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import msgspec

from synapse.agent.context import ToolContext
from synapse.contract.errors import ToolError
from synapse.contract.events import Category, Image, KnownFile
from synapse.models.messages import ToolSpec
from synapse.workspace.paths import PathBoundary

Effect = Literal[
    "read", "edit", "edit-control-file", "command", "command-outside", "fetch", "mcp", "mcp-allowed", "delegate"
]


@dataclass(frozen=True)
class Result:
    output: str
    diff: str | None = None
    known: KnownFile | None = None
    images: Sequence[Image] = ()


class Tool(msgspec.Struct):
    name: ClassVar[str]
    category: ClassVar[Category] = "other"
    section: ClassVar[str] = ""  # it is offered only once the model has been told of this
    flushes_itself: ClassVar[bool] = False  # it prepares while its start is being stored

    def subject(self, workspace: PathBoundary) -> str:
        """What the call acts on, as the user is shown it. Raises ToolError if it may not."""
        raise NotImplementedError

    async def effect(self, context: ToolContext) -> Effect:
        return "read"

    async def preview(self, context: ToolContext) -> str | None:
        """The diff that it would make now. Raises ToolError if it would fail."""
        return None

    async def run(self, context: ToolContext, item_id: str) -> Result:
        raise NotImplementedError


@dataclass(frozen=True)
class ToolSet:
    tools: Sequence[type[Tool]]

    def specs(self, sections: Container[str]) -> list[ToolSpec]:
        return [_spec(tool) for tool in self.tools if not tool.section or tool.section in sections]

    def parse(self, name: str, arguments: dict[str, Any]) -> Tool:
        tool = next((tool for tool in self.tools if tool.name == name), None)
        if tool is None:
            raise ToolError(f"There is no tool {name!r}. Use one of: {', '.join(t.name for t in self.tools)}.")
        # Models write null for "not given" and "5" for 5. Neither is ambiguous.
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            return msgspec.convert(given, tool, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments: {error}. {name} takes {', '.join(tool.__struct_fields__)}.") from None


@cache
def _spec(tool: type[Tool]) -> ToolSpec:
    _, components = msgspec.json.schema_components([tool])
    schema = components[tool.__name__]
    parameters = {key: schema[key] for key in ("type", "properties", "required")}
    return ToolSpec(tool.name, " ".join(inspect.cleandoc(tool.__doc__ or "").split()), parameters)
