from pathlib import Path
from typing import get_args

import trio
from msgspec.structs import replace

from synapse.contract.errors import ServiceError
from synapse.contract.runs import Effort
from synapse.contract.wire.daemon import Diagnose, Diagnosis
from synapse.contract.wire.projects import (
    GetTrust,
    ListModels,
    ListProjects,
    ListSkills,
    ModelInfo,
    Models,
    Project,
    ProjectPage,
    ProjectSummaries,
    ProjectSummary,
    RegisterProject,
    SetTrust,
    Skills,
    SummariseProjects,
    Trust,
)
from synapse.contract.wire.request import Permission, next_offset
from synapse.models.providers import api_key, default_alias, describe
from synapse.runtime.composition import Diagnostics
from synapse.runtime.placement import Placement
from synapse.runtime.service.operations import Call, Operations
from synapse.store.tables.rows import ProjectRow
from synapse.workspace.files.skills import find_skills
from synapse.workspace.git import current_branch

MAX_PATH_BYTES = 2048  # an index of PostgreSQL holds little more

operations = Operations()


@operations.handler
async def list_projects(call: Call, request: ListProjects) -> ProjectPage:
    rows, total = await _visible(call, request.limit, request.offset)
    projects = await trio.to_thread.run_sync(lambda: list(map(_describe, rows)))
    return ProjectPage(projects, next_offset(request.offset, len(rows), total), total)


@operations.handler
async def summarise(call: Call, request: SummariseProjects) -> ProjectSummaries:
    rows, total = await _visible(call, request.limit, request.offset)
    shows_paths = call.caller.holds(Permission.PROJECT_READ)
    projects = [ProjectSummary(row.id, row.created_us // 1000, row.path if shows_paths else None) for row in rows]
    return ProjectSummaries(projects, next_offset(request.offset, len(rows), total))


@operations.handler
async def register_project(call: Call, request: RegisterProject) -> Project:
    placement = call.get(Placement)
    known = await call.store.project_at(request.workspace_path) if placement.is_shared else None  # on any node's disk
    project = known or await call.store.register_project(_real_folder(request.workspace_path))
    await placement.note_project(project)
    return _describe(project)


@operations.handler
async def get_trust(call: Call, request: GetTrust) -> Trust:
    (manager := await call.router.manager(request.project)).go_to_its_folder()
    found = manager.settings()
    return Trust(found.requested, found.fingerprint, trusted=not found.ignored)


@operations.handler
async def set_trust(call: Call, request: SetTrust) -> Trust:
    manager = await call.router.manager(request.project)
    manager.go_to_its_folder()
    if request.fingerprint and request.fingerprint != manager.settings().fingerprint:
        raise ServiceError("conflict", "the project's settings have changed since they were shown")
    manager.trust(request.fingerprint)
    await call.store.flush()
    return await get_trust(call, GetTrust(request.project_id))


@operations.handler
async def list_models(call: Call, request: ListModels) -> Models:
    settings = (await call.router.manager(request.project)).settings().effective
    default = default_alias(settings)
    endpoints = [describe(settings, alias) for alias in dict.fromkeys([*settings.models, default]) if alias]
    models = [
        ModelInfo(
            alias=each.alias,
            model=each.model,
            provider=each.provider,
            base_url=each.base_url,
            context_window=each.context_window,
            has_api_key=bool(api_key(each)),
            is_default=each.alias == default,
            reasoning_effort=each.effort,
            image_input={None: "auto", True: "yes", False: "no"}[each.images],
        )
        for each in endpoints
    ]
    return Models(default or "", models, list(get_args(Effort)))


@operations.handler
async def list_skills(call: Call, request: ListSkills) -> Skills:
    manager = await call.router.manager(request.project_id) if request.project_id else None
    if manager:
        manager.go_to_its_folder()
    return await trio.to_thread.run_sync(find_skills, manager.workshop.workspace(manager.root) if manager else None)


@operations.handler
async def diagnose(call: Call, request: Diagnose) -> Diagnosis:
    return replace(call.get(Diagnostics).diagnose(), nodes=call.get(Placement).nodes())


async def _visible(call: Call, limit: int, offset: int) -> tuple[list[ProjectRow], int]:
    if scope := call.caller.project_scope:
        own = list(filter(None, [await call.store.project(scope)]))
        return own[offset:], len(own)
    return await call.store.projects(limit, offset)


def _real_folder(given: str) -> str:
    try:
        path = Path(given).expanduser()
        if not path.is_absolute():
            raise ServiceError("invalid_request", f"the workspace's path must be absolute: {given}")
        if path.is_dir() and len(real := str(path.resolve()).encode()) <= MAX_PATH_BYTES:
            return real.decode()
    except (OSError, RuntimeError, UnicodeError):
        pass
    raise ServiceError("invalid_request", f"not a folder that the daemon can use: {given}")


def _describe(row: ProjectRow) -> Project:
    path = Path(row.path)
    return Project(row.id, path.name or None, current_branch(path), row.path)
