"""The tools that edit and write files change what was asked for and nothing else, even in a crash."""

import os
import signal
import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from synapse.client import events
from synapse.workspace.files.diffs import unified
from synapse.workspace.files.edits import replace_text
from tests.harness.script import Hold, edit, read, write
from tests.harness.talk import open_talk
from tests.harness.world import until

pytestmark = pytest.mark.both_ports

BOM = b"\xef\xbb\xbf"
PIECES = [b"a", b"\n", b"\r\n", b"\r", b"\t", b"\x99", b"\xc3\xa9", b"\x0c"]
surroundings = st.lists(st.sampled_from(PIECES)).map(b"".join)


@given(st.sampled_from([b"", BOM]), surroundings, surroundings, st.text("xy \t"))
def test_an_edit_changes_no_other_byte(mark, before, after, new):
    edited, count = replace_text(mark + before + b"OLD" + after, "f", "OLD", new, everywhere=False)
    assert edited == mark + before + new.encode() + after
    assert count == 1


@given(st.lists(st.text("ab ", max_size=2), min_size=1), st.lists(st.text("ab ", max_size=2)), st.booleans())
def test_an_edit_of_a_crlf_file_is_that_of_its_lf_twin(old_lines, new_lines, says_crlf):
    old = "\n".join(["start", *old_lines])
    new = "\n".join(["start", *new_lines])
    assume(old != new)
    content = f"top\n{old}\nend\n".replace("\n", "\r\n").encode()
    given_old = old.replace("\n", "\r\n") if says_crlf else old

    edited, _ = replace_text(content, "f", given_old, new, everywhere=False)
    assert edited == f"top\n{new}\nend\n".replace("\n", "\r\n").encode()


@given(st.text("ab\n\r"), st.text("ab\n\r"))
def test_git_can_apply_each_diff(tmp_path_factory, before, after):
    assume(before != after)
    file = tmp_path_factory.mktemp("diff") / "f"
    file.write_bytes(before.encode())
    patch = unified("f", before.encode(), after.encode()).encode()
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=file.parent, check=True)
    assert file.read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (BOM + b"a\r\nb\r\n", edit("f", "a", "x\ny"), BOM + b"x\r\ny\r\nb\r\n"),
        (BOM + b"a\r\nb\r\n", write("f", "a\nx\nb\n"), BOM + b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\r\n", edit("f", "a\nb\nc", "a\nb\nx"), b"a\r\nb\nx\r\n"),
        (b"a\nmark\x99\n", edit("f", "a\nmark\ufffd", "x\nmark\ufffd"), b"x\nmark\x99\n"),
        (b"a\nmark\x99\n", edit("f", "a\n", "é\n"), None),
        ("a\n".encode("utf-16"), edit("f", "a", "x"), None),
        (b"a a", edit("f", "a", "x"), None),
        (b"a a", edit("f", "a", "x", replace_all=True), b"x x"),
    ],
)
async def test_files_as_people_save_them(world, talk, before, change, after):
    file = world.write("f", before)
    _, result = await talk.results(read("f"), change)
    if after is None:  # the change is refused
        assert result.error
        assert file.read_bytes() == before
    else:
        assert not result.error
        assert file.read_bytes() == after


@pytest.mark.parametrize("linked", [False, True])
async def test_all_else_about_a_file_stays(world, talk, linked):
    file = world.write("f", "old")
    if linked:
        os.link(file, world.work / "twin")
    if os.getuid() == 0:
        os.chown(file, 1234, 1234)
    file.chmod(0o751)
    os.setxattr(file, "user.note", b"kept")
    (world.work / "link").symlink_to("f")
    before = file.stat()

    result = await talk.result(edit("link", "old", "newer"))
    assert result.diff.startswith("--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-old\n")

    after = file.stat()
    for field in ("st_mode", "st_nlink", "st_uid", "st_gid"):
        assert getattr(after, field) == getattr(before, field), field
    assert os.getxattr(file, "user.note") == b"kept"
    names = ["f", "link", "twin"] if linked else ["f", "link"]
    assert {path.name: path.read_text() for path in world.work.iterdir()} == dict.fromkeys(names, "newer")
    assert (world.work / "link").is_symlink()


