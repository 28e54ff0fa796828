"""Agent Skills: folders with a SKILL.md, whose front matter says when the model should read the rest."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal

from synapse.contract.errors import ToolError
from synapse.contract.values import clip_bytes, one_line
from synapse.contract.wire.projects import Skill, Skills
from synapse.statedir import config_dir
from synapse.workspace.changes.snapshots import stamp_of
from synapse.workspace.files.reading import open_regular
from synapse.workspace.paths import PathBoundary, real_path, shown

MAX_SKILLS = 200
MAX_FRONT_MATTER_BYTES = 16 * 1024

_SHARED_FOLDERS = ".agents/skills", ".claude/skills"


def find_skills(workspace: PathBoundary | None) -> Skills:
    """A project's skill takes the place of the user's of the same name."""
    places: dict[str, Literal["user", "project"]] = {}
    if workspace:
        places |= {f"{workspace.root}/{name}": "project" for name in (".synapse/skills", *_SHARED_FOLDERS)}
    for place in (f"{config_dir()}/skills", *(os.path.expanduser(f"~/{name}") for name in _SHARED_FOLDERS)):
        places.setdefault(place, "user")
    found: dict[str, Skill] = {}
    problems = []
    for place, source in places.items():
        for name in sorted(os.listdir(place)) if os.path.isdir(place) and os.access(place, os.R_OK) else ():
            candidates = (f"{place}/{name}/{file}" for file in ("SKILL.md", "skill.md"))
            if not (path := next(filter(os.path.isfile, candidates), None)):
                continue
            try:
                if len(found) == MAX_SKILLS:
                    raise ValueError(f"there are more than {MAX_SKILLS} skills")
                real = workspace.resolve(path) if workspace and source == "project" else real_path(path)
                if source == "user" and real.parent != real_path(os.path.dirname(path)):
                    raise ValueError("it is a link; link its folder instead")  # that folder becomes readable
                title, description = _front_matter(real, stamp_of(real.stat()))
                found.setdefault(title, Skill(title, description, shown(real), source))
            except (OSError, ToolError, ValueError) as error:
                problems.append(shown(f"The skill {path} is left out: {error}"))
    return Skills(list(found.values()), problems[:20])


@lru_cache(maxsize=1024)
def _front_matter(real: Path, stamp: str) -> tuple[str, str]:
    import yaml  # slow to import, and many have no skills

    with open_regular(real, real.name) as file:
        text = file.read(MAX_FRONT_MATTER_BYTES).decode("utf-8-sig", "replace")
    text = re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")
    if not (block := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", text, re.DOTALL)):
        raise ValueError("it must be UTF-8, and start with `name` and `description` between two lines of ---")
    # People write these as prose, in which YAML would choke on `: ` or `[a] [b]`, and silently stop at ` #`.
    prose = r"(?mi)^(description|argument-hint|when.to.use|compatibility):[ \t]+(?=[^\s'\"|>#])"
    source = re.sub(prose, r"\1: >-\n ", block[1])
    try:
        fields = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML: {one_line(str(error), 200)}") from None
    items = fields.items() if isinstance(fields, dict) else ()
    texts = {key.lower(): value.encode(errors="replace").decode() for key, value in items if isinstance(value, str)}
    if not (description := one_line(texts.get("description", ""), 1024)):
        raise ValueError("it has no `description`")
    return clip_bytes(one_line(texts.get("name", ""), 64) or shown(real.parent.name), 128), description
