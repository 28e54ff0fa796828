"""The client that programs use under Trio."""

import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from synapse.client.dialing import AnyPath, DialOptions
from synapse.client.reconnecting import OnOutage, Reconnector
from synapse.client.watch import Watch
from synapse.contract.errors import InvalidParams, ServiceError
from synapse.contract.events import Event
from synapse.contract.images import image_type
from synapse.contract.values import clip_bytes
from synapse.contract.wire.attachments import CHUNK_BYTES, AppendAttachment, BeginAttachment, FinishAttachment
from synapse.contract.wire.events import EventFilter, ReadEvents, WatchEvents
from synapse.contract.wire.projects import RegisterProject
from synapse.contract.wire.request import R, Request, SessionRef
from synapse.contract.wire.runs import RunInfo
from synapse.contract.wire.sessions import CreateSession, OpenSession
from synapse.contract.wire.turns import SubmitTurn
from synapse.tasks import open_background

MAX_PICTURE_NAME_BYTES = 240


class Client:
    """A typed client of the daemon, as `connect` gives it. Several tasks may share one."""

    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector

    async def call(self, request: Request[R]) -> R:
        """Perform any operation, and return its typed result. Raises `ServiceError` if the daemon refuses."""
        return await self._reconnector.call(request)

    async def new_session(self, workspace: AnyPath, title: str | None = None) -> SessionRef:
        """Register the folder as a project, and create and open a session in it."""
        project = await self.call(RegisterProject(os.path.abspath(workspace)))
        created = await self.call(CreateSession(project.project_id, title))
        await self.call(OpenSession(created.session))
        return created.session

    async def attach(self, session: SessionRef, content: bytes, name: str = "") -> str:
        """Upload a picture, and return its id for a prompt's `attachment_refs`."""
        mime = image_type(content)
        if not mime:
            raise InvalidParams(f"{name or 'the content'} is no PNG, JPEG, GIF, WebP or BMP image")
        begun = await self.call(BeginAttachment(session, len(content), mime, clip_bytes(name, MAX_PICTURE_NAME_BYTES)))
        for start in range(0, len(content), CHUNK_BYTES):
            await self.call(AppendAttachment(begun.ref, start, content[start : start + CHUNK_BYTES]))
        await self.call(FinishAttachment(begun.ref, len(content), mime))
        return begun.ref.attachment_id

    async def read_events(self, request: ReadEvents) -> AsyncGenerator[list[Event], None]:
        """Yield the stored events after the request's cursor, a page at a time. A filter may leave a page empty."""
        while True:
            page = await self.call(request)
            yield page.events
            if not page.has_more:
                return
            request = replace(request, after=page.cursor.sequence)

    def watch(self, session: SessionRef, after: int = 0) -> AbstractAsyncContextManager[Watch]:
        """Watch an open session's events after a cursor: stored ones, then live ones, until the session closes."""
        return self._open_watch(WatchEvents(session, after), until_ending=False)

    @asynccontextmanager
    async def run(self, request: SubmitTurn) -> AsyncIterator[Watch]:
        """Submit a prompt and watch its run's events, through its ending. Leaving early does not cancel the run."""
        submitted = await self.call(request)
        only_this_run = EventFilter(kinds=[], turn_ids=[submitted.turn_id])
        watch_request = WatchEvents(request.session, submitted.cursor, filter=only_this_run)
        async with self._open_watch(watch_request, until_ending=True) as watch:
            yield watch

    @asynccontextmanager
    async def watch_run(self, run: RunInfo, kinds: Sequence[str] = ()) -> AsyncIterator[Watch]:
        """Watch all of a run's events, or those of some kinds, through its ending. The run must have its `detail`.

        Its session is opened only if it is closed, since a caller that may only read cannot open one.
        """
        assert run.detail is not None
        only_this_run = EventFilter(kinds=list(kinds), turn_ids=[run.run_id])
        request = WatchEvents(run.detail.session, run.detail.cursor, filter=only_this_run)
        async with AsyncExitStack() as stack:
            try:
                watch = await stack.enter_async_context(self._open_watch(request, until_ending=True))
            except ServiceError as error:
                if error.code != "not_found":
                    raise
                await self.call(OpenSession(request.session))
                watch = await stack.enter_async_context(self._open_watch(request, until_ending=True))
            yield watch

    @asynccontextmanager
    async def _open_watch(self, request: WatchEvents, *, until_ending: bool) -> AsyncIterator[Watch]:
        watch = Watch(self._reconnector, request, until_ending=until_ending)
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
    `on_outage` is awaited before each attempt to reconnect, with the seconds that the outage has lasted.
    """
    options = DialOptions(state_dir, token_file, url, token, tls)
    async with open_background(grace_s=1) as nursery:
        reconnector = Reconnector(nursery, options, reconnect_s, on_outage)
        await reconnector.connect()
        yield Client(reconnector)
        reconnector.close()
