"""Where settings come from, which source wins, and what a broken file does."""

import pytest

from synapse.client import events
from synapse.contract.errors import SettingsError
from synapse.settings import PROJECT_FILE, load_global_settings, load_project_settings, read_settings_file
from tests.harness.script import Hold, call
from tests.harness.talk import refused

PROJECT = ".synapse/config.toml"


def project_settings(world):
    return load_project_settings(str(world.work), read_settings_file(world.work / PROJECT_FILE))


def test_the_environment_beats_the_project_which_beats_the_user(world, monkeypatch):
    world.configure('mode = "full"')
    assert project_settings(world).effective.mode == "full"
    world.write(PROJECT, 'mode = "ask"')
    assert project_settings(world).effective.mode == "ask"
    monkeypatch.setenv("SYNAPSE_MODE", "workspace")
    assert project_settings(world).effective.mode == "workspace"


def test_a_project_can_neither_loosen_the_mode_nor_redirect_the_model(world):
    world.write(PROJECT, 'mode = "full"\n[models.scripted]\nmodel = "openai:x"\nbase_url = "http://example.invalid"')
    found = project_settings(world)
    assert found.effective == load_global_settings()
    assert found.ignored == ("mode", "models")


def test_a_bom_and_crlf_change_nothing(world):
    clean = load_global_settings()
    world.config.write_bytes(b"\xef\xbb\xbf" + world.config.read_bytes().replace(b"\n", b"\r\n"))
    assert load_global_settings() == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"modle = 'x'", "unknown key `modle`"),
        (b"mode = 'yolo'", "use one of read-only"),
        (b"[models.a]\nmodel = 'openai:x'\nurl = 'y'", r"\[models.a\]: unknown key `url`"),
        (b"[models.a]", "missing key `model`"),
        (b"model = ", "not valid TOML"),
        ("mode = 'ask'".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 300_000, "at most 256 KiB"),
    ],
    ids=range(7),
)
def test_an_error_names_the_file_and_the_cause(world, content, cause):
    world.config.write_bytes(content)
    with pytest.raises(SettingsError, match=f"config.toml: .*{cause}"):
        load_global_settings()


async def test_a_broken_file_leaves_running_work_alone(world, talk):
    hold = Hold()
    await talk.begin([hold, call("glob", pattern="*")], "done")
    world.config.write_text("broken =")
    hold.released.set()
    assert (await talk.until(events.Ending)).final_text == "done"
    with refused("invalid_settings"):
        await talk.begin()
