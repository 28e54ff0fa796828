"""`synapse-runtime`: JSON-RPC over WebSocket, Chat Completions towards the model."""

import asyncio
import json
from contextlib import suppress

from .base import CONTEXT_WINDOW, Driver, Failure, Rpc, RpcError

CONFIG = """\
model = "fake"

[models.fake]
model = "openai:fake"
base_url = "{url}"
api_key_env = "ARENA_KEY"
context_window = {window}
"""


class Ours(Driver):
    """Runs the daemon in --venv with its default mode and durability. Each session has its own connection."""

    async def start(self):
        state = self.home / "state"
        program = self.install_dir / "bin/synapse-runtime"
        await self.spawn([program, "--state-dir", state, "--port", 0], self.configure(), read_stdout=True)
        ready = await self.process.stdout.readline()
        if not ready:
            raise Failure("daemon exited without a ready line")
        self.url = f"ws://127.0.0.1:{json.loads(ready)['port']}"
        self.token = (state / "token").read_text().strip()
        self.links = {}  # Separate clients would each have a connection too.
        self.cursors = {}
        self.control = await self.dial(None)
        project = await self.control.call("runtime.project.register", workspace_path=str(self.work))
        self.project = project["project_id"]

    async def dial(self, session):
        headers = {"Authorization": f"Bearer {self.token}"}
        ws = await self.http.ws_connect(self.url, headers=headers, max_msg_size=0)
        rpc = Rpc(
            ws,
            lambda method, params: self.notified(session, method, params),
            lambda why: self.lost([session], why),
        )
        self.background(rpc.read())
        await rpc.call("runtime.protocol.negotiate", versions=["1"])
        return rpc

    def notified(self, session, method, params):
        if method == "runtime.event":
            sequence = params["event"]["sequence"]
            if sequence <= self.cursors[session]:
                self.notes["FAILED"] = "an event was repeated or out of order"
            self.cursors[session] = sequence
        turn = self.turns.get(session)
        if not turn:
            return
        if method != "runtime.event":
            turn.end(f"{method}: {params}")
            return
        kind = params["event"]["kind"]
        payload = params["event"]["payload"]
        if kind == "answer_delta":
            turn.add(payload["text"])
        elif kind == "turn_completed":
            turn.end()
        elif kind in ("turn_failed", "turn_cancelled"):
            turn.end(f"{kind}: {payload.get('error')}")

    def ref(self, session):
        return {"project_id": self.project, "thread_id": session}

    async def attach(self, session):
        rpc = await self.dial(session)
        self.links[session] = rpc
        view = (await rpc.call("runtime.session.open", session=self.ref(session)))["view"]
        self.cursors[session] = view["latest_sequence"]
        await self.watch(session)
        return view

    async def watch(self, session):
        await self.links[session].call(
            "runtime.events.watch", session=self.ref(session), after=self.cursors[session], queue_size=4096
        )

    async def new_session(self):
        created = await self.control.call("runtime.session.create", project_id=self.project, title="arena")
        session = created["session"]["thread_id"]
        await self.attach(session)
        return session

    async def submit(self, session, text):
        await self.links[session].call("runtime.turn.submit", session=self.ref(session), text=text)

    @property
    def install_dir(self):
        return self.options.venv.resolve()

    def version(self):
        return "this checkout"

    def tools(self):
        return {"read": ["read_file", {"file_path": "$ARG"}], "shell": ["shell", {"command": "$ARG"}]}

    def configure(self):
        self.write(".config/synapse/config.toml", CONFIG.format(url=self.model_url, window=CONTEXT_WINDOW))
        env = {"ARENA_KEY": "fake"}
        if self.options.mode:
            env["SYNAPSE_MODE"] = self.options.mode
        return env

    async def reopen(self, session):
        """A restart resumes the interrupted run, and the script would hang it again, so this cancels it."""
        rpc_session = self.ref(session)
        view = await self.attach(session)
        rpc = self.links[session]
        if view["active_turn_id"]:
            with suppress(RpcError):  # It may have ended meanwhile.
                await rpc.call("runtime.turn.cancel", session=rpc_session, expected_turn_id=view["active_turn_id"])
        while (await rpc.call("runtime.session.get", session=rpc_session))["active_turn_id"]:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)  # Its ending must not be taken for the next turn's.
        history = await rpc.call("runtime.session.history", session=rpc_session)
        return history["events"], f"{view['status']}, {history['total_turns']} turns in history"
