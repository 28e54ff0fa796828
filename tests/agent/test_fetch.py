"""The `fetch` tool, against a small site on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from synapse.client import events
from tests.harness.script import call

PAGE = "<script>hidden()</script><h1>Café</h1><p>See\n  <a href='/b'>this</a> &amp; more<pre>a\n  b</pre>"
PAGES = {
    "/page": (200, {"Content-Type": "text/html; charset=latin-1"}, PAGE.encode("latin-1")),
    "/near": (302, {"Location": "/page"}, b""),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/binary": (200, {"Content-Type": "application/zip"}, b"PK\0"),
    "/long": (200, {}, b"x" * 40_000),
    "/gone": (404, {}, b"no such page"),
}


@contextmanager
def serving(pages):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = pages[self.path]
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def other_site():
    with serving(PAGES) as url:
        yield url


@pytest.fixture
def site(other_site):
    with serving(PAGES | {"/far": (302, {"Location": f"{other_site}/page"}, b"")}) as url:
        yield url


async def test_it_asks_first_and_gives_the_page_as_text(talk, site):
    await talk.begin(call("fetch", url=f"{site}/near"))
    assert (await talk.until(events.ApprovalRequired)).actions[0].subject == f"{site}/near"
    await talk.until(events.TurnWaitingApproval)
    await talk.decide("allow_once")
    assert (await talk.until(events.ToolFinished)).output == f"# Café\n\nSee this ({site}/b) & more\na\n  b"


async def test_all_else_gets_a_useful_answer(world, talk, site, other_site):
    answers = {
        f"{site}/far": f"has moved to {other_site}/page",
        f"{site}/loop": "redirected more than 5",
        f"{site}/binary": "application/zip, not text",
        f"{site}/long": "offset=30000",
        f"{site}/gone": "404: no such page",
        world.write("local", "text").as_uri(): "http or https",
    }
    results = await talk.results(*(call("fetch", url=url) for url in answers), mode="full")
    for result, answer in zip(results, answers.values(), strict=True):
        assert answer in result.output
