"""Starts the tiny llama.cpp model, and has it complete a tool-calling turn through `synapse run`."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

START_PATIENCE_S = 900  # The first start downloads the server and the model.
MODELS = ("openai-chat:tiny", "openai-responses:tiny", "anthropic:tiny")


def wait_until_ready(server, url):
    deadline = time.monotonic() + START_PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return
        time.sleep(0.5)
    sys.exit("the model server did not start")


def run_turn(model, url, folder):
    (folder / "notes.txt").write_text("The launch is on Tuesday.\n")
    env = os.environ | {
        "XDG_CONFIG_HOME": str(folder / "config"),
        "SYNAPSE_STATE_DIR": str(folder / "state"),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "",
    }
    command = ["synapse", "run", "--json", "--model", model, "Read the file notes.txt"]
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=60)
    payloads = {event["kind"]: event["payload"] for event in map(json.loads, done.stdout.splitlines())}
    ending = payloads.get("turn_completed", {})
    has_read_the_file = "Tuesday" in payloads.get("tool_finished", {}).get("output", "")
    has_answered = ending.get("final_text") and ending.get("input_tokens")
    if done.returncode != 0 or not has_read_the_file or not has_answered:
        sys.exit(f"{model} failed:\n{json.dumps(payloads, indent=1)}")
    print(f"{model}: read the file, used {ending['input_tokens']} tokens, and said {ending['final_text'][:60]!r}")


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([Path(__file__).with_name("serve"), str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_ready(server, url)
            for model in MODELS:
                with tempfile.TemporaryDirectory() as folder:
                    run_turn(model, url, Path(folder))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