async def test_a_miss_shows_the_nearest_text(world, talk):
    world.write("Makefile", "other:\n\ttrue\nall:\n\tcc main.c\n")
    result = await talk.result(edit("Makefile", "all:\n    cc main.c", "x"))
    assert result.output.endswith("indented with tabs:\n3\tall:\n4\t\tcc main.c")


async def test_a_whole_write_needs_the_content_to_be_as_the_model_saw_it(world, talk):
    file = world.write("f", "first")
    assert "have not read it" in (await talk.result(write("f", "mine"))).output

    await talk.result(read("f"))
    file.write_text("theirs")
    assert "has changed since" in (await talk.result(write("f", "mine"))).output

    # A new time alone is no change.
    await talk.result(read("f"))
    os.utime(file, (0, 0))
    assert not (await talk.result(write("f", "mine"))).error


async def test_concurrent_edits_from_two_sessions_all_land(world, talk):
    file = world.write("f", "".join(f"<{number}>" for number in range(40)))
    edits = [edit("f", f"<{number}>", "x") for number in range(40)]
    world.model.script(edits[0::2], edits[1::2])
    async with open_talk(world) as other:
        await talk.begin()
        await other.begin()
        await talk.until(events.TurnCompleted)
        await other.until(events.TurnCompleted)
    assert file.read_text() == "x" * 40


async def test_an_approval_shows_the_real_diff_and_a_change_meanwhile_is_kept(world, talk):
    file = world.write("f", "one\ntwo\n")
    await talk.begin(edit("f", "two", "2"), mode="ask")
    assert (await talk.until(events.ApprovalRequired)).actions[0].diff.endswith(" one\n-two\n+2\n")
    await talk.until(events.TurnWaitingApproval)

    file.write_text("zero\none\ntwo\n")
    await talk.decide("allow_once")
    await talk.until(events.TurnCompleted)
    assert file.read_text() == "zero\none\n2\n"


async def test_odd_files_get_a_useful_answer(world, talk):
    os.mkfifo(world.work / "fifo")
    world.write("binary", b"\x89PNG\0")
    world.write("line", "x" * 30_000_000)
    world.write("locked", "a").chmod(0o444)

    answers = {
        "not a regular file": [read("fifo"), write("fifo", "x"), edit("fifo", "a", "b")],
        "is binary": [read("binary"), edit("binary", "PNG", "b")],
        "line cut": [read("line")],
        "is over 20 MiB": [edit("line", "x", "y")],
        "outside the workspace": [read("/dev/zero")],
        "read-only": [edit("locked", "a", "b")],
        "does not exist": [read("none"), edit("none", "a", "b")],
    }
    for answer, calls in answers.items():
        for result in await talk.results(*calls):
            assert answer in result.output


CRASH = """
import os, signal, sys
from pathlib import Path
from synapse.workspace.files import writing

def die_halfway(path, content, mode):
    with open(path, "r+b", buffering=0) as file:
        file.write(content[:3])
    os.kill(os.getpid(), signal.SIGKILL)

writing._overwrite = die_halfway
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
writing.FileWriter(Path(sys.argv[1])).write(Path(sys.argv[2]), b"old content", b"NEW CONTENT!")
"""


@pytest.mark.parametrize("in_place", [False, True])
async def test_a_crash_in_the_middle_of_a_write_is_taken_back(world, in_place):
    file = world.write("f", "old content")
    if in_place:
        os.link(file, world.root / "twin")
    before = world.files()
    world.state.path.mkdir(0o700)

    crashed = subprocess.run([sys.executable, "-c", CRASH, world.state.path / "recovery", file])
    assert crashed.returncode == -signal.SIGKILL
    assert world.files() != before

    async with world.daemon():
        assert world.files() == before


async def test_a_slow_write_holds_up_no_edit_of_another_file(world, talk, monkeypatch):
    disk = Hold()
    fsync = os.fsync

    def slow_the_first_time(descriptor):
        if not disk.reached.is_set():
            disk.reached.set()
            disk.released.wait()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", slow_the_first_time)
    try:
        await talk.begin(write("slow", "x"))
        await until(disk.reached.is_set)
        async with open_talk(world) as other:
            await other.result(write("quick", "x"))
        assert "slow" not in world.files()
    finally:
        disk.released.set()
    await talk.until(events.TurnCompleted)
    assert sorted(world.files()) == ["quick", "slow"]
