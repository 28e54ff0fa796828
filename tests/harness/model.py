"""A scripted model on loopback. Like the real APIs, it refuses a malformed conversation."""

import itertools
import json
import select
import socket
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import GeneratorType
from urllib.parse import urlsplit

from tests.harness import anthropic_api, chat_api, responses_api
from tests.harness.script import Counts, Cut, Hold, Malformed, Raw, Refuse, Stop

APIS = {"/v1/chat/completions": chat_api, "/v1/responses": responses_api, "/v1/messages": anthropic_api}
USAGE = Counts(input=100, output=10, cached=40)


@dataclass
class Request:
    """A request that the fake model received. `api` is the module that speaks its dialect."""

    api: object
    raw: bytes
    body: dict
    headers: dict

    @property
    def asks_for_summary(self):
        return "tools" not in self.body

    def texts(self, role):
        """The texts of the messages with this role: "system", "user", "assistant" or "tool"."""
        return [text for author, text in self.api.texts(self.body) if author == role]


class FakeModel(ThreadingHTTPServer):
    """Serves all three APIs. Give it replies with `script`, and see what it was asked in `requests`."""

    daemon_threads = False
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies = deque()
        self.otherwise = "ok"  # This is the reply once the script has run out.
        self.window = None  # This is in tokens, and the fake counts one for three bytes.
        self.keeps_requests = True
        self.requests = []
        self.violations = []  # A malformed request is noted here, and fails the test when the server stops.
        self.overflows = 0  # This counts the requests that were refused as too long for the window.
        self.numbers = itertools.count(1)
        self.sockets = set()

    def script(self, *replies):
        """Each reply is a step, a list of steps, or a function from the request to either."""
        self.replies.extend(replies)

    def next_steps(self, request):
        try:
            reply = self.replies.popleft()
        except IndexError:
            reply = self.otherwise
        if callable(reply):
            reply = reply(request)
        return reply if isinstance(reply, list | GeneratorType) else [reply]

    def process_request(self, request, client_address):
        self.sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.sockets.discard(request)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *ignored):
        pass

    def do_POST(self):
        model = self.server
        size = int(self.headers["Content-Length"])
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            request = Request(APIS[urlsplit(self.path).path], raw, json.loads(raw), headers)
            request.api.check(request.body)
        except (Malformed, LookupError, ValueError) as error:
            model.violations.append(f"{error!r} in {raw[-2000:]}")
            self._refuse(Refuse(400, str(error)))
            return
        number = next(model.numbers)
        if model.keeps_requests:
            model.requests.append(request)
        counts = Counts(input=size // 3, output=10, cached=0) if model.window else USAGE
        if model.window and counts.input > model.window:
            model.overflows += 1
            self._refuse(Refuse(400, f"This model's maximum context length is {model.window} tokens."))
            return
        steps = model.next_steps(request)
        if isinstance(steps, list) and steps and isinstance(steps[0], Refuse):
            self._refuse(steps[0])
        else:
            self._stream(request.api.Stream(request.body, number), steps, counts)

    def _refuse(self, refusal):
        body = json.dumps({"error": {"message": refusal.message}}).encode()
        self._begin(refusal.status, {"Content-Length": len(body), **refusal.headers})
        self.wfile.write(body)

    def _stream(self, stream, steps, counts):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._write(stream.begin())
        reason = None
        for step in steps:
            if isinstance(step, Cut):
                break
            if isinstance(step, Hold):
                self._hold(step)
            elif isinstance(step, Stop):
                reason = step.reason
            elif isinstance(step, Raw):
                self._write(step.data)
            else:
                self._write(stream.step(step))
        else:
            self._write(stream.end(reason, counts))
        self._write(b"")  # An empty chunk ends the response.

    def _hold(self, hold):
        hold.reached.set()
        while not hold.released.wait(0.005):
            readable, _, _ = select.select([self.connection], [], [], 0)
            if readable:  # The client has hung up.
                hold.abandoned.set()
                raise ConnectionResetError

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@contextmanager
def serve_model(tls=None):
    with FakeModel() as model:
        if tls:
            model.socket = tls.wrap_socket(model.socket, server_side=True)
            model.url = model.url.replace("http:", "https:")
        thread = threading.Thread(target=model.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield model
        finally:
            model.shutdown()
            thread.join()
            for connection in list(model.sockets):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
    assert not model.violations
