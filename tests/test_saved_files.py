"""Instructions and skills are understood in the forms in which people really save them."""

import pytest

from synapse.workspace.files.skills import find_skills
from synapse.workspace.paths import PathBoundary


@pytest.mark.parametrize(
    ("lines", "description"),
    [
        ("description: Close issue #12 and the like", "Close issue #12 and the like"),
        ("description: `make` it", "`make` it"),
        ("description: [beta] Tag it", "[beta] Tag it"),
        ("description: Tag it.\n  Use when: asked", "Tag it. Use when: asked"),
        ("description: Tag it\nargument-hint: [version] [branch]", "Tag it"),
    ],
)
def test_a_skills_prose_need_not_be_yaml(world, lines, description):
    world.write(".claude/skills/release/SKILL.md", f"---\n{lines}\n---\n")
    assert [each.description for each in find_skills(PathBoundary(world.work)).skills] == [description]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"\xef\xbb\xbfone\r\ntwo\rthree", "From AGENTS.md\none\ntwo\nthree"),
        (b"\n", "From CLAUDE.md\nthe other rules"),
        ("rules".encode("utf-16"), "AGENTS.md is left out: it must be saved as UTF-8."),
    ],
)
async def test_what_the_model_is_told_of_the_instructions(world, talk, content, told):
    world.write("AGENTS.md", content)
    world.write("CLAUDE.md", "the other rules")
    await talk.turn()
    assert world.model.requests[0].texts("system")[0].endswith(told)


async def test_instructions_linked_from_outside_are_left_out_but_not_in_silence(world, talk):
    outside = world.home / "rules.md"
    outside.write_text("private words")
    (world.work / "AGENTS.md").symlink_to(outside)
    await talk.turn()
    [system] = world.model.requests[0].texts("system")
    assert "AGENTS.md is left out" in system
    assert "private words" not in system
