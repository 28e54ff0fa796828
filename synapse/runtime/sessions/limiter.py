"""The scope that every turn runs in, and the fair queue for a place in it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from synapse.tasks import Signal

FEW = 16
START_SPACING_S = 0.003  # about what a start costs


class Candidate(Protocol):
    def advance(self) -> None: ...


class Turns:
    def __init__(self, nursery: trio.Nursery, limit: int) -> None:
        self._nursery, self._limit = nursery, limit
        self._waiting: dict[str, dict[Candidate, None]] = {}  # by project; both in the order of their turn
        self._admitted: Candidate | None = None
        self._ended = Signal()
        self._last_start = 0.0
        self.running = 0
        self.accepting = True
        self.suspending = False  # the daemon is stopping, and the next is to go on with what runs

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def room(self) -> int:
        return self._limit - self.running

    def withdraw(self, project_id: str, session: Candidate) -> None:
        if sessions := self._waiting.get(project_id):
            sessions.pop(session, None)
            if not sessions:
                del self._waiting[project_id]

    def admit(self, project_id: str, session: Candidate) -> bool:
        """If there is no room, it is advanced when its turn comes. Projects take turns, as do their sessions."""
        if session is self._admitted or (self.running < self._limit and not self._waiting):
            return True
        self._waiting.setdefault(project_id, {})[session] = None
        return False

    def start(self, turn: Callable[[], Awaitable[None]], *, counted: bool) -> None:
        """A sub-agent is not counted: it works in its parent's place."""

        async def run() -> None:
            try:
                await turn()
            finally:
                self.running -= counted
                self._serve_waiting()
                self._ended.notify()

        self.running += counted
        self._nursery.start_soon(run)

    async def stagger_start(self) -> None:
        """Hundreds that began in one round of the event loop would stall every running stream."""
        self._last_start = max(now := trio.current_time(), self._last_start + START_SPACING_S)
        if self.running <= FEW:
            self._last_start = now
        elif self._last_start > now:
            await trio.sleep_until(self._last_start)

    async def drain(self) -> None:
        """Wait until no turn is running, and from that instant accept no more."""
        while self.running:
            await self._ended.wait()
        self.accepting = False

    def _serve_waiting(self) -> None:
        while self._waiting and self.running < self._limit and self.accepting:
            sessions = self._waiting.pop(project_id := next(iter(self._waiting)))
            del sessions[session := next(iter(sessions))]
            if sessions:
                self._waiting[project_id] = sessions
            self._admitted = session
            session.advance()
            self._admitted = None
