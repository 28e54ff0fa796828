import os
import shutil

import pytest
from hypothesis import settings

from tests.harness.http import open_api
from tests.harness.model import serve_model
from tests.harness.postgres import find_programs, run_postgres
from tests.harness.receiver import open_receiver
from tests.harness.talk import open_talk
from tests.harness.world import APIS, PROGRAMS, World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def model():
    with serve_model() as model:
        yield model


def pytest_generate_tests(metafunc):
    """The tests of the store and the API run on both databases."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "both_stores" in marks and "sqlite_only" not in marks and "world" in metafunc.fixturenames:
        metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with run_postgres(fsync="off", shared_buffers="32MB") as [server]:
        yield server


@pytest.fixture
def new_database(postgres):
    yield postgres.url(name := postgres.new_database())
    postgres.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database_url(request):
    return request.getfixturevalue("new_database") if getattr(request, "param", None) == "postgres" else None


@pytest.fixture
def world(tmp_path, model, database_url, monkeypatch):
    for name in os.environ:
        if name.startswith(("SYNAPSE_", "OPENAI_", "ANTHROPIC_", "XDG_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    world = World(tmp_path.resolve(), model)
    world.env |= {"SYNAPSE_DATABASE_URL": database_url} if database_url else {}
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
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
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
