"""Ctrl-C while the `synapse` command is still importing its code."""

import os

import pytest

from tests.harness.terminal import on_terminal
from tests.harness.world import PATIENCE_S

# Python runs this at start-up. The process sends itself a real SIGINT as it begins to import the chosen module.
SITECUSTOMIZE = """
import os
import sys

SIGINT = 2


class Finalizer:
    def __del__(self):
        os.kill(os.getpid(), SIGINT)


class Finder:
    def find_spec(self, name, path=None, target=None):
        if name != {module!r}:
            return None
        sys.meta_path.remove(self)
        if {in_finalizer}:
            Finalizer()
        else:
            os.kill(os.getpid(), SIGINT)


sys.meta_path.insert(0, Finder())
"""


def interrupting_at(world, module, in_finalizer=False):
    """The environment variables that make a process interrupt itself."""
    folder = world.root / "site"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE.format(module=module, in_finalizer=in_finalizer))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("module", ["signal", "click", "trio", "synapse.runtime.daemon.root"])
def test_it_exits_130_and_prints_nothing(world, module):
    done = world.synapse("sessions", env=os.environ | interrupting_at(world, module))
    assert done.returncode == 130
    assert done.stdout == ""
    assert done.stderr == ""


def test_also_where_python_cannot_raise(world):
    """Importing runs many finalizers. Python prints the traceback of an exception in one, and then goes on."""
    done = world.synapse("sessions", env=os.environ | interrupting_at(world, "trio", in_finalizer=True))
    assert done.returncode == 130
    assert done.stdout == ""
    assert done.stderr == ""


def test_the_chat_gives_the_terminal_back(world):
    with on_terminal(world, env=interrupting_at(world, "trio")) as chat:
        assert chat.process.wait(PATIENCE_S) == 130
        assert chat.echoes
