"""Projects, with their trust, models and skills, and the daemon's own diagnosis."""

from typing import get_args

from msgspec.structs import replace

from synapse.contract import workspace_port as port
from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.runs import Effort, Endpoint
from synapse.contract.wire import projects as wire
from synapse.contract.wire.daemon import Diagnose, Diagnosis
from synapse.contract.wire.request import Permission, next_offset
from synapse.contract.workspace_port import WorkspacePort
from synapse.models.providers import api_key, default_alias, describe
from synapse.runtime.composition import Diagnostics
from synapse.runtime.placement import Placement
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.manager import RuntimeManager
from synapse.store.store import Store
from synapse.store.tables.rows import ProjectRow

_IMAGE_INPUT = {None: "auto", True: "yes", False: "no"}

operations = Operations()


@operations.handler
async def list_projects(
    request: wire.ListProjects, caller: Principal, store: Store, workspaces: WorkspacePort
) -> wire.ProjectPage:
    rows, total = await _visible(caller, store, request.limit, request.offset)
    return wire.ProjectPage(await _describe(rows, workspaces), next_offset(request.offset, len(rows), total), total)


@operations.handler
async def summarise(request: wire.SummariseProjects, caller: Principal, store: Store) -> wire.ProjectSummaries:
    rows, total = await _visible(caller, store, request.limit, request.offset)
    shows_paths = caller.holds(Permission.PROJECT_READ)
    projects = [wire.ProjectSummary(row.id, row.created_us // 1000, row.path if shows_paths else None) for row in rows]
    return wire.ProjectSummaries(projects, next_offset(request.offset, len(rows), total))


@operations.handler
async def register(
    request: wire.RegisterProject, store: Store, workspaces: WorkspacePort, placement: Placement
) -> wire.Project:
    project = None
    if placement.is_shared:  # a known project's folder may be on another node's disk
        project = await store.project_at(request.workspace_path)
    if project is None:
        project = await store.register_project(await workspaces.call(port.ResolveFolder(request.workspace_path)))
    await placement.note_project(project, workspaces)
    [described] = await _describe([project], workspaces)
    return described


@operations.locator
async def locate_folder(request: wire.GetTrust | wire.SetTrust | wire.ListSkills) -> Destination:
    return Destination(needs_folder=request.project_id is not None)


@operations.handler
async def get_trust(request: wire.GetTrust, manager: RuntimeManager) -> wire.Trust:
    settings = await manager.settings()
    return wire.Trust(settings.requested, settings.fingerprint, trusted=not settings.ignored)


@operations.handler
async def set_trust(request: wire.SetTrust, manager: RuntimeManager, store: Store) -> wire.Trust:
    if request.fingerprint:
        settings = await manager.settings()
        if request.fingerprint != settings.fingerprint:
            raise ServiceError("conflict", "the project's settings have changed since they were shown")
    manager.trust(request.fingerprint)
    await store.flush()
    return await get_trust(wire.GetTrust(request.project_id), manager)


@operations.handler
async def list_models(request: wire.ListModels, manager: RuntimeManager) -> wire.Models:
    settings = (await manager.settings()).effective
    default = default_alias(settings)
    aliases = list(settings.models)
    if default and default not in aliases:
        aliases.append(default)
    models = [_model_info(describe(settings, alias), default) for alias in aliases]
    return wire.Models(default or "", models, list(get_args(Effort)))


@operations.handler
async def list_skills(request: wire.ListSkills, store: Store, workspaces: WorkspacePort) -> wire.Skills:
    project = await store.project(request.project_id) if request.project_id else None
    return await workspaces.call(port.FindSkills(project.path if project else None))


@operations.handler
async def diagnose(request: Diagnose, diagnostics: Diagnostics, placement: Placement) -> Diagnosis:
    return replace(diagnostics.diagnose(), nodes=placement.nodes())


async def _visible(caller: Principal, store: Store, limit: int, offset: int) -> tuple[list[ProjectRow], int]:
    """A page of the projects that the caller may see, and the number of all those."""
    if not caller.project_scope:
        return await store.projects(limit, offset)
    project = await store.project(caller.project_scope)
    own = [project] if project else []
    return own[offset:], len(own)


async def _describe(rows: list[ProjectRow], workspaces: WorkspacePort) -> list[wire.Project]:
    folders = await workspaces.call(port.IdentifyFolders([row.path for row in rows]))
    return [
        wire.Project(row.id, folder.name or None, folder.branch, row.path)
        for row, folder in zip(rows, folders, strict=True)
    ]


def _model_info(endpoint: Endpoint, default: str | None) -> wire.ModelInfo:
    return wire.ModelInfo(
        alias=endpoint.alias,
        model=endpoint.model,
        provider=endpoint.provider,
        base_url=endpoint.base_url,
        context_window=endpoint.context_window,
        has_api_key=bool(api_key(endpoint)),
        is_default=endpoint.alias == default,
        reasoning_effort=endpoint.effort,
        image_input=_IMAGE_INPUT[endpoint.images],
    )
