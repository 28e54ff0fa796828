"""The token, the pepper and a node's name, as files."""

import os
import re
import stat

import pytest

from synapse.runtime.daemon import private_files
from synapse.runtime.daemon.private_files import PepperFile, load_node_name, load_token
from tests.harness.world import wait_until


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "state/token"
    load_token(path)
    return path


def test_a_token_is_made_once_and_privately(tmp_path):
    path = tmp_path / "state/token"
    token = load_token(path)
    assert re.fullmatch(r"[\w-]{43}", token)
    assert path.read_text() == f"{token}\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert load_token(path) == token
    assert os.listdir(path.parent) == ["token"]


def test_a_token_that_another_process_makes_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    def lose_the_race(descriptor):
        path.touch(0o600)
        path.write_text("theirs\n")

    path = tmp_path / "token"
    monkeypatch.setattr(os, "fsync", lose_the_race)  # Ours is written, but not yet in place.
    assert load_token(path) == "theirs"
    assert os.listdir(tmp_path) == ["token"]


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"a\nb\n", b"a\r\n", b"\xff\n", b"\xef\xbb\xbfa\n", b" a\n", b"x" * 1024 + b"\n"]
)
def test_a_malformed_token_is_refused(token_file, content):
    token_file.write_bytes(content)
    with pytest.raises(ValueError, match="one line"):
        load_token(token_file)


@pytest.mark.parametrize("load", [load_token, PepperFile])
@pytest.mark.parametrize("mode", [0o700, 0o640, 0o620, 0o610, 0o604, 0o602, 0o601, 0o622], ids=oct)
def test_a_mode_wider_than_0600_is_refused(token_file, load, mode):
    token_file.chmod(mode)
    with pytest.raises(ValueError, match="run: chmod"):
        load(token_file)


def test_a_read_only_token_is_accepted(token_file):
    token_file.chmod(0o400)
    assert load_token(token_file) == token_file.read_text().strip()


def test_another_users_token_is_refused(token_file, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: token_file.stat().st_uid + 1)
    with pytest.raises(ValueError, match="another user"):
        load_token(token_file)


def test_a_symlink_is_refused(token_file):
    link = token_file.with_name("link")
    link.symlink_to(token_file)
    with pytest.raises(ValueError, match="symlink"):
        load_token(link)


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "token", 0o600)
    with pytest.raises(ValueError, match="not a regular file"):
        load_token(tmp_path / "token")


@pytest.mark.parametrize("change", [lambda path: path.chmod(0o644), lambda path: path.write_text("too short")])
def test_a_change_to_a_pepper_file_that_has_long_been_still_is_noticed(tmp_path, monkeypatch, change):
    def change_in_a_later_step_of_time():
        change(path)
        return path.stat().st_ctime_ns != before

    monkeypatch.setattr(private_files, "FILE_TIME_STEP_S", -1)
    path = tmp_path / "pepper"
    peppers = PepperFile(path)
    before = path.stat().st_ctime_ns
    wait_until(change_in_a_later_step_of_time)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"chmod|characters"):
            peppers.read()


def test_a_node_keeps_its_name_and_two_on_one_machine_differ(tmp_path):
    name = load_node_name(tmp_path / "first")
    assert load_node_name(tmp_path / "first") == name
    assert load_node_name(tmp_path / "second") != name
