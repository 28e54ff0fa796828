"""What the import rules cannot see."""

import ast
from pathlib import Path

import pytest

import synapse

# These reach files or processes with no import that the rules forbid.
WAYS_TO_FILES = {"open", "trio.Path", "trio.open_file", "trio.run_process", "trio.lowlevel.open_process"}


@pytest.mark.parametrize("package", ["agent", "runtime/sessions", "runtime/service"])
def test_the_core_touches_no_file_but_through_the_port(package):
    files = list(Path(synapse.__file__).parent.joinpath(package).rglob("*.py"))
    assert files
    for file in files:
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        names = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
        assert not names & {*WAYS_TO_FILES, "read_settings_file"}, file
