import os
import shutil

import pytest
from hypothesis import settings

from synapse.workspace.local import LocalWorkspaces
from tests.harness.http import open_api
from tests.harness.json_port import call_through_json
from tests.harness.model import serve_model
from tests.harness.postgres import find_programs, run_postgres
from tests.harness.receiver import open_receiver
from tests.harness.talk import open_talk
from tests.harness.world import APIS, PROGRAMS, World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def report_missing(program):
    """A test skips on a user's machine that lacks its program, but fails in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed")


@pytest.fixture
def model():
    with serve_model() as model:
        yield model


def pytest_generate_tests(metafunc):
    """The tests of the store and the API run on both databases, and those of the workspace over both ports."""
    if "world" not in metafunc.fixturenames:
        return
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "both_stores" in marks and "sqlite_only" not in marks:
        metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
    if "both_ports" in marks:
        metafunc.parametrize("workspace_port", ["direct", "json"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        report_missing("PostgreSQL")
    with run_postgres(fsync="off", shared_buffers="32MB") as [server]:
        yield server


@pytest.fixture
def new_database(postgres):
    name = postgres.new_database()
    yield postgres.url(name)
    postgres.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database_url(request):
    return request.getfixturevalue("new_database") if getattr(request, "param", None) == "postgres" else None


@pytest.fixture
def workspace_port(request, monkeypatch):
    kind = getattr(request, "param", "direct")
    if kind == "json":
        monkeypatch.setattr(LocalWorkspaces, "call", call_through_json)
    return kind


@pytest.fixture
def world(tmp_path, model, database_url, workspace_port, monkeypatch):
    for name in os.environ:
        if name.startswith(("SYNAPSE_", "OPENAI_", "ANTHROPIC_", "XDG_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    world = World(tmp_path.resolve(), model)
    world.has_json_port = workspace_port == "json"
    if database_url:
        world.env["SYNAPSE_DATABASE_URL"] = database_url
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)  # as in an activated environment
    return world


@pytest.fixture
async def daemon(world):
    async with world.daemon() as daemon:
        yield daemon


@pytest.fixture
async def talk(world, daemon):
    async with open_talk(world) as talk:
        yield talk


@pytest.fixture
def client(talk):
    return talk.client


@pytest.fixture
def needs():
    def program(name):
        path = shutil.which(name)
        if not path:
            report_missing(name)
        return path

    return program


@pytest.fixture
def sandbox(needs):
    needs("bwrap")


@pytest.fixture(params=APIS)
def api(request, world):
    world.configure_each_api(request.param)
    return request.param


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("synapse.models.failures.RETRY_DELAYS_S", (0, 0, 0))


@pytest.fixture
async def http(world, daemon):
    async with open_api(world) as api:
        yield api


@pytest.fixture
def runs(talk):
    """The path of the project's runs."""
    return f"/projects/{talk.ref.project_id}/runs"


@pytest.fixture
def receiver():
    with open_receiver() as receiver:
        yield receiver
