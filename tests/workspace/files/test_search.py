"""The `grep` and `glob` tools, which must answer alike with ripgrep and with git alone."""

import pytest

from tests.harness.script import call

pytestmark = pytest.mark.both_ports


@pytest.fixture(params=["rg", "git"], autouse=True)
def project(request, world, needs, monkeypatch):
    """Fill the project, and leave only one of the two search programs on PATH."""
    world.write("a.py", "x = 1\nNeedle = 2\n")
    world.write("src/b.py", "needle\n")
    world.write("src/é c.ts", "")
    world.write(".hidden", "needle")
    world.write(".gitignore", "build/\n")
    world.write("build/out.py", "needle")
    world.write("bin", b"\0needle")
    world.commit()

    programs = world.root / "programs"
    programs.mkdir()
    (programs / request.param).symlink_to(needs(request.param))
    monkeypatch.setenv("PATH", str(programs))


async def lines(talk, name, **arguments):
    return (await talk.result(call(name, **arguments))).output.splitlines()


async def test_grep_skips_ignored_and_binary_files(talk):
    assert await lines(talk, "grep", pattern=r"(?i)needle\b") == [
        ".hidden:1:needle",
        "a.py:2:Needle = 2",
        "src/b.py:1:needle",
    ]
    assert await lines(talk, "grep", pattern="eedle", glob="*.py", path="src") == ["src/b.py:1:needle"]
    assert await lines(talk, "grep", pattern="x", path="a.py") == ["a.py:1:x = 1"]


async def test_glob(talk):
    assert await lines(talk, "glob", pattern="*.py") == ["a.py", "src/b.py"]
    assert await lines(talk, "glob", pattern="src/**/*.{ts,tsx}") == ["src/é c.ts"]


async def test_a_pattern_is_never_an_option_and_a_bad_one_is_explained(talk):
    assert (await lines(talk, "grep", pattern="--version"))[0].startswith("No match")
    assert (await lines(talk, "grep", pattern="("))[0].startswith("The search failed")


async def test_results_are_bounded(world, talk):
    world.write("many", "needle\n" * 5000)
    world.write("wide", "wide" * 500_000)

    found = await lines(talk, "grep", pattern="needle")
    assert len(found) == 201
    assert "Narrow" in found[-1]

    [line] = await lines(talk, "grep", pattern="wide")
    assert len(line) < 300


async def test_search_stays_inside(world, talk):
    (world.work / "out").symlink_to(world.home)
    assert (await lines(talk, "grep", pattern="example.invalid"))[0].startswith("No match")
    assert "outside the workspace" in (await lines(talk, "grep", pattern=".", path="out"))[0]
