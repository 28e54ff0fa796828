"""Registering and listing projects, and the models that each of them offers."""

import pytest

from synapse.client import SessionRef, wire
from synapse.contract.wire.projects import ListModels, ListProjects, RegisterProject
from tests.harness.talk import refused

pytestmark = [pytest.mark.both_ports, pytest.mark.both_stores]


async def test_one_folder_is_one_project_however_it_is_spelled(world, client):
    (world.root / "link").symlink_to(world.work)
    world.commit()
    first = await client.call(RegisterProject(str(world.work)))
    assert await client.call(RegisterProject(f"{world.root}/link/.")) == first
    assert first.workspace_name == "work"
    assert first.git_branch == "main"
    assert first.workspace_path == str(world.work)


async def test_only_an_absolute_folder_can_be_a_project(world, client):
    for path in ("work", str(world.write("file", "")), str(world.root / "absent")):
        with refused("invalid_request", path):
            await client.call(RegisterProject(path))


async def test_projects_come_in_pages_oldest_first(world, client):
    for name in "abc":
        folder = world.work / name
        folder.mkdir()
        await client.call(RegisterProject(str(folder)))

    first = await client.call(ListProjects(limit=3))
    rest = await client.call(ListProjects(offset=first.next_offset))
    assert [project.workspace_name for project in first.projects + rest.projects] == ["work", "a", "b", "c"]
    assert rest.total == 4
    assert rest.next_offset is None


async def test_an_unknown_project_is_not_found(client):
    with refused("not_found", "project"):
        await client.call(wire.sessions.OpenSession(SessionRef("nowhere", "t")))


async def test_models_are_listed_without_their_keys(world, talk):
    world.configure(tables='[models.other]\nmodel = "openai:big"\ncontext_window = 1000')
    found = await talk.call(ListModels)
    assert found.default == "scripted"

    scripted, other = found.models
    assert scripted.alias == "scripted"
    assert scripted.model == "openai:scripted"
    assert scripted.has_api_key
    assert scripted.is_default
    assert scripted.context_window is None

    assert other.alias == "other"
    assert other.model == "openai:big"
    assert not other.has_api_key
    assert not other.is_default
    assert other.context_window == 1000


async def test_each_project_has_its_own_settings(world, client):
    world.configure('model = "scripted"', '[models.other]\nmodel = "openai:big"')
    world.write("other/.synapse/config.toml", 'model = "other"')
    for folder, default in [(world.work, "scripted"), (world.work / "other", "other")]:
        session = await client.new_session(folder)
        assert (await client.call(ListModels(session))).default == default
