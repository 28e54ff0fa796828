"""A webhook's receiver, which verifies each signature with the reference library."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_bWFrZSB5b3VyIG93biBzZWNyZXQgaGVyZQ=="


class Receiver(ThreadingHTTPServer):
    """Collects the messages that it accepts. It answers 500 whenever `is_failing()` is true."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.messages = []
        self.is_failing = lambda: False

    def settings(self, name="me", more=""):
        """Give the TOML that makes a daemon post here."""
        return f'[webhooks.{name}]\nurl = "{self.url}"\nsecret = "{SECRET}"\n{more}\n'

    def types(self):
        """Give the messages' types in order. A message that was sent again counts once."""
        by_id = {message["id"]: message["type"] for message in self.messages}
        return list(by_id.values())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size = int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        is_cut_short = len(body) < size  # the daemon was killed while it was sending
        if is_cut_short or self.server.is_failing():
            self.send_response_only(500)
        else:
            message = Webhook(SECRET).verify(body, dict(self.headers))
            self.server.messages.append({"id": self.headers["webhook-id"], **message})
            self.send_response_only(204)
        self.end_headers()


@contextmanager
def open_receiver():
    with Receiver() as receiver:
        thread = threading.Thread(target=receiver.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
            thread.join()
