"""Retries, timeouts, health, TLS and proxies: what the client adds to every API."""

import ssl
import subprocess
import sys
import time

import pytest
import trio
import trustme

from synapse.client import events, wire
from tests.harness.model import serve_model
from tests.harness.script import Cut, Hold, Raw, Refuse, raw_event
from tests.harness.talk import open_talk
from tests.harness.world import APIS, KEY

pytestmark = pytest.mark.usefixtures("no_waiting")


async def test_passing_failures_are_retried_in_plain_sight(world, talk):
    assert (await talk.turn(Refuse(503, "busy"), Cut(), "fine")).final_text == "fine"
    first, second = talk.seen(events.Notice)
    assert "trying again" in first.text
    assert "trying again" in second.text
    assert {request.headers["authorization"] for request in world.model.requests} == {f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        (Refuse(500, "why"), 4),
        (Refuse(401, "why"), 1),
        (Refuse(429, "why", {"Retry-After": "86400"}), 1),
        (Refuse(429, "why", {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1),
        (Refuse(429, "why: insufficient_quota"), 1),
        (Refuse(429, "why", {"retry-after-ms": "1"}), 4),
    ],
)
async def test_retries_are_bounded(world, talk, refusal, requests):
    world.model.otherwise = refusal
    assert f"{refusal.status}: why" in (await talk.turn()).error
    assert len(world.model.requests) == requests


@pytest.mark.parametrize("error", [{"error": {"message": "why"}}, {"object": "error", "message": "why"}])
async def test_an_error_inside_a_stream_is_shown_in_the_providers_words(world, talk, error):
    world.model.otherwise = ["some text", raw_event(error)]
    assert (await talk.turn()).error.endswith("why")


async def test_a_key_that_a_server_echoes_is_neither_stored_nor_logged(world, talk):
    assert (await talk.turn(Refuse(401, f"bad key {KEY}"))).error.endswith("bad key [key]")
    assert not [path for path in world.state.path.iterdir() if path.is_file() and KEY.encode() in path.read_bytes()]


async def test_a_silent_stream_ends_the_turn(world, talk, monkeypatch):
    monkeypatch.setattr("synapse.models.client.FIRST_EVENT_TIMEOUT_S", 0.05)
    monkeypatch.setattr("synapse.models.client.PROGRESS_TIMEOUT_S", 0.05)
    world.model.otherwise = Hold()
    assert "stopped sending" in (await talk.turn()).error


@pytest.mark.parametrize(("status", "state"), [(400, "degraded"), (401, "unavailable")])
async def test_a_failing_provider_reports_its_own_health_only(world, talk, status, state):
    async def states():
        return {each.capability: each.state for each in (await talk.client.call(wire.daemon.Diagnose())).capabilities}

    before = await states()
    await talk.turn(Refuse(status))
    assert await states() == before | {f"provider {world.model.url}": state}
    await talk.turn("fine")
    assert await states() == before


@pytest.mark.parametrize("trusted", [True, False])
async def test_certificates_are_checked(world, talk, monkeypatch, trusted):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    known_authority = authority if trusted else trustme.CA()
    known_authority.cert_pem.write_to_path(world.root / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(world.root / "ca.pem"))
    with serve_model(tls) as world.model:
        world.configure()
        ending = await talk.turn("secure")
    if trusted:
        assert ending.final_text == "secure"
    else:
        assert "CERTIFICATE_VERIFY_FAILED" in ending.error


async def test_many_paced_streams_lose_and_reorder_nothing(world, daemon):
    async def converse():
        async with open_talk(world) as talk:
            await talk.turn()
            heard.append("".join(delta.text for delta in talk.seen(events.AnswerDelta)))

    words = [f"{number} " * 200 for number in range(300)]
    heard = []
    world.model.otherwise = words
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(converse)
    assert heard == ["".join(words)] * 20


async def test_keep_alives_are_no_progress(world, talk):
    def endless():
        yield "one"
        while True:
            time.sleep(0.01)
            yield Raw(b': comment\n\ndata: {"type": "ping"}\n\n')

    world.configure(tables="stall_timeout_s = 0.2")
    ending = await talk.turn(lambda request: endless(), " two")
    assert ending.final_text == "one two"
    assert "stopped sending" in talk.seen(events.ModelRetry)[0].text


async def test_a_proxy_is_used_with_its_password(world, monkeypatch):
    monkeypatch.setenv("http_proxy", world.model.url.replace("//", "//me:p%40ss@").removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    world.config.write_text('[models.a]\nmodel = "openai:a"\nbase_url = "http://model.invalid/v1"')
    async with world.daemon(), open_talk(world) as talk:
        assert (await talk.turn("through")).final_text == "through"
    headers = world.model.requests[0].headers
    assert headers["host"] == "model.invalid"
    assert headers["proxy-authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize("used", APIS)
def test_only_the_codec_in_use_is_loaded(used):
    script = f"import sys; from synapse.models.client import codec_for; codec_for({used!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [api for api in APIS if f"synapse.models.{api}" in loaded] == [used]
