"""Each package that our code imports is declared in `pyproject.toml`, and not merely installed by another one."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

FOR_USERS = [*PROJECT["dependencies"], *EXTRAS["acp"], *EXTRAS["mcp"], *EXTRAS["postgres"]]
FOR_DEVELOPERS = [*FOR_USERS, *EXTRAS["dev"]]


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def names_of(requirements):
    return {normalised(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}


def imported_packages(path):
    """The top-level packages that a file imports anywhere, in functions too."""
    packages = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            packages.add(node.module.partition(".")[0])
    return packages


def imported_distributions(folder):
    """For each distribution that the folder's code imports, one file that does so."""
    providers = packages_distributions()
    importers = {}
    for path in sorted((ROOT / folder).rglob("*.py")):
        for package in imported_packages(path) - sys.stdlib_module_names - {"synapse", "tests", "tools"}:
            [distribution, *_] = providers.get(package, [package])
            importers[normalised(distribution)] = str(path.relative_to(ROOT))
    return importers


@pytest.mark.parametrize(
    ("folder", "requirements"), [("synapse", FOR_USERS), ("tests", FOR_DEVELOPERS)], ids=["synapse", "tests"]
)
def test_each_imported_package_is_declared(folder, requirements):
    declared = names_of(requirements)
    assert {name: path for name, path in imported_distributions(folder).items() if name not in declared} == {}


def test_each_dependency_of_the_package_is_imported():
    assert names_of(FOR_USERS) - imported_distributions("synapse").keys() == set()
