"""Finding the project or the session that the user means."""

from pathlib import Path

import click

from synapse.cli.options import valid_text
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SessionRef, wire
from synapse.contract.values import new_id

PAGE_SIZE = 100
MAX_SEARCH_CHARS = 200


async def project_of(client: Client, workspace: Path) -> str:
    """Return the id of the folder's project, and register it if it is new.

    A scoped credential may not register projects. If it can see only one, that is used whatever the folder.
    """
    try:
        project = await client.call(wire.projects.RegisterProject(valid_text(workspace)))
    except ServiceError as error:
        if error.code != "permission_denied":
            raise
        visible = (await client.call(wire.projects.SummariseProjects(PAGE_SIZE))).projects
        if len(visible) > 1:
            visible = [each for each in visible if each.workspace_path == str(workspace)]
        if len(visible) != 1:
            raise
        return visible[0].project_id
    return project.project_id


async def all_sessions(
    client: Client, project_id: str, text: str = "", limit: int = 100_000
) -> list[wire.sessions.Item]:
    """Return the project's sessions that match the text, latest first."""
    items: list[wire.sessions.Item] = []
    while len(items) < limit:
        wanted = min(PAGE_SIZE, limit - len(items))
        page = await client.call(wire.sessions.SearchSessions(project_id, limit=wanted, offset=len(items), text=text))
        items += page.items
        if page.next_offset is None:
            break
    return items


async def find_session(client: Client, workspace: Path, given: str) -> tuple[SessionRef, wire.sessions.Item]:
    """Find the session with this id, or else the only one whose id starts with it."""
    project_id = await project_of(client, workspace)
    given = valid_text(given)
    candidates = await all_sessions(client, project_id, given[:MAX_SEARCH_CHARS])
    found = [item for item in candidates if item.thread_id == given]
    if not found:
        found = [item for item in candidates if item.thread_id.startswith(given)]
    if not found:
        raise ServiceError("not_found", f"{workspace} has no session {given!r}; see `synapse sessions`")
    if len(found) > 1 or not given:
        raise ServiceError("not_found", f"several sessions start with {given!r}; see `synapse sessions`")
    return SessionRef(project_id, found[0].thread_id), found[0]


def check_session_options(session_id: str | None, latest: bool) -> None:
    if session_id is not None and latest:
        raise click.UsageError("Give --session or --continue, not both.")


async def choose_session(client: Client, workspace: Path, session_id: str | None, latest: bool) -> SessionRef:
    """Choose the session for a prompt: the one that `--session` names, the latest for `--continue`, or a new one."""
    if Path.home().resolve().is_relative_to(workspace):
        tell("The project is your whole home folder, so the agent can change ~/.bashrc. Name one with -w.", fg="yellow")
    if session_id is not None:
        session, _ = await find_session(client, workspace, session_id)
        return session
    project_id = await project_of(client, workspace)
    if not latest:
        return SessionRef(project_id, new_id())
    page = await client.call(wire.sessions.ListSessions(project_id, limit=1))
    if not page.items:
        raise ServiceError("not_found", f"{workspace} has no session to continue; leave out --continue")
    return SessionRef(project_id, page.items[0].thread_id)
