"""A user's machine in a temporary folder, for the tools that run real daemons."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness.model import serve_model
from tests.harness.world import PROGRAMS, World


@contextmanager
def scratch_world():
    """Gives a `World` with a scripted model. It changes this process's environment for good, so children use it too."""
    with tempfile.TemporaryDirectory() as folder, serve_model() as model:
        world = World(Path(folder).resolve(), model)
        for name in list(os.environ):
            if name.startswith("SYNAPSE_"):
                del os.environ[name]
        os.environ.update(world.env)
        os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        yield world
