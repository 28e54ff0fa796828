"""A user's machine in a temporary folder: settings, a state directory and a git repository."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import trio

from synapse.client import connect
from synapse.runtime.daemon.options import Options
from synapse.runtime.daemon.root import open_daemon
from synapse.statedir import StateDir, resolved_catalog_path
from tests.harness.postgres import run_sql

PATIENCE_S = 20
PROGRAMS = Path(sys.executable).parent
JSON_PORT = Path(__file__).with_name("json_port.py")
KEY = "sk-scripted-0123456789"
APIS = {"chat": "openai-chat:c", "responses": "openai-responses:gpt-6", "anthropic": "anthropic:claude-sonnet-5"}


class World:
    """A home folder and a project, with settings that name the scripted model."""

    def __init__(self, root, model):
        self.root = root
        self.model = model
        self.home = root / "home"
        self.work = root / "work"
        self.has_json_port = False  # whether the programs that it starts get the double of the workspace port
        self.config = self.home / ".config/synapse/config.toml"
        self.state = StateDir(self.config.parent / "runtime")
        self.env = {"HOME": str(self.home), "XDG_CONFIG_HOME": str(self.home / ".config"), "SCRIPTED_KEY": KEY}
        self.config.parent.mkdir(parents=True)
        self.work.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        self.configure()

    def configure(self, top="", tables=""):
        """Write the user's settings anew: top-level keys, then the scripted model, then further tables."""
        model = f'model = "openai:scripted"\nbase_url = "{self.model.url}"\napi_key_env = "SCRIPTED_KEY"'
        self.config.write_text(f"{top}\n[models.scripted]\n{model}\n{tables}")

    def configure_each_api(self, default="chat", settings=""):
        """Name the scripted model `chat`, `responses` and `anthropic`, and another model of each with a 2 added."""
        text = f'model = "{default}"\n'
        for api, model in APIS.items():
            for suffix in ("", "2"):
                text += f'[models.{api}{suffix}]\nmodel = "{model}{suffix}"\n'
                text += f'base_url = "{self.model.url}"\n{settings}\n'
        self.config.write_text(text)

    def sql(self, statement, *parameters):
        """Run a statement on the daemon's database, whichever kind it is, and give the rows."""
        url = self.env.get("SYNAPSE_DATABASE_URL")
        if url:
            return run_sql(f"{url}?target_session_attrs=read-write", statement, *parameters)
        with closing(sqlite3.connect(resolved_catalog_path(self.state), isolation_level=None)) as db:
            return db.execute(statement, parameters).fetchall()

    def write(self, name, content):
        """Write text or bytes to a file of the project, and give its path."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.work, env=os.environ | self.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def commit(self):
        """Commit all of the project's files, making it a repository if it is none yet."""
        self.git("init", "-qb", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "files")

    @asynccontextmanager
    async def daemon(self, **options):
        """Run the real daemon in this process."""
        async with open_daemon(Options(self.state, **{"port": 0, **options})) as daemon:
            await daemon.lifecycle.start()
            yield daemon
            await daemon.lifecycle.shutdown()

    def connect(self, **options):
        return connect(self.state.path, **options)

    @contextmanager
    def process(self, program, *arguments, **options):
        """Start one of our programs in the project's folder, and kill it when the block ends."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.work}
        launcher = [sys.executable, "-P", JSON_PORT, program] if self.has_json_port else [PROGRAMS / program]
        command = [*launcher, *map(str, arguments)]
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes | options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def daemon_process(self, *arguments, **options):
        """Start the daemon as a process, and wait for its ready line, which is kept as `process.ready`."""
        with self.process("synapse-runtime", *arguments, **options) as process:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.ready = json.loads(line)
            yield process

    def run(self, program, *arguments, input=None, **options):
        """Run one of our programs to its end. A traceback fails the test."""
        with self.process(program, *arguments, stdin=subprocess.PIPE, **options) as process:
            stdout, stderr = process.communicate(input, timeout=PATIENCE_S * 3)
        assert "\nTraceback" not in f"\n{stderr}", stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def synapse(self, *arguments, **options):
        return self.run("synapse", *arguments, **options)

    def state_files_with(self, content):
        return [path for path in self.state.path.rglob("*") if path.is_file() and content in path.read_bytes()]

    def files(self):
        """Map the name of each file outside `.git` to its mode and content, and that of each link to its target."""
        found = {}
        for path in self.work.rglob("*"):
            if ".git" in path.parts:
                continue
            name = str(path.relative_to(self.work))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif not path.is_dir():
                found[name] = (path.stat().st_mode, path.read_bytes())
        return found

    @property
    def token(self):
        return self.state.token.read_text().strip()

    @property
    def port(self):
        return self.state.read_discovery().port


async def until(condition):
    """Poll for a true value, and give it. This is for other threads and processes, which no virtual clock drives."""
    with trio.fail_after(PATIENCE_S):
        while not (value := condition()):
            await trio.sleep(0.005)
    return value


def wait_until(condition):
    """Do as `until` does, in a test that is not async."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def processes_with(marker):
    """The ids of live processes whose command line holds the marker."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
