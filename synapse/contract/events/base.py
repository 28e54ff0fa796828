"""What all events have in common."""

from typing import ClassVar, Literal

from msgspec import Struct

Actor = Literal["user", "api_app", "agent", "scheduler", "system"]


class Payload(Struct):
    """The content of an event. Each subclass that sets `kind` is one kind of event."""

    kind: ClassVar[str]
    by: ClassVar[Actor] = "agent"  # This is who causes such an event, unless the log names someone else.


class Fragment(Payload):
    """A piece of a text that is still growing.

    Fragments of one stream merge while they wait to be written, and are pruned once the whole text is stored.
    """

    text: str

    @property
    def stream(self) -> str:
        """A key that all the fragments of one text share."""
        raise NotImplementedError


class Image(Struct, frozen=True):
    """A picture in a message. Its content is stored as an attachment of the session."""

    attachment_id: str
    name: str
    mime: str
    size: int


class Notice(Payload):
    """The user should know this, for example that a setting is ignored."""

    kind = "notice"
    by = "system"
    text: str
