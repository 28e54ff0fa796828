"""The methods that an editor calls.

The SDK finds each by its name, and passes every field of the request as a keyword argument. `**_` takes the fields
that a method does not use.
"""

from collections.abc import Sequence
from typing import Any

import trio
from acp import schema

from synapse import __version__
from synapse.bridges.acp import choices
from synapse.bridges.acp.editor import Editor, open_editor
from synapse.bridges.acp.inputs import read_servers
from synapse.bridges.acp.session import EditorSession, find_listed
from synapse.client import Client, ServiceError, SessionRef, wire
from synapse.contract.values import new_id
from synapse.tasks import open_background

PAGE_SIZE = 100
CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
    ),
)


async def serve(client: Client, options: dict[str, Any]) -> None:
    """Serve until the editor hangs up. The options are fields of `SubmitTurn`, for every prompt."""
    async with open_editor() as editor, open_background() as nursery:
        await editor.serve(AcpAgent(client, editor, nursery, options))


class AcpAgent:
    """The agent's side of the protocol. It keeps the sessions that are open in the editor."""

    def __init__(self, client: Client, editor: Editor, nursery: trio.Nursery, options: dict[str, Any]) -> None:
        self._client = client
        self._editor = editor
        self._nursery = nursery
        self._model_of_new_sessions: str | None = options["model"]
        # Prompts name no model, so that a session keeps its own, whichever client chose it.
        self._options: dict[str, Any] = options | {"model": None}
        self._sessions: dict[str, EditorSession] = {}

    async def initialize(self, **_: object) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_capabilities=CAPABILITIES,
            agent_info=schema.Implementation(name="synapse", title="Synapse", version=__version__),
            auth_methods=[],
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[object], **_: object) -> schema.NewSessionResponse:
        """Open a session without creating it, so that it is listed only from its first prompt.

        Editors ask for a new session whenever their panel opens, and most of those stay empty.
        """
        ref = SessionRef(await self._project_id(cwd), new_id())
        await self._client.call(wire.sessions.OpenSession(ref))
        if self._model_of_new_sessions:
            await self._client.call(wire.sessions.RebindSession(ref, self._model_of_new_sessions))
        menus = await self._join(ref, cwd, mcp_servers, replay=False)
        return schema.NewSessionResponse(session_id=ref.thread_id, **menus)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[object], **_: object
    ) -> schema.LoadSessionResponse:
        ref = await self._reopen(cwd, session_id)
        menus = await self._join(ref, cwd, mcp_servers, replay=True)
        return schema.LoadSessionResponse(**menus)

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[object] | None, **_: object
    ) -> schema.ResumeSessionResponse:
        ref = await self._reopen(cwd, session_id)
        menus = await self._join(ref, cwd, mcp_servers or [], replay=False)
        return schema.ResumeSessionResponse(**menus)

    async def list_sessions(self, cwd: str | None, **_: object) -> schema.ListSessionsResponse:
        if cwd:
            folders = {await self._project_id(cwd): cwd}
        else:
            folders = await self._all_folders()
        found: list[schema.SessionInfo] = []
        for project_id, folder in folders.items():
            found += await self._sessions_of(project_id, folder)
        found.sort(key=lambda info: info.updated_at or "", reverse=True)
        return schema.ListSessionsResponse(sessions=found)

    async def close_session(self, session_id: str, **_: object) -> None:
        """Close it for this editor only, since other clients may be using it."""
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.cancel()
        session.leave()

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: object) -> schema.PromptResponse:
        return await self._session(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: object) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: object) -> None:
        session = self._session(session_id)
        session.mode = choices.read_mode(mode_id)
        await session.show_config_options()

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: object
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        match config_id, value:
            case "mode", str(mode_id):
                session.mode = choices.read_mode(mode_id)
                await session.show(schema.CurrentModeUpdate(current_mode_id=mode_id))
            case "model", str(model):
                await self._client.call(wire.sessions.RebindSession(session.ref, model))
            case _:
                raise ValueError(f"there is no option {config_id!r} that takes {value!r}")
        return schema.SetSessionConfigOptionResponse(config_options=[*await session.config_options()])

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise ServiceError("not_found", f"the session {session_id!r} is not open in this editor")
        return self._sessions[session_id]

    async def _project_id(self, cwd: str) -> str:
        project = await self._client.call(wire.projects.RegisterProject(cwd))
        return project.project_id

    async def _all_folders(self) -> dict[str, str]:
        """Return every project's folder, by the project's id."""
        folders: dict[str, str] = {}
        offset: int | None = 0
        while offset is not None:
            page = await self._client.call(wire.projects.ListProjects(PAGE_SIZE, offset))
            offset = page.next_offset
            folders |= {project.project_id: project.workspace_path for project in page.projects}
        return folders

    async def _sessions_of(self, project_id: str, folder: str) -> list[schema.SessionInfo]:
        found: list[schema.SessionInfo] = []
        offset: int | None = 0
        while offset is not None:
            page = await self._client.call(wire.sessions.ListSessions(project_id, PAGE_SIZE, offset))
            offset = page.next_offset
            for item in page.items:
                info = schema.SessionInfo(
                    session_id=item.thread_id, cwd=folder, title=item.title, updated_at=item.updated_at
                )
                found.append(info)
        return found

    async def _reopen(self, cwd: str, session_id: str) -> SessionRef:
        ref = SessionRef(await self._project_id(cwd), session_id)
        if await find_listed(self._client, ref):
            await self._client.call(wire.sessions.OpenSession(ref))
        else:
            # Opening would make up a session for any id. This refuses, unless it is open and still has no prompt.
            await self._client.call(wire.sessions.GetSession(ref))
        return ref

    async def _join(self, ref: SessionRef, cwd: str, servers: Sequence[object], *, replay: bool) -> dict[str, Any]:
        """Start following the session. Return its menus, as the fields that new, load and resume all reply with."""
        search_path = self._options["env"].get("PATH")
        options = self._options | {"mcp": read_servers(servers, search_path)}
        session = EditorSession(self._client, self._editor, self._nursery, ref, cwd, options)
        if earlier := self._sessions.pop(ref.thread_id, None):
            session.mode = earlier.mode
            earlier.leave()
        config_options = await session.config_options()
        await session.join(replay=replay)
        self._sessions[ref.thread_id] = session
        return {"modes": choices.mode_state(session.mode), "config_options": config_options}
