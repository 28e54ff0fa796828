"""Skills and nested instructions: how they are found, and when the model sees them."""

import pytest

from synapse.client import events, wire
from tests.harness.script import read, shell, write

pytestmark = pytest.mark.both_ports

SKILL = "---\nname: release\ndescription: Cut a release: tag it\n---\nThe secret steps.\n"


async def listed(talk):
    return await talk.client.call(wire.projects.ListSkills(talk.ref.project_id))


@pytest.mark.parametrize(
    "content",
    [
        SKILL,
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        "\n---\nName: 'release'\nDescription: >\n  Cut a release:\n  tag it\nmetadata: {a: 1}\n--- \n",
        '---\ndescription: "Cut a release: tag it"\n---',
    ],
)
async def test_skills_as_people_write_them(world, talk, content):
    world.write(".agents/skills/release/SKILL.md", content)
    [skill] = (await listed(talk)).skills
    assert skill.name == "release"
    assert skill.description == "Cut a release: tag it"
    assert skill.source == "project"


async def test_a_users_skill_is_loaded_on_demand_and_is_read_only(world, talk, sandbox):
    file = world.config.parent / "skills/release/SKILL.md"
    file.parent.mkdir(parents=True)
    file.write_text(SKILL)
    allowed = [read(str(file)), shell(f"cat {file}")]
    forbidden = [write(str(file), ""), shell(f"rm {file}"), shell(f"cat {world.config}")]
    results = await talk.results(*allowed, *forbidden)

    # The system prompt names the skill, but does not hold its text.
    [system] = world.model.requests[0].texts("system")
    assert f"release ({file}): Cut a release" in system
    assert "secret steps" not in system

    assert len(results) == 5
    for result in results[: len(allowed)]:
        assert not result.error
        assert "secret steps" in result.output
    for result in results[len(allowed) :]:
        assert result.error
        assert "secret steps" not in result.output


async def test_a_broken_or_outlying_skill_is_left_out_visibly(world, talk):
    world.write(".claude/skills/a/SKILL.md", "no front matter")
    world.write(".claude/skills/b/SKILL.md", "---\n[\n---")
    (world.home / "SKILL.md").write_text(SKILL)
    (world.work / ".claude/skills/c").symlink_to(world.home)

    await talk.turn()
    assert (await listed(talk)).skills == []
    for notice, cause in zip(talk.seen(events.Notice), ("lines of ---", "not valid YAML", "outside"), strict=True):
        assert cause in notice.text


async def test_nested_instructions_come_with_the_first_file_below_them(world, talk):
    world.write("a/AGENTS.md", "rule-a")
    world.write("a/b/AGENTS.md", "rule-b")
    world.write("c/AGENTS.md", "rule-c")
    await talk.turn(write("a/b/x", ""), read("a/b/x"))

    def times_in_each_request(text):
        return [request.raw.count(text) for request in world.model.requests]

    assert times_in_each_request(b"rule-a") == [0, 1, 1]
    assert times_in_each_request(b"rule-b") == [0, 1, 1]
    assert times_in_each_request(b"rule-c") == [0, 0, 0]
