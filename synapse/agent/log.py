"""What the agent needs of the session that it works in."""

from collections.abc import Container
from typing import Protocol

from synapse.agent.conversation import Conversation
from synapse.contract.events import Image, Payload


class Journal(Protocol):
    @property
    def conversation(self) -> Conversation: ...

    @property
    def allowances(self) -> Container[tuple[str, str]]:
        """The grants that the user has given for good."""

    async def keep_image(self, name: str, mime: str, content: bytes) -> Image: ...

    async def image_content(self, image: Image) -> bytes: ...

    async def spent_today(self) -> float:
        """By the whole project, in US dollars."""

    def emit(self, payload: Payload) -> None:
        """Append to the running turn. `conversation` reflects it at once."""

    async def flush(self) -> None:
        """Wait until all that was emitted is on disk."""

    async def keep_up(self) -> None:
        """Wait only if the disk has fallen far behind."""
