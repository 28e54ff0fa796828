"""What every driver shares: spawning a daemon, timing a turn, JSON-RPC over a WebSocket."""

import asyncio
import itertools
import json
import os
import socket
import time
from pathlib import Path

import aiohttp

ARENA_HOME = Path(os.environ["ARENA_HOME"])  # The peers are installed here.
CONTEXT_WINDOW = 1_000_000  # This is large enough that no scenario triggers compaction.


class Failure(Exception):
    """The peer did not do the work."""


class Turn:
    """One turn as the client sees it. Its times are those of `time.monotonic()`."""

    def __init__(self, script_id):
        self.script_id = script_id
        self.submitted = time.monotonic()
        self.deltas = []  # Each is a pair of its arrival time and its text.
        self.ended = None
        self.error = None
        self.log = None  # This is what the model saw and sent, once the bench has verified the turn.
        self.done = asyncio.Event()

    def add(self, text):
        if text:
            self.deltas.append((time.monotonic(), text))

    def end(self, error=None):
        if not self.done.is_set():
            self.ended = time.monotonic()
            self.error = error
            self.done.set()

    @property
    def text(self):
        return "".join(text for _, text in self.deltas)

    @property
    def first_ms(self):
        return (self.deltas[0][0] - self.submitted) * 1000

    @property
    def total_ms(self):
        return (self.ended - self.submitted) * 1000


class Driver:
    """Starts one peer and speaks its protocol. A subclass supplies `install_dir` and the first six methods."""

    install_dir = None

    def tools(self):
        """Maps "read" and "shell" to [tool name, arguments], in which $ARG stands for a file name or a command."""
        raise NotImplementedError

    def version(self):
        raise NotImplementedError

    async def start(self):
        """Writes the config, spawns the daemon, and returns after its first successful request."""
        raise NotImplementedError

    async def new_session(self):
        """Creates a session, subscribes to its events, and gives its id."""
        raise NotImplementedError

    async def submit(self, session, text):
        """Starts a turn, whose events must reach `self.turns[session]`."""
        raise NotImplementedError

    async def reopen(self, session):
        """Subscribes again after a restart. It gives the stored history, and the session's state in words."""
        raise NotImplementedError

    def __init__(self, scratch, options):
        self.options = options
        self.scratch = scratch
        self.home = scratch / "home"
        self.work = scratch / "work"
        self.model_url = None
        self.http = None
        self.process = None
        self.spawned = None  # This is the time at which the daemon was started.
        self.turns = {}  # This holds each session's latest turn.
        self.tasks = []
        self.notes = {}  # These are added to the scenario's figures.

    def write(self, relative, text):
        path = self.home / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def connect(self):
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=8 << 20,
        )

    async def spawn(self, command, env=(), read_stdout=False):
        self.connect()
        base = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
        }
        with open(self.scratch / "daemon.log", "ab") as log:
            self.spawned = time.monotonic()
            self.process = await asyncio.create_subprocess_exec(
                *map(str, command),
                cwd=self.home,
                env={**base, **dict(env)},
                stdin=asyncio.subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                stdout=asyncio.subprocess.PIPE if read_stdout else log,
            )

    async def when_up(self, attempt):
        """Repeats `attempt` until the daemon's port answers."""
        while self.process.returncode is None:
            try:
                return await attempt()
            except (aiohttp.ClientConnectionError, TimeoutError):
                await asyncio.sleep(0.01)
        raise Failure(f"daemon exited with {self.process.returncode} while starting")

    async def request(self, method, path, body=None, **extra):
        async with self.http.request(method, self.url + path, json=body, **extra) as response:
            text = await response.text()
            if response.status >= 400:
                raise Failure(f"{method} {path}: {response.status} {text[:300]}")
            return json.loads(text) if text else None

    def background(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine))

    def lost(self, sessions, why):
        """Fails the turns of sessions whose connection has closed."""
        for session in sessions:
            if session in self.turns:
                self.turns[session].end(why)

    async def exited(self):
        # `process.wait()` would also wait for any orphans that hold the daemon's stdout.
        while self.process.returncode is None:
            await asyncio.sleep(0.002)
        return self.process.returncode

    async def stop(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.exited()
        for task in self.tasks:
            task.cancel()
        if self.http:
            await self.http.close()
        self.turns = {}
        self.tasks = []


class RpcError(Failure):
    """The peer answered a request with an error."""


class Rpc:
    """A JSON-RPC client on an open WebSocket. Its `read()` must be running in a task."""

    def __init__(self, ws, on_notification, on_close):
        self.ws = ws
        self.on_notification = on_notification
        self.on_close = on_close
        self.ids = itertools.count(1)
        self.waiting = {}

    async def call(self, method, **params):
        number = next(self.ids)
        reply = asyncio.get_running_loop().create_future()
        self.waiting[number] = reply
        await self.ws.send_json({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        message = await reply
        if "error" in message:
            raise RpcError(f"{method}: {message['error']}")
        return message["result"]

    async def read(self):
        async for frame in self.ws:
            if frame.type is not aiohttp.WSMsgType.TEXT:
                break
            message = json.loads(frame.data)
            if "method" in message:
                self.on_notification(message["method"], message.get("params", {}))
            else:
                self.settle(message["id"], message)
        why = f"connection closed ({self.ws.close_code})"
        for number in list(self.waiting):
            self.settle(number, {"error": why})
        self.on_close(why)

    def settle(self, number, message):
        reply = self.waiting.pop(number, None)
        if reply and not reply.done():
            reply.set_result(message)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def npm_version(prefix, package):
    return json.loads((prefix / "node_modules" / package / "package.json").read_text())["version"]
