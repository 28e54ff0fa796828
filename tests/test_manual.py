"""The manual's examples work, its links lead somewhere, and its tables match the declarations."""

import json
import re
import shlex
import sys
from itertools import pairwise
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


def inline_tokens():
    """Yields each link, picture, code span and piece of text, with its page."""
    for path, tokens in TOKENS.items():
        for token in tokens:
            for child in token.children or ():
                yield path, child


def blocks(language):
    """Gives the content of each code block in that language."""
    found = [token.content for tokens in TOKENS.values() for token in tokens if token.info == language]
    assert found
    return found


def anchors(path):
    """Gives the anchors that GitHub makes from a page's headings."""
    headings = [text.content for tag, text in pairwise(TOKENS[path]) if tag.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_command(words):
    """Gives the subcommand that the first words name, and the words that are left."""
    command = synapse
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name, *words = words
        command = command.get_command(click.Context(command), name)
        assert command, name
    return command, words


def test_the_reference_tables_are_fresh():
    stale = [path.name for path, text in PAGES.items() if reference.refreshed(text) != text]
    assert stale == [], "run: python -m tools.reference"
    tables_in_use = re.findall(r"reference\.py: (\w+) -->\n\n\|", "".join(PAGES.values()))
    assert set(tables_in_use) == set(reference.TABLES)


def test_every_provider_and_model_setting_is_described():
    page = PAGES[ROOT / "docs/models.md"]
    assert [name for name in (*PROVIDERS, *ModelSettings.__struct_fields__) if f"`{name}`" not in page] == []


def test_links_and_anchors_resolve():
    for path, token in inline_tokens():
        link = token.attrs.get("href") or token.attrs.get("src")
        if not link or "://" in link:
            continue
        name, _, anchor = link.partition("#")
        target = (path.parent / name).resolve() if name else path
        assert target.exists(), f"{path.name}: {link}"
        if anchor:
            assert anchor in anchors(target), f"{path.name}: {link}"


def test_every_command_line_parses():
    without_comments = re.sub(r"(?m) +#.*", "", "".join(blocks("sh")))
    lines = re.findall(r"(?m)(?:^|[ (/])synapse( [^)\n]*|$)", without_comments)
    assert len(lines) > 15
    for line in lines:
        command, arguments = find_command(shlex.split(line) or ["chat"])
        command.make_context(line, arguments)


def test_commands_and_options_named_in_prose_exist():
    for path, token in inline_tokens():
        mention = re.match(r"synapse(?P<words>(?: [a-z]+\b)+)(?P<rest>.*)", token.content)
        if token.type != "code_inline" or not mention:
            continue
        command, _ = find_command(mention["words"].split())
        known_options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        named_options = set(re.findall(r"(?<![\w-])--?[a-z-]+", mention["rest"]))
        assert named_options <= known_options, f"{path.name}: {token.content}"


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.split()[0])
def test_settings_load(world, block):
    world.config.write_text(block)
    load_global_settings()


def test_json_is_json():
    for block in blocks("json"):
        values = block.replace("}\n{", "},{")  # A block may show several objects, one after another.
        json.loads(f"[{values}]")


def test_the_skill_is_found(world):
    world.write(".synapse/skills/any/SKILL.md", *blocks("markdown"))
    assert [each.name for each in find_skills(PathBoundary(world.work)).skills] == ["release"]


def test_the_python_and_curl_examples_run(world, needs):
    [script] = [block for block in blocks("python") if "connect" in block]
    [shell] = [block for block in blocks("sh") if "curl" in block]
    world.model.script("It is empty.")
    with world.daemon_process():
        assert world.run(sys.executable, "-c", script).stdout == "It is empty."
        needs("curl")
        answer = world.run(needs("sh"), "-ec", re.sub(r"PORT=\d+", f"PORT={world.port}", shell))
    assert len(json.loads(answer.stdout)["projects"]) == 1
