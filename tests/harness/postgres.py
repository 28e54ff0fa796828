"""The tests' own PostgreSQL servers. They run from the system's binaries, in a temporary folder, on loopback."""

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

NOBODY = 65534
# These are options for `subprocess`. PostgreSQL refuses to run as root.
AS_A_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def find_programs():
    """Give the folder of PostgreSQL's programs, or None. Debian keeps them off the PATH."""
    debians = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(debians, default=None) or shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    """One server process and its data folder."""

    def __init__(self, folder, settings):
        self.folder = folder
        self.process = None
        self._settings = settings
        self._database_numbers = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def url(self, name="postgres", *others):
        """Give the URL of a database. A client tries this server first, and then the `others`."""
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (self, *others))
        return f"postgresql://synapse@{hosts}/{name}"

    def sql(self, statement, *parameters, name="postgres"):
        return run_sql(self.url(name), statement, *parameters)

    def new_database(self):
        name = f"test{next(self._database_numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return name

    def tool(self, name, *arguments):
        subprocess.run([find_programs() / name, *arguments], check=True, capture_output=True, cwd="/", **AS_A_USER)

    def start(self):
        """Return once the server answers."""
        import psycopg

        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self._settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [find_programs() / "postgres", "-D", self.folder, *options]
        with open(f"{self.folder}.log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **AS_A_USER)
        while True:
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            assert self.process.poll() is None, Path(f"{self.folder}.log").read_text()
            time.sleep(0.02)

    def crash(self):
        """End the server at once. After SIGQUIT it writes nothing more."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def follow(self, primary):
        """Start afresh as the primary's synchronous standby."""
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
    """Run one statement with `?` for its parameters, and give its rows."""
    import psycopg  # here, so that the tools that need no cluster run without it

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement.replace("%", "%%").replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def run_postgres(*, standby=False, **settings):
    """Run a primary, and a synchronous standby if asked. Give the list of servers, the primary first."""
    with tempfile.TemporaryDirectory() as folder:
        if AS_A_USER:
            os.chown(folder, NOBODY, NOBODY)
        primary = PostgresServer(Path(folder, "0"), settings)
        servers = [primary]
        if standby:
            servers.append(PostgresServer(Path(folder, "1"), settings))
        try:
            options = "--username=synapse", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
            primary.tool("initdb", primary.folder, *options)
            primary.start()
            if standby:
                servers[1].follow(primary)
            yield servers
        finally:
            for server in servers:
                server.crash()
