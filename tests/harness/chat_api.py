"""Chat Completions as a server speaks it: `check` refuses what the real API would, and `Stream` writes a reply."""

import json
import re

from tests.harness.script import Call, Think, require

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def check(body):
    require(isinstance(body.get("model"), str) and body.get("stream") is True, "a model and stream are required")
    for tool in body.get("tools", ()):
        require(tool["type"] == "function" and NAME.fullmatch(tool["function"]["name"]), "invalid tool name")
        require(tool["function"]["parameters"]["type"] == "object", "tool parameters must be an object")
    require(body.get("tools") != [], "tools must not be empty")
    unanswered = set()
    for message in body["messages"]:
        role = message["role"]
        content = message.get("content")
        calls = message.get("tool_calls")
        require(role in ("system", "user", "assistant", "tool"), f"unknown role {role}")
        require(isinstance(content, str | list) or (content is None and calls), f"a {role} message has no content")
        if role == "tool":
            require(message["tool_call_id"] in unanswered, "a tool message answers no call")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, "a tool call has no result")
        require(calls != [] and (content or calls), f"an empty {role} message")
        for each in calls or ():
            require(each["id"] not in unanswered and NAME.fullmatch(each["function"]["name"]), "invalid tool call")
            require(isinstance(json.loads(each["function"]["arguments"]), dict), "arguments must be an object")
            unanswered.add(each["id"])
    require(not unanswered, "a tool call has no result")
    require(body["messages"][-1]["role"] in ("user", "tool"), "the last message must not be the model's")


def texts(body):
    """The conversation, as (role, text)."""
    return [(message["role"], message.get("content") or "") for message in body["messages"]]


class Stream:
    """The bytes of the reply to one request. `number` makes its ids unique."""

    def __init__(self, body, number):
        self._body = body
        self._number = number
        self._calls = 0

    def begin(self):
        return self._chunk({"role": "assistant", "content": ""})

    def step(self, step):
        if isinstance(step, Think):
            return self._chunk({"reasoning_content": step.text})
        if isinstance(step, Call):
            return self._call(step)
        return self._chunk({"content": step})

    def end(self, reason, counts):
        if reason is None:
            reason = "tool_calls" if self._calls else "stop"
        data = self._chunk({}, reason)
        if self._body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": counts.input,
                "completion_tokens": counts.output,
                "total_tokens": counts.input + counts.output,
                "prompt_tokens_details": {"cached_tokens": counts.cached},
            }
            data += self._event(choices=[], usage=usage)
        return data + b"data: [DONE]\n\n"

    def _call(self, call):
        index = self._calls
        self._calls += 1
        half = len(call.arguments) // 2
        first_piece = {
            "index": index,
            "id": f"call_{self._number}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments[:half]},
        }
        second_piece = {"index": index, "function": {"arguments": call.arguments[half:]}}
        return self._chunk({"tool_calls": [first_piece]}) + self._chunk({"tool_calls": [second_piece]})

    def _chunk(self, delta, finish=None):
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _event(self, **fields):
        head = {"id": f"r{self._number}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return b"data: %s\n\n" % json.dumps(head | fields).encode()
