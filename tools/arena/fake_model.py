"""A scripted model server: streaming Chat Completions and Responses.

The newest user message holding `[[arena id=X key=value ...]]` picks the behaviour:

    say=N      answer with N text deltas (default 1)
    width=N    pad each delta to N characters
    rate=N     N deltas a second, each carrying the time it was sent
    read=N     first make N file-read calls, one per request
    shell=N    first make N shell calls, one per request
    hang=tool  say the text, then call the shell with a long sleep
    hang=text  say the text, then go silent without ending the stream

`GET /log/X` tells what the server saw and sent for that id, so work can be verified.
Run as `fake_model.py TOOLS_JSON`; the port is printed on stdout.
"""

import asyncio
import json
import re
import socket
import sys
import time
from collections import defaultdict

from aiohttp import web

DIRECTIVE = re.compile(r"\[\[arena ([^\]]*)\]\]")
LONG_SLEEP = "setsid sleep 300 >/dev/null 2>&1 & sleep 300"


def sse(payload, event=None):
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {json.dumps(payload)}\n\n".encode()


class ChatWire:
    """Encodes one reply for the Chat Completions API."""

    history_key = "messages"

    def __init__(self, reply_id, prompt_tokens):
        self.id = reply_id
        self.prompt_tokens = prompt_tokens

    @staticmethod
    def tool_results(history):
        return {m["tool_call_id"]: m["content"] for m in history if m.get("role") == "tool"}

    def chunk(self, delta, finish=None, **extra):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        head = {"id": self.id, "object": "chat.completion.chunk", "created": 1, "model": "fake"}
        return sse({**head, "choices": [choice], **extra})

    def begin(self, has_text):
        return self.chunk({"role": "assistant", "content": ""})

    def delta(self, text):
        return self.chunk({"content": text})

    def end(self, text, call):
        out = b""
        if call:
            function = {"name": call["name"], "arguments": call["arguments"]}
            item = {"index": 0, "id": call["call_id"], "type": "function", "function": function}
            out += self.chunk({"tool_calls": [item]})
        n_in = self.prompt_tokens
        n_out = len(text) // 4 + 1
        usage = {"prompt_tokens": n_in, "completion_tokens": n_out, "total_tokens": n_in + n_out}
        out += self.chunk({}, "tool_calls" if call else "stop", usage=usage)
        return out + b"data: [DONE]\n\n"


class ResponsesWire:
    """Encodes one reply for the Responses API."""

    history_key = "input"

    def __init__(self, reply_id, prompt_tokens):
        self.id = reply_id
        self.prompt_tokens = prompt_tokens
        self.message = {"type": "message", "id": f"msg_{reply_id}", "role": "assistant"}

    @staticmethod
    def tool_results(history):
        results = (m for m in history if m.get("type") == "function_call_output")
        return {m["call_id"]: m["output"] for m in results}

    def event(self, kind, **fields):
        return sse({"type": f"response.{kind}", **fields}, f"response.{kind}")

    def begin(self, has_text):
        out = self.event("created", response={"id": self.id})
        if has_text:
            item = {**self.message, "content": []}
            out += self.event("output_item.added", output_index=0, item=item)
        return out

    def delta(self, text):
        where = {"item_id": self.message["id"], "output_index": 0, "content_index": 0}
        return self.event("output_text.delta", delta=text, **where)

    def end(self, text, call):
        items = []
        if text:
            items.append({**self.message, "content": [{"type": "output_text", "text": text}]})
        if call:
            items.append({"type": "function_call", "id": f"fc_{self.id}", **call})
        out = b"".join(self.event("output_item.done", output_index=i, item=item) for i, item in enumerate(items))
        n_in = self.prompt_tokens
        n_out = len(text) // 4 + 1
        usage = {"input_tokens": n_in, "output_tokens": n_out, "total_tokens": n_in + n_out}
        done = {"id": self.id, "status": "completed", "output": items, "usage": usage}
        return out + self.event("completed", response=done)


def find_script(history):
    for message in reversed(history):
        if message.get("role") == "user":
            found = DIRECTIVE.findall(json.dumps(message.get("content")))
            if found:
                return dict(pair.split("=") for pair in found[-1].split())
    return None


