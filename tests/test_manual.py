"""The manual's examples work, its links lead somewhere, and its tables match the declarations."""

import json
import re
import shlex
import sys
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from synapse.cli.group import synapse
from synapse.models.providers import PROVIDERS
from synapse.settings import ModelSettings, load_global_settings
from synapse.workspace.files.skills import find_skills
from synapse.workspace.paths import PathBoundary
from tools import reference

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
TOKENS = {path: MarkdownIt("js-default").parse(text) for path, text in PAGES.items()}
INLINE = [(path, child) for path, tokens in TOKENS.items() for token in tokens for child in token.children or ()]


def blocks(language):
    found = [token.content for tokens in TOKENS.values() for token in tokens if token.info == language]
    assert found
    return found


def test_the_reference_tables_are_fresh():
    stale = [path.name for path, text in PAGES.items() if reference.refreshed(text) != text]
    assert stale == [], "run: python -m tools.reference"
    assert set(re.findall(r"reference\.py: (\w+) -->\n\n\|", "".join(PAGES.values()))) == set(reference.TABLES)


def test_every_provider_and_model_setting_is_described():
    page = PAGES[ROOT / "docs/models.md"]
    assert [name for name in (*PROVIDERS, *ModelSettings.__struct_fields__) if f"`{name}`" not in page] == []


def test_links_and_anchors_resolve():
    def anchors(path):
        headings = (TOKENS[path][i + 1] for i, token in enumerate(TOKENS[path]) if token.type == "heading_open")
        return [re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings]

    for path, token in INLINE:
        if (link := token.attrs.get("href") or token.attrs.get("src")) and "://" not in link:
            name, _, anchor = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            assert anchor in anchors(target) if anchor else target.exists(), f"{path.name}: {link}"


def _command(words):
    command = synapse
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command, words = command.get_command(click.Context(command), words[0]), words[1:]
        assert command
    return command, words


def test_every_command_line_parses():
    lines = re.findall(r"(?m)(?:^|[ (/])synapse( [^)\n]*|$)", re.sub(r"(?m) +#.*", "", "".join(blocks("sh"))))
    assert len(lines) > 15
    for line in lines:
        command, arguments = _command(shlex.split(line) or ["chat"])
        command.make_context(line, arguments)


def test_commands_and_options_named_in_prose_exist():
    for path, token in INLINE:
        if token.type == "code_inline" and (found := re.match(r"synapse((?: [a-z]+\b)+)(.*)", token.content)):
            command, _ = _command(found[1].split())
            known = {"--help", *(name for each in command.params for name in each.opts)}
            assert set(re.findall(r"(?<![\w-])--?[a-z-]+", found[2])) <= known, f"{path.name}: {token.content}"


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.split()[0])
def test_settings_load(world, block):
    world.config.write_text(block)
    load_global_settings()


def test_json_is_json():
    for block in blocks("json"):
        json.loads("[" + re.sub(r"\}\n\{", "},{", block) + "]")


def test_the_skill_is_found(world):
    world.write(".synapse/skills/any/SKILL.md", *blocks("markdown"))
    assert [each.name for each in find_skills(PathBoundary(world.work)).skills] == ["release"]


def test_the_python_and_curl_examples_run(world, needs):
    [script], [shell] = (
        [each for each in blocks("python") if "connect" in each],
        [each for each in blocks("sh") if "curl" in each],
    )
    world.model.script("It is empty.")
    with world.daemon_process():
        assert world.run(sys.executable, "-c", script).stdout == "It is empty."
        needs("curl")
        answer = world.run(needs("sh"), "-ec", re.sub(r"PORT=\d+", f"PORT={world.port}", shell))
    assert len(json.loads(answer.stdout)["projects"]) == 1
