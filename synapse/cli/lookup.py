"""Finding the project or session that a command means."""

from pathlib import Path

from synapse.cli.options import valid_text
from synapse.cli.render.terminal import tell
from synapse.client import Client, ServiceError, SessionRef, wire
from synapse.contract.values import new_id


async def project_of(client: Client, workspace: Path) -> str:
    """A credential of one project works on that, whatever the folder."""
    try:
        return (await client.call(wire.projects.RegisterProject(valid_text(workspace)))).project_id
    except ServiceError as error:
        if error.code != "permission_denied":
            raise
        own = (await client.call(wire.projects.SummariseProjects(100))).projects
        if len(own := [each for each in own if len(own) == 1 or each.workspace_path == str(workspace)]) != 1:
            raise
        return own[0].project_id


async def all_sessions(
    client: Client, project_id: str, text: str = "", limit: int = 100_000
) -> list[wire.sessions.Item]:
    items: list[wire.sessions.Item] = []
    while len(items) < limit:
        page = await client.call(
            wire.sessions.SearchSessions(project_id, min(100, limit - len(items)), len(items), text)
        )
        items += page.items
        if page.next_offset is None:
            break
    return items


async def find_session(client: Client, workspace: Path, given: str) -> tuple[SessionRef, wire.sessions.Item]:
    """The session with this id, or the only one whose id starts so."""
    project_id, given = await project_of(client, workspace), valid_text(given)
    found = [item for item in await all_sessions(client, project_id, given[:200]) if item.thread_id.startswith(given)]
    found = [item for item in found if item.thread_id == given] or found
    if len(found) != 1 or not given:
        problem = "several sessions start with" if found else f"{workspace} has no session"
        raise ServiceError("not_found", f"{problem} {given!r}; see `synapse sessions`")
    return SessionRef(project_id, found[0].thread_id), found[0]


async def choose_session(client: Client, workspace: Path, given: str | None, latest: bool) -> SessionRef:
    if Path.home().resolve().is_relative_to(workspace):
        tell("The project is your whole home folder, so the agent can change ~/.bashrc. Name one with -w.", fg="yellow")
    if given is not None:
        return (await find_session(client, workspace, given))[0]
    project_id = await project_of(client, workspace)
    if not latest:
        return SessionRef(project_id, new_id())
    if items := (await client.call(wire.sessions.ListSessions(project_id, limit=1))).items:
        return SessionRef(project_id, items[0].thread_id)
    raise ServiceError("not_found", f"{workspace} has no session to continue; leave out --continue")
