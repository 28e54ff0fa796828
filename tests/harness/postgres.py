"""PostgreSQL servers of the tests' own, from the system's binaries: in a temporary folder, as an ordinary user."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

AS_A_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}  # it refuses root


def find_programs():
    """Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return found[0] and Path(found[0]).resolve().parent


class Server:
    def __init__(self, folder, settings):
        self.folder, self._settings, self.process, self._names = folder, settings, None, itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def url(self, name="postgres", *others):
        return f"postgresql://synapse@{','.join(f'127.0.0.1:{each.port}' for each in (self, *others))}/{name}"

    def sql(self, statement, *parameters, name="postgres"):
        return run_sql(self.url(name), statement, *parameters)

    def new_database(self):
        self.sql(f"CREATE DATABASE {(name := f'test{next(self._names)}')}")
        return name

    def tool(self, name, *arguments):
        subprocess.run([find_programs() / name, *arguments], check=True, capture_output=True, cwd="/", **AS_A_USER)

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self._settings}
        command = [find_programs() / "postgres", "-D", self.folder, *(f"--{k}={v}" for k, v in settings.items())]
        with open(f"{self.folder}.log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **AS_A_USER)
        import psycopg

        while True:
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            assert self.process.poll() is None, Path(f"{self.folder}.log").read_text()
            time.sleep(0.02)

    def crash(self):
        """SIGQUIT: it ends at once, and writes nothing more."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def follow(self, primary):
        """Become its synchronous standby."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.tool("pg_basebackup", "-d", primary.url(), "-D", self.folder, "-R", "-N", "--checkpoint=fast")
        self.start()
        primary.require_standby("*")
        while not primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"):
            time.sleep(0.02)

    def promote(self):
        self.require_standby("")
        self.sql("SELECT pg_promote()")

    def require_standby(self, names):
        self.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.sql("SELECT pg_reload_conf()")


def run_sql(url, statement, *parameters):
    import psycopg  # the tools that need no cluster run without it

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement.replace("%", "%%").replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def run_postgres(*, standby=False, **settings):
    """Gives the servers, the primary first."""
    with tempfile.TemporaryDirectory() as folder:
        if AS_A_USER:
            os.chown(folder, AS_A_USER["user"], AS_A_USER["group"])
        servers = [Server(Path(folder, str(number)), settings) for number in range(1 + standby)]
        try:
            options = "--username=synapse", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
            servers[0].tool("initdb", servers[0].folder, *options)
            servers[0].start()
            if standby:
                servers[1].follow(servers[0])
            yield servers
        finally:
            for server in servers:
                server.crash()
