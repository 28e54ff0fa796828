"""`codex app-server`: JSON-RPC over one WebSocket, Responses API towards the model."""

import asyncio

from .base import ARENA_HOME, CONTEXT_WINDOW, Driver, Failure, Rpc, RpcError, free_port, npm_version

CONFIG = """\
model = "fake"
model_provider = "arena"
model_context_window = {window}
approval_policy = "never"
sandbox_mode = "danger-full-access"  # the other peers run their tools unsandboxed too
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
daemon_updates = false
api_key_model_discovery = false

[model_providers.arena]
name = "arena"
base_url = "{url}"
wire_api = "responses"
"""


class Codex(Driver):
    install_dir = ARENA_HOME / "codex"

    def version(self):
        return npm_version(self.install_dir, "@openai/codex")

    def tools(self):
        # There is no file-read tool: files are read through the shell.
        return {"read": ["exec_command", {"cmd": "cat $ARG"}], "shell": ["exec_command", {"cmd": "$ARG"}]}

    async def start(self):
        self.write(".codex/config.toml", CONFIG.format(window=CONTEXT_WINDOW, url=self.model_url))
        # We start the native program, so that npm's Node launcher is not measured.
        program = next(self.install_dir.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"))
        url = f"ws://127.0.0.1:{free_port()}"
        await self.spawn([program, "app-server", "--listen", url])
        ws = await self.when_up(lambda: self.http.ws_connect(url, max_msg_size=0))
        self.rpc = Rpc(ws, self.notified, lambda why: self.lost(self.turns, why))
        self.background(self.rpc.read())
        await self.rpc.call("initialize", clientInfo={"name": "arena", "version": "1"})
        await ws.send_json({"method": "initialized"})

    def notified(self, method, params):
        turn = self.turns.get(params.get("threadId"))
        if turn and method == "item/agentMessage/delta":
            turn.add(params["delta"])
        elif turn and method == "turn/completed":
            result = params["turn"]
            turn.end(None if result["status"] == "completed" else f"{result['status']}: {result['error']}")

    async def new_session(self):
        return (await self.rpc.call("thread/start", cwd=str(self.work)))["thread"]["id"]

    async def submit(self, session, text):
        # Under a burst it answers "retry later"; the wait counts towards the turn's time.
        for _ in range(100):
            try:
                return await self.rpc.call("turn/start", threadId=session, input=[{"type": "text", "text": text}])
            except RpcError as error:
                if "retry later" not in str(error):
                    raise
                self.notes["overload_refusals"] = self.notes.get("overload_refusals", 0) + 1
                await asyncio.sleep(0.25)
        raise Failure("server stayed overloaded")

    async def reopen(self, session):
        thread = (await self.rpc.call("thread/resume", threadId=session))["thread"]
        turns = thread["turns"]
        return turns, f"{thread['status']['type']}, turns {[turn['status'] for turn in turns]}"
