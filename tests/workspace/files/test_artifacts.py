"""What a client can see of a workspace: its files, and git's status and diffs."""

import pytest

from synapse.contract.errors import GitError
from synapse.contract.wire import workspace as wire
from synapse.workspace.git_status import read_status
from tests.harness.talk import refused

pytestmark = [pytest.mark.both_ports, pytest.mark.both_stores]


async def test_a_folder_is_listed_in_pages_without_what_git_ignores(world, talk):
    for name in ("b", "a", "c/x", "secret.env"):
        world.write(name, name)
    world.write(".gitignore", "*.env")
    world.commit()

    first = await talk.call(wire.ListArtifacts, limit=2)
    second = await talk.call(wire.ListArtifacts, cursor=first.next_cursor)
    assert [each.path for each in first.entries + second.entries] == [".gitignore", "a", "b", "c"]
    assert second.entries[-1].kind == "directory"
    assert second.next_cursor is None


async def test_a_file_is_read_in_parts_of_one_revision(world, talk):
    content = bytes(range(256)) * 5000
    world.write("f", content)
    ref = wire.ArtifactRef(talk.ref, "f")
    revision = (await talk.client.call(wire.StatArtifact(ref))).revision

    first = await talk.client.call(wire.ReadArtifact(ref, 0, 1024**2, revision))
    rest = await talk.client.call(wire.ReadArtifact(ref, first.next_offset, 1024**2, revision))
    assert first.data_base64 + rest.data_base64 == content
    assert not first.eof
    assert rest.eof

    world.write("f", "other")
    with refused("artifact_changed"):
        await talk.client.call(wire.ReadArtifact(ref, expected_revision=revision))


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("../x", "invalid_artifact_path"),
        ("{home}/.gitconfig", "invalid_artifact_path"),
        ("link", "artifact_forbidden"),
        (".git/config", "artifact_forbidden"),
        ("a.env", "artifact_forbidden"),
        ("none", "artifact_not_found"),
    ],
)
async def test_refusals(world, talk, path, code):
    path = path.format(home=world.home)
    world.write(".gitignore", "*.env")
    world.write("a.env", "")
    (world.work / "link").symlink_to(world.state.token)
    with refused(code):
        await talk.client.call(wire.ReadArtifact(wire.ArtifactRef(talk.ref, path)))


async def test_git_status_says_that_the_folder_is_gone(tmp_path):
    with pytest.raises(GitError, match="the folder is gone"):
        await read_status(tmp_path / "gone")


async def test_git_status_and_diff(world, talk):
    with refused("git_unavailable"):
        await talk.call(wire.GetGitStatus)

    world.write("é", "one\n")
    world.write("staged", "")
    world.commit()
    world.write("é", "two\n")
    world.write("new", "added\n")
    world.write("staged", "x\n")
    world.git("add", "staged")

    status = await talk.call(wire.GetGitStatus)
    assert status.branch == "main"
    assert status.insertions == 2
    assert status.deletions == 1
    rows = {each.path: each.index_status + each.worktree_status for each in status.files}
    assert rows == {"é": " M", "new": "??", "staged": "M "}

    assert (await talk.call(wire.GetGitDiff, "é", staged=False)).text.endswith("-one\n+two\n")
    assert (await talk.call(wire.GetGitDiff, "new", staged=False)).text.endswith("+added\n")
    assert (await talk.call(wire.GetGitDiff, "staged", staged=True)).text.endswith("+x\n")
    assert (await talk.call(wire.GetGitDiff, "staged")).empty
