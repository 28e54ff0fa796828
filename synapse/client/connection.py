"""Talking to the daemon, under Trio."""

import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from synapse.client.dialing import AnyPath, Target
from synapse.client.line import Line, OnOutage
from synapse.client.watch import Watch
from synapse.contract.errors import InvalidParams, ServiceError
from synapse.contract.events import Event
from synapse.contract.images import image_type
from synapse.contract.values import clip_bytes
from synapse.contract.wire import attachments
from synapse.contract.wire.events import EventFilter, ReadEvents, WatchEvents
from synapse.contract.wire.projects import RegisterProject
from synapse.contract.wire.request import R, Request, SessionRef
from synapse.contract.wire.runs import RunInfo
from synapse.contract.wire.sessions import CreateSession, OpenSession
from synapse.contract.wire.turns import SubmitTurn
from synapse.tasks import open_background


class Client:
    def __init__(self, line: Line) -> None:
        self._line = line

    async def call(self, request: Request[R]) -> R:
        """Raises `ServiceError` if the daemon refuses."""
        return await self._line.call(request)

    async def new_session(self, workspace: AnyPath, title: str | None = None) -> SessionRef:
        """Register the folder as a project, and create and open a session in it."""
        project = await self.call(RegisterProject(os.path.abspath(workspace)))
        session = (await self.call(CreateSession(project.project_id, title))).session
        await self.call(OpenSession(session))
        return session

    async def attach(self, session: SessionRef, content: bytes, name: str = "") -> str:
        """Upload a picture, and give the id for a turn's `attachment_refs`."""
        if not (mime := image_type(content)):
            raise InvalidParams(f"{name or 'the content'} is no PNG, JPEG, GIF, WebP or BMP image")
        ref = (await self.call(attachments.BeginAttachment(session, len(content), mime, clip_bytes(name, 240)))).ref
        for start in range(0, len(content), attachments.CHUNK_BYTES):
            await self.call(attachments.AppendAttachment(ref, start, content[start : start + attachments.CHUNK_BYTES]))
        await self.call(attachments.FinishAttachment(ref, len(content), mime))
        return ref.attachment_id

    async def read_events(self, request: ReadEvents) -> AsyncGenerator[list[Event], None]:
        """The stored events after the request's cursor, a page at a time."""
        while True:
            yield (page := await self.call(request)).events
            if not page.has_more:
                return
            request = replace(request, after=page.cursor.sequence)

    def watch(self, session: SessionRef, after: int = 0) -> AbstractAsyncContextManager[Watch]:
        """An open session's events after a cursor: stored ones, then live ones, until the session closes."""
        return self._watching(WatchEvents(session, after), until_ending=False)

    @asynccontextmanager
    async def run(self, request: SubmitTurn) -> AsyncIterator[Watch]:
        """Submit a turn and get its events, through its ending. Leaving early does not cancel it."""
        submitted = await self.call(request)
        only_this = WatchEvents(request.session, submitted.cursor, filter=EventFilter([], [submitted.turn_id]))
        async with self._watching(only_this, until_ending=True) as watch:
            yield watch

    @asynccontextmanager
    async def watch_run(self, run: RunInfo, kinds: Sequence[str] = ()) -> AsyncIterator[Watch]:
        """All its events, or those of some kinds, through its ending. The run must have its `detail`."""
        assert run.detail is not None
        request = WatchEvents(run.detail.session, run.detail.cursor, filter=EventFilter(list(kinds), [run.run_id]))
        async with AsyncExitStack() as stack:
            try:
                watch = await stack.enter_async_context(self._watching(request, until_ending=True))
            except ServiceError as error:
                if error.code != "not_found":
                    raise
                await self.call(OpenSession(request.session))
                watch = await stack.enter_async_context(self._watching(request, until_ending=True))
            yield watch

    @asynccontextmanager
    async def _watching(self, request: WatchEvents, *, until_ending: bool) -> AsyncIterator[Watch]:
        watch = Watch(self._line, request, until_ending=until_ending)
        try:
            await watch.subscribe()
            yield watch
        finally:
            watch.close()


@asynccontextmanager
async def connect(
    state_dir: AnyPath | None = None,
    *,
    token_file: AnyPath | None = None,
    url: str | None = None,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
    reconnect_s: float = 120,
    on_outage: OnOutage | None = None,
) -> AsyncIterator[Client]:
    """Connect to the daemon that holds the state directory or, with `url` and `token`, to any other.

    If the connection is lost later, calls and watches wait up to `reconnect_s` for a daemon, and then carry on.
    """
    async with open_background(patience_s=1) as nursery:
        line = Line(nursery, Target(state_dir, token_file, url, token, tls), reconnect_s, on_outage)
        await line.open()
        yield Client(line)
        line.close()