class FakeModel:
    """Answers by the script in the prompt. `tools` is what the peer's driver gives from its `tools()`."""

    def __init__(self, tools):
        self.tools = tools
        self.logs = defaultdict(lambda: {"requests": [], "results_ok": 0, "text": ""})
        self.totals = {"requests": 0, "side_requests": 0, "streams": 0, "peak_streams": 0}

    def tool_call(self, kind, value, call_id):
        name, template = self.tools[kind]
        arguments = json.dumps(template).replace("$ARG", value)
        return {"call_id": call_id, "name": name, "arguments": arguments}

    def next_call(self, script, results, log):
        """Checks the previous tool result, and gives the next call, or None if the script has no more."""
        prefix = f"call_{script['id']}_"
        step = sum(call_id.startswith(prefix) for call_id in results)
        if step:
            last = json.dumps(results[f"{prefix}{step - 1}"])
            if f"proof-{step - 1}-end" in last:
                log["results_ok"] += 1
            else:
                log["bad_result"] = last[:400]
        if step < int(script.get("read", 0)):
            return self.tool_call("read", f"f{step}.txt", f"{prefix}{step}")
        if step < int(script.get("shell", 0)):
            # The quotes keep the proof out of the command itself: only running it yields it.
            return self.tool_call("shell", f"echo proof-{step}-'end'", f"{prefix}{step}")
        if script.get("hang") == "tool" and not step:
            return self.tool_call("shell", LONG_SLEEP, f"{prefix}0")
        return None

    async def answer(self, request):
        raw = await request.read()
        body = json.loads(raw)
        self.totals["requests"] += 1
        wire_type = ResponsesWire if request.path.endswith("responses") else ChatWire
        wire = wire_type(f"r{self.totals['requests']}", len(raw) // 4)
        history = body[wire.history_key]
        script = find_script(history)
        lacks_the_peers_tools = self.tools and not body.get("tools")
        if not script or lacks_the_peers_tools:  # The peer asks for a title, a summary or the like.
            self.totals["side_requests"] += 1
            script = {"id": "side"}
        log = self.logs[script["id"]]
        tools = body.get("tools", [])
        log["requests"].append(
            {
                "bytes": len(raw),
                "tool_bytes": len(json.dumps(tools, separators=(",", ":"))),
                "tools": [t.get("function", t).get("name", t.get("type")) for t in tools],
                "replies_in_history": sum(m.get("role") == "assistant" for m in history),
            }
        )
        call = self.next_call(script, wire.tool_results(history), log)
        count = 0 if call and "hang" not in script else int(script.get("say", 1))

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        self.totals["streams"] += 1
        self.totals["peak_streams"] = max(self.totals["peak_streams"], self.totals["streams"])
        try:
            await response.write(wire.begin(count > 0))
            text = await self.speak(response, wire, script, count)
            log["text"] += text
            if script.get("hang") == "text":
                await asyncio.sleep(300)
            await response.write_eof(wire.end(text, call))
        except ConnectionError:
            log["dropped"] = True
        finally:
            self.totals["streams"] -= 1
        return response

    async def speak(self, response, wire, script, count):
        rate = float(script.get("rate", 0))
        width = int(script.get("width", 0))
        started = time.monotonic()
        said = []
        for i in range(count):
            if rate:
                await asyncio.sleep(started + i / rate - time.monotonic())
                word = f"t{time.monotonic_ns() // 1000};"
            else:
                word = f"w{i}".ljust(width - 1, "x") + ";"
            said.append(word)
            await response.write(wire.delta(word))
        return "".join(said)

    async def show_log(self, request):
        return web.json_response({**self.logs[request.match_info["id"]], "totals": self.totals})


def main():
    model = FakeModel(json.loads(sys.argv[1]))
    app = web.Application(client_max_size=256 << 20)
    app.router.add_post("/v1/chat/completions", model.answer)
    app.router.add_post("/v1/responses", model.answer)
    app.router.add_get("/log/{id}", model.show_log)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


if __name__ == "__main__":
    main()
