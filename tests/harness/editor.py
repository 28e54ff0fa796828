"""`synapse acp` in an editor made of the official TypeScript client.

Its methods block, so the daemon must be another process. With none running, the command hosts one.
"""

import json
import os
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import jsonschema

from tests.harness.world import PATIENCE_S, PROGRAMS, wait_until

SDK = "@agentclientprotocol/sdk"


class Refusal(Exception):
    """The agent answered a request with an error."""

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Editor:
    """Sends orders to editor.mjs, and collects what it reports. That file lists the forms of both."""

    def __init__(self, process, cwd):
        self._process = process
        self._cwd = str(cwd)
        self.session_id = None
        self.reports = []
        self.methods = []  # The method of each request so far. Their ids count from 1.
        self.reader = threading.Thread(target=self._read)
        self.reader.start()
        self._questions_taken = 0

    def _read(self):
        for line in self._process.stdout:
            self.reports.append(json.loads(line))

    def _send(self, **order):
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def _wait_for(self, key, value):
        return wait_until(lambda: next((each for each in self.reports if each.get(key) == value), None))

    def start(self, method, **params):
        """Send a request, and return the id for `finish`."""
        self.methods.append(method)
        self._send(id=len(self.methods), method=method, params=params)
        return len(self.methods)

    def finish(self, request):
        reply = self._wait_for("id", request)
        if "error" in reply:
            raise Refusal(**reply["error"])
        return reply["result"]

    def withdraw(self, request):
        self._send(withdraw=request)

    def call(self, method, **params):
        return self.finish(self.start(method, **params))

    def in_session(self, method, **params):
        return self.call(f"session/{method}", sessionId=self.session_id, **params)

    def new_session(self, servers=()):
        result = self.call("session/new", cwd=self._cwd, mcpServers=servers)
        self.session_id = result["sessionId"]
        return result

    def load(self, session_id, method="load"):
        self.session_id = session_id
        return self.in_session(method, cwd=self._cwd, mcpServers=[])

    def begin(self, *blocks):
        """Send a prompt of strings and content blocks, and return the id for `finish`."""
        prompt = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        return self.start("session/prompt", sessionId=self.session_id, prompt=prompt)

    def prompt(self, *blocks):
        return self.finish(self.begin(*blocks))["stopReason"]

    def cancel(self):
        self._send(method="session/cancel", params={"sessionId": self.session_id})

    def question(self):
        """Wait for the next permission request."""
        number = self._questions_taken
        self._questions_taken += 1
        return self._wait_for("question", number)

    def answer(self, question, kind):
        [option] = (each["optionId"] for each in question["options"] if each["kind"] == kind)
        self._send(question=question["question"], outcome={"outcome": "selected", "optionId": option})

    def dismiss(self, question):
        self._send(question=question["question"], outcome={"outcome": "cancelled"})

    def wait_until_withdrawn(self, question):
        self._wait_for("withdrawn", question["question"])

    def updates(self, *kinds):
        found = (each["update"] for each in self.reports if "update" in each)
        return [update for update in found if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message"):
        return "".join(update["content"]["text"] for update in self.updates(f"{kind}_chunk"))

    def tool_calls(self):
        """Return the tool calls as the editor shows them now. Each must have been announced exactly once."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            is_announcement = update["sessionUpdate"] == "tool_call"
            is_new = update["toolCallId"] not in calls
            assert is_announcement == is_new, update
            calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())


@contextmanager
def open_editor(world, needs, *arguments):
    """Start an initialised editor. On leaving, the command must end cleanly, having printed nothing but stable ACP."""
    modules = _find_node_modules(needs)
    command = [needs("node"), Path(__file__).with_suffix(".mjs"), modules, PROGRAMS / "synapse", "acp", *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=world.work, encoding="utf-8", start_new_session=True, **pipes) as process:
        editor = Editor(process, world.work)
        try:
            editor.call("initialize", protocolVersion=1)
            yield editor
            process.stdin.close()
            process.wait(PATIENCE_S)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            editor.reader.join()
            errors = process.stderr.read()
            print(errors)
    assert process.returncode == 0, errors
    assert "Traceback" not in errors
    schema = json.loads((modules / SDK / "schema/v1/schema.json").read_bytes())
    _check_against_schema(editor, schema["$defs"])


def _find_node_modules(needs):
    """Find the `node_modules` that holds the SDK, by way of its `.bin` folder on PATH."""
    for folder in os.get_exec_path():
        modules = Path(folder).parent
        if (modules / SDK).is_dir():
            return modules
    return needs(SDK)  # It is no program either, so this skips or fails the test.


def _check_against_schema(editor, definitions):
    """Validate all that the agent sent. The client alone would not notice much, since it drops what it cannot read."""

    def check(value, method, *, is_reply):
        [name] = (
            name
            for name, definition in definitions.items()
            if definition.get("x-method") == method and name.endswith("Response") == is_reply
        )
        jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions}).validate(value)

    for report in editor.reports:
        if "line" in report:
            message = json.loads(report["line"])
            if "method" in message:
                check(message["params"], message["method"], is_reply=False)
        elif "result" in report:
            check(report["result"], editor.methods[report["id"] - 1], is_reply=True)
