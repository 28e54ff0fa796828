"""The nursery that every turn runs in, and the fair queue for a place in it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from synapse.tasks import Signal

STAGGER_ABOVE = 16  # running turns
START_SPACING_S = 0.003  # about what a start costs


class Candidate(Protocol):
    """A session that waits for a place."""

    def advance(self) -> None: ...


class TurnLimiter:
    """Runs at most a set number of turns at once. Of those that wait, projects take turns, and so do their sessions."""

    def __init__(self, nursery: trio.Nursery, limit: int) -> None:
        self.running = 0
        self.accepting = True
        self.suspending = False  # the daemon is stopping, and the next one is to go on with the turns that run
        self._nursery = nursery
        self._limit = limit
        self._waiting: dict[str, dict[Candidate, None]] = {}  # an ordered set for each project, the next first
        self._called: Candidate | None = None  # the one that is being given a free place right now
        self._ended = Signal()
        self._last_start = 0.0

    @property
    def waiting(self) -> int:
        return sum(len(sessions) for sessions in self._waiting.values())

    @property
    def room(self) -> int:
        return self._limit - self.running

    def admit(self, project_id: str, session: Candidate) -> bool:
        """Whether the session may start a turn now. If not, it is advanced once there is a place for it."""
        if session is self._called or (self.room > 0 and not self._waiting):
            return True
        self._waiting.setdefault(project_id, {})[session] = None
        return False

    def withdraw(self, project_id: str, session: Candidate) -> None:
        if sessions := self._waiting.get(project_id):
            sessions.pop(session, None)
            if not sessions:
                del self._waiting[project_id]

    def start(self, turn: Callable[[], Awaitable[None]], *, takes_place: bool) -> None:
        """A sub-agent takes no place, since it works in its parent's."""

        async def run() -> None:
            try:
                await turn()
            finally:
                if takes_place:
                    self.running -= 1
                self._fill_places()
                self._ended.notify()

        if takes_place:
            self.running += 1
        self._nursery.start_soon(run)

    async def stagger_start(self) -> None:
        """Space the starts of turns out, since hundreds in one round of the event loop would stall every stream."""
        now = trio.current_time()
        if self.running <= STAGGER_ABOVE:
            self._last_start = now
            return
        self._last_start = max(now, self._last_start + START_SPACING_S)
        if self._last_start > now:
            await trio.sleep_until(self._last_start)

    async def drain(self) -> None:
        """Wait until no turn is running, and from that instant accept no more."""
        while self.running:
            await self._ended.wait()
        self.accepting = False

    def _fill_places(self) -> None:
        while self._waiting and self.room > 0 and self.accepting:
            self._called = self._take_next()
            self._called.advance()
            self._called = None

    def _take_next(self) -> Candidate:
        project_id = next(iter(self._waiting))
        sessions = self._waiting.pop(project_id)
        session = next(iter(sessions))
        del sessions[session]
        if sessions:
            self._waiting[project_id] = sessions  # now behind the other projects
        return session
