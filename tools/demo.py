"""Shows a whole `synapse run` in a scratch repository: `nox -s demo`. Only the model is scripted."""

import subprocess
import sys

from tests.harness import repair
from tests.harness.world import PROGRAMS
from tools.scratch import scratch_world


def main():
    print("The model's replies in this demo are scripted. The daemon, the tools and the repository are real.\n")
    with scratch_world() as world:
        repair.prepare(world)
        for command in (["run", repair.PROMPT], ["sessions"]):
            print(f"$ {subprocess.list2cmdline(['synapse', *command])}", flush=True)
            subprocess.run([PROGRAMS / "synapse", *command], cwd=world.work, stdin=subprocess.DEVNULL, check=True)
            print()
        sys.stdout.write(f"$ git diff\n{world.git('diff')}")


if __name__ == "__main__":
    main()
