"""What the agent needs of the session that it works in."""

from typing import Protocol

from synapse.agent.conversation import Conversation
from synapse.contract.events import Image, Payload


class TurnLog(Protocol):
    """A turn's access to its session's log, and to the few other things that are stored with it."""

    @property
    def conversation(self) -> Conversation: ...

    def emit(self, payload: Payload) -> None:
        """Append an event to the running turn. `conversation` reflects it at once."""

    async def flush(self) -> None:
        """Wait until all that was emitted is on disk."""

    async def keep_up(self) -> None:
        """Wait only if the disk has fallen far behind."""

    def is_allowed(self, grant: tuple[str, str]) -> bool:
        """Whether the user has answered "always" to this."""

    async def keep_image(self, name: str, mime: str, content: bytes) -> Image: ...

    async def image_content(self, image: Image) -> bytes: ...

    async def spent_today(self) -> float:
        """What the whole project has spent today, in US dollars."""
