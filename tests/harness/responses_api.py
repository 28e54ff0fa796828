"""OpenAI Responses as a server speaks it: `check` refuses what the real API would, and `Stream` writes a reply."""

import json

from tests.harness.chat_api import NAME
from tests.harness.script import Call, Think, require, seal, sse


def check(body):
    require(body["stream"] is True and body["store"] is False, "this server streams, and stores nothing")
    require(all(NAME.fullmatch(tool["name"]) for tool in body.get("tools", ())), "invalid tool name")
    unanswered = set()
    used = set()
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "reasoning":
            thought = "".join(part["text"] for part in item["summary"])
            require(item.get("encrypted_content") == seal(body, thought), "invalid_encrypted_content")
        elif kind == "function_call":
            require(len(item["call_id"]) <= 64 and item["call_id"] not in used, "invalid call_id")
            require("id" not in item and isinstance(json.loads(item["arguments"]), dict), "invalid call")
            unanswered.add(item["call_id"])
            used.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in unanswered, "an output answers no call")
            unanswered.remove(item["call_id"])
        else:
            require(item["content"], "a message is empty")
            require(item["role"] != "user" or not unanswered, "the user speaks before a call has its output")
    require(not unanswered, "a call has no output")
    require(body["input"][-1].get("role") == "user" or "output" in body["input"][-1], "the model has the last word")


def texts(body):
    """The conversation, as (role, text)."""
    found = [("system", body.get("instructions", ""))]
    for item in body["input"]:
        if "output" in item:
            found.append(("tool", item["output"]))
        elif "role" in item:
            content = item["content"]
            found.append((item["role"], content if isinstance(content, str) else content[0].get("text", "")))
    return found


class Stream:
    """The bytes of the reply to one request. `number` makes its ids unique."""

    def __init__(self, body, number):
        self._body = body
        self._number = number
        self._output = []  # The last item is the open one.
        self._message_text = None  # This is None unless the open item is a message.
        self._events_sent = 0

    def begin(self):
        return self._event("created", response=self._response("in_progress"))

    def step(self, step):
        if isinstance(step, Think):
            return self._close_message() + self._reasoning(step.text)
        if isinstance(step, Call):
            return self._close_message() + self._call(step)
        data = self._open_message()
        self._message_text += step
        return data + self._delta("output_text", step, content_index=0, logprobs=[])

    def end(self, reason, counts):
        data = self._close_message()
        usage = {
            "input_tokens": counts.input,
            "output_tokens": counts.output,
            "total_tokens": counts.input + counts.output,
            "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        status = "incomplete" if reason == "length" else "completed"
        details = {"reason": "max_output_tokens"} if reason == "length" else None
        return data + self._event(status, response=self._response(status, usage=usage, incomplete_details=details))

    def _reasoning(self, text):
        data = self._add_item(type="reasoning", summary=[])
        data += self._delta("reasoning_summary_text", text, summary_index=0)
        summary = [{"type": "summary_text", "text": text}]
        return data + self._finish_item(summary=summary, encrypted_content=seal(self._body, text))

    def _call(self, call):
        call_id = f"call_{self._number}_{len(self._output)}"
        data = self._add_item(type="function_call", call_id=call_id, name=call.name, arguments="")
        data += self._delta("function_call_arguments", call.arguments)
        return data + self._finish_item(arguments=call.arguments)

    def _open_message(self):
        if self._message_text is not None:
            return b""
        self._message_text = ""
        data = self._add_item(type="message", role="assistant", content=[], status="in_progress")
        return data + self._event("content_part.added", **self._place(), content_index=0, part=self._text_part())

    def _close_message(self):
        if self._message_text is None:
            return b""
        data = self._finish_item(content=[self._text_part()], status="completed", phase="commentary")
        self._message_text = None
        return data

    def _text_part(self):
        return {"type": "output_text", "text": self._message_text, "annotations": []}

    def _add_item(self, **item):
        self._output.append(item | {"id": f"item_{self._number}_{len(self._output)}"})
        return self._event("output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def _finish_item(self, **fields):
        self._output[-1] |= fields
        return self._event("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _place(self):
        return {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}

    def _delta(self, kind, text, **fields):
        return self._event(f"{kind}.delta", **self._place(), delta=text, **fields)

    def _response(self, status, **fields):
        head = {"id": f"resp_{self._number}", "object": "response", "created_at": 1, "model": self._body["model"]}
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return head | settings | {"status": status, "output": self._output, **fields}

    def _event(self, kind, **fields):
        self._events_sent += 1
        return sse({"type": f"response.{kind}", "sequence_number": self._events_sent, **fields})
