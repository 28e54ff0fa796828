"""Finds Agent Skills. A skill is a folder with a SKILL.md, whose front matter says when the model should read the rest.

A skill that cannot be used is left out and reported. It never stops a run.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal

from synapse.contract.errors import ToolError
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.projects import Skill, Skills
from synapse.statedir import config_dir
from synapse.workspace.changes.snapshots import stamp_of
from synapse.workspace.files.reading import open_regular
from synapse.workspace.paths import PathBoundary, printable, real_path

MAX_SKILLS = 200
MAX_PROBLEMS = 20
MAX_FRONT_MATTER_BYTES = 16 * 1024
MAX_NAME_CHARS = 64
MAX_NAME_BYTES = 128
MAX_DESCRIPTION_CHARS = 1024

_Source = Literal["user", "project"]

# Other agents look for skills in these folders too, both in a project and in the user's home.
_SHARED_FOLDERS = (".agents/skills", ".claude/skills")
_FRONT_MATTER = r"(?s)\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)"
# This matches the key of a field that people write as prose, unless its value is quoted or is a block already.
_PROSE_KEY = r"(?mi)^(description|argument-hint|when.to.use|compatibility):[ \t]+(?=[^\s'\"|>#])"


def find_skills(workspace: PathBoundary | None) -> Skills:
    """Gives the user's skills and the workspace's. If both have one of the same name, the workspace's counts."""
    skills: dict[str, Skill] = {}
    problems = []
    for folder, source in _folders_to_search(workspace).items():
        for path in _skill_files(folder):
            try:
                if len(skills) == MAX_SKILLS:
                    raise ValueError(f"there are more than {MAX_SKILLS} skills")
                real = workspace.resolve(path) if workspace and source == "project" else _resolve_user_skill(path)
                name, description = _name_and_description(real, stamp_of(real.stat()))
                skills.setdefault(name, Skill(name, description, printable(real), source))
            except (OSError, ToolError, ValueError) as error:
                problems.append(printable(f"The skill {path} is left out: {error}"))
    return Skills(list(skills.values()), problems[:MAX_PROBLEMS])


def _folders_to_search(workspace: PathBoundary | None) -> dict[str, _Source]:
    """Gives the folders in their order of precedence. Each comes once, even if the workspace is the user's home."""
    folders: dict[str, _Source] = {}
    if workspace:
        for name in (".synapse/skills", *_SHARED_FOLDERS):
            folders[f"{workspace.root}/{name}"] = "project"
    folders.setdefault(f"{config_dir()}/skills", "user")
    for name in _SHARED_FOLDERS:
        folders.setdefault(os.path.expanduser(f"~/{name}"), "user")
    return folders


def _skill_files(folder: str) -> Iterator[str]:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return
    for name in sorted(os.listdir(folder)):
        for path in (f"{folder}/{name}/SKILL.md", f"{folder}/{name}/skill.md"):
            if os.path.isfile(path):
                yield path
                break


def _resolve_user_skill(path: str) -> Path:
    """Refuses a file that links to another folder, because the model may read all of the folder that a skill is in."""
    real = real_path(path)
    if real.parent != real_path(os.path.dirname(path)):
        raise ValueError("it is a link; link its folder instead")
    return real


@lru_cache(maxsize=1024)
def _name_and_description(real: Path, stamp: str) -> tuple[str, str]:
    """Reads a skill's file. `stamp` is only part of the cache's key, so that a file that changed is read again."""
    fields = _parse_fields(_read_front_matter(real))
    description = one_line(fields.get("description", ""), MAX_DESCRIPTION_CHARS)
    if not description:
        raise ValueError("it has no `description`")
    name = one_line(fields.get("name", ""), MAX_NAME_CHARS) or printable(real.parent.name)
    return clip_bytes(name, MAX_NAME_BYTES), description


def _read_front_matter(real: Path) -> str:
    """Accepts what editors leave in a file: a BOM, any line ending, and non-breaking spaces."""
    with open_regular(real, real.name) as file:
        text = file.read(MAX_FRONT_MATTER_BYTES).decode("utf-8-sig", "replace")
    text = re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")
    match = re.match(_FRONT_MATTER, text)
    if not match:
        raise ValueError("it must be UTF-8, and start with `name` and `description` between two lines of ---")
    return match[1]


def _parse_fields(front_matter: str) -> dict[str, str]:
    """Gives the fields that hold text, with their keys in lower case."""
    import yaml  # It is slow to import, and many users have no skills.

    # In plain prose, YAML would fail at `: ` or `[a] [b]`, and silently stop at ` #`. A folded block may hold anything.
    source = re.sub(_PROSE_KEY, r"\1: >-\n ", front_matter)
    try:
        document = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML: {one_line(str(error), 200)}") from None
    if not isinstance(document, dict):
        return {}
    fields = {}
    for key, value in document.items():
        if isinstance(value, str):
            # An escape in YAML can spell a lone surrogate, which could be neither stored nor sent.
            fields[key.lower()] = value.encode(errors="replace").decode()
    return fields
