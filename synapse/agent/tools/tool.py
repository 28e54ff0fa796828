"""A tool is a class. Its docstring is what the model reads, its fields are the arguments, and an instance is a call."""

import inspect
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

import msgspec

from synapse.agent.context import ToolContext
from synapse.agent.policy import Effect
from synapse.contract.errors import ToolError
from synapse.contract.events import Category, Image, KnownFile
from synapse.models.messages import ToolSpec


class Assessment(NamedTuple):
    """What a call would do. The mode judges its effect, and an "always" answer covers its subject."""

    subject: str
    effect: Effect


@dataclass(frozen=True)
class Invocation:
    """A call as it was assessed, with its id within the turn."""

    item_id: str
    subject: str
    effect: Effect


@dataclass(frozen=True)
class Result:
    """What came of a call."""

    output: str  # for the model
    diff: str | None = None
    known: KnownFile | None = None
    images: Sequence[Image] = ()
    instructions: Mapping[str, str] = field(default_factory=dict)  # of the folders that it worked in


class Tool(msgspec.Struct):
    """The base of every tool. Each method that takes the context can raise ToolError, which fails the call."""

    name: ClassVar[str]
    category: ClassVar[Category] = "other"
    section: ClassVar[str] = ""  # if set, the tool is offered only once the system prompt has this section
    flushes_itself: ClassVar[bool] = False  # it waits for its start to be stored, and prepares meanwhile

    def subject(self) -> str:
        """What the call acts on, as the user is shown it, if its arguments alone tell."""
        return ""

    async def assess(self, context: ToolContext) -> Assessment:
        """A tool that does more than read must override this."""
        return Assessment(self.subject(), "read")

    async def preview(self, context: ToolContext, invocation: Invocation) -> str | None:
        """The diff that the call would make now."""
        return None

    async def run(self, context: ToolContext, invocation: Invocation) -> Result:
        raise NotImplementedError


@dataclass(frozen=True)
class ToolSet:
    """Some tools. A module registers its own as one of these, and the model is offered those of all modules."""

    tools: Sequence[type[Tool]]

    def specs(self, sections: Container[str]) -> list[ToolSpec]:
        """The tools to offer a model that has been told these sections."""
        return [_spec(tool) for tool in self.tools if not tool.section or tool.section in sections]

    def parse(self, name: str, arguments: dict[str, Any]) -> Tool:
        tool = next((each for each in self.tools if each.name == name), None)
        if tool is None:
            names = ", ".join(each.name for each in self.tools)
            raise ToolError(f"There is no tool {name!r}. Use one of: {names}.")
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
    description = " ".join(inspect.cleandoc(tool.__doc__ or "").split())
    return ToolSpec(tool.name, description, parameters)
