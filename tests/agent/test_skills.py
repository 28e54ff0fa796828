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
    assert (skill.name, skill.description, skill.source) == ("release", "Cut a release: tag it", "project")


async def test_a_users_skill_is_loaded_on_demand_and_is_read_only(world, talk, sandbox):
    (folder := world.config.parent / "skills/release").mkdir(parents=True)
    (file := folder / "SKILL.md").write_text(SKILL)
    calls = (
        read(str(file)),
        shell(f"cat {file}"),
        write(str(file), ""),
        shell(f"rm {file}"),
        shell(f"cat {world.config}"),
    )
    results = await talk.results(*calls)
    [system] = world.model.requests[0].texts("system")
    assert (f"release ({file}): Cut a release" in system, "secret steps" in system) == (True, False)
    assert [("secret steps" in each.output, each.error) for each in results] == [(True, False)] * 2 + [
        (False, True)
    ] * 3


async def test_a_broken_or_outlying_skill_is_left_out_visibly(world, talk):
    world.write(".claude/skills/a/SKILL.md", "no front matter"), world.write(".claude/skills/b/SKILL.md", "---\n[\n---")
    (world.home / "SKILL.md").write_text(SKILL)
    (world.work / ".claude/skills/c").symlink_to(world.home)
    await talk.turn()
    assert (await listed(talk)).skills == []
    for notice, cause in zip(talk.seen(events.Notice), ("lines of ---", "not valid YAML", "outside"), strict=True):
        assert cause in notice.text


async def test_nested_instructions_come_with_the_first_file_below_them(world, talk):
    world.write("a/AGENTS.md", "rule-a"), world.write("a/b/AGENTS.md", "rule-b"), world.write("c/AGENTS.md", "rule-c")
    await talk.turn(write("a/b/x", ""), read("a/b/x"))
    counts = [[request.raw.count(b"rule-%c" % name) for name in b"abc"] for request in world.model.requests]
    assert counts == [[0, 0, 0], [1, 1, 0], [1, 1, 0]]
