"""Anthropic Messages as a server speaks it: `check` refuses what the real API would, and `Stream` writes a reply."""

import json
import re

from tests.harness.script import Call, Think, require, seal, sse

ID = re.compile(r"[a-zA-Z0-9_-]+")
STOP_REASONS = {"length": "max_tokens", "stop": "end_turn", "tool_calls": "tool_use"}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check(body):
    require(body["stream"] is True and body["max_tokens"] > 0, "stream and max_tokens are required")
    require(body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"], "the budget is too large")
    require(json.dumps(body).count('"cache_control"') <= 4, "more than four cache markers")
    require(all(tool["input_schema"]["type"] == "object" for tool in body.get("tools", ())), "invalid tool")
    messages = body["messages"]
    require(messages[0]["role"] == messages[-1]["role"] == "user", "the user's message must come first and last")
    used_ids = set()
    unanswered = []
    for message in messages:
        blocks = _blocks(message["content"])
        require(blocks, "a message is empty")
        _check_results(blocks, unanswered)
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            _check_block(body, block, used_ids)


def _check_results(blocks, unanswered):
    """A message must open with one result for each call of the message before it, and hold no other result."""
    answered = [block.get("tool_use_id", "") for block in blocks[: len(unanswered)]]
    require(sorted(answered) == sorted(unanswered), "a tool_use has no result right after it")
    results = [block for block in blocks if block["type"] == "tool_result"]
    require(len(results) == len(answered), "a result answers no call")


def _check_block(body, block, used_ids):
    if block["type"] == "text":
        require(block["text"].strip(), "a text block is blank")
    elif block["type"] == "thinking":
        require(block["signature"] == seal(body, block["thinking"]), "invalid signature in thinking block")
    elif block["type"] == "tool_use":
        require(ID.fullmatch(block["id"]) and block["id"] not in used_ids, "tool_use ids must be plain and unique")
        require(isinstance(block["input"], dict), "input must be an object")
        used_ids.add(block["id"])
    for inner in _blocks(block.get("content", [])):
        _check_block(body, inner, used_ids)


def texts(body):
    """The conversation, as (role, text)."""
    found = [("system", block["text"]) for block in _blocks(body.get("system", []))]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            if block["type"] == "text":
                found.append((message["role"], block["text"]))
            elif block["type"] == "tool_result":
                found.append(("tool", "".join(inner.get("text", "") for inner in _blocks(block["content"]))))
    return found


class Stream:
    """The bytes of the reply to one request. `number` makes its ids unique."""

    def __init__(self, body, number):
        self._body = body
        self._number = number
        self._index = -1  # This is the open block's index, or -1 before the first block.
        self._in_text = False
        self._has_calls = False

    def begin(self):
        message = {
            "id": f"msg_{self._number}",
            "type": "message",
            "role": "assistant",
            "model": self._body["model"],
            "content": [],
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        return sse({"type": "message_start", "message": message}) + sse({"type": "ping"})

    def step(self, step):
        if isinstance(step, Think):
            return self._thinking(step.text)
        if isinstance(step, Call):
            return self._call(step)
        if self._in_text:
            return self._delta("text", text=step)
        return self._start_block(type="text", text="") + self._delta("text", text=step)

    def end(self, reason, counts):
        if reason is None:
            reason = "tool_calls" if self._has_calls else "stop"
        usage = {
            "input_tokens": counts.input - counts.cached,
            "output_tokens": counts.output,
            "cache_read_input_tokens": counts.cached,
        }
        change = {"type": "message_delta", "delta": {"stop_reason": STOP_REASONS[reason]}, "usage": usage}
        return self._stop_block() + sse(change) + sse({"type": "message_stop"})

    def _thinking(self, text):
        data = self._start_block(type="thinking", thinking="", signature="")
        data += self._delta("thinking", thinking=text)
        return data + self._delta("signature", signature=seal(self._body, text))

    def _call(self, call):
        self._has_calls = True
        data = self._start_block(type="tool_use", id=f"toolu_{self._number}_{self._index}", name=call.name, input={})
        half = len(call.arguments) // 2
        for piece in ("", call.arguments[:half], call.arguments[half:]):
            data += self._delta("input_json", partial_json=piece)
        return data

    def _start_block(self, **block):
        data = self._stop_block()
        self._index += 1
        self._in_text = block["type"] == "text"
        return data + sse({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, kind, **fields):
        return sse({"type": "content_block_delta", "index": self._index, "delta": {"type": f"{kind}_delta", **fields}})

    def _stop_block(self):
        if self._index < 0:
            return b""
        return sse({"type": "content_block_stop", "index": self._index})
