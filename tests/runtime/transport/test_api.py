"""The HTTP API, through a real client."""

import json
import subprocess
from contextlib import AsyncExitStack

import jsonschema
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from synapse.runtime.daemon.options import PROFILES, Profile
from synapse.store.store import Store
from tests.harness.http import issue, open_api, outcome
from tests.harness.raw import open_raw, open_tcp
from tests.harness.script import Hold, call
from tests.harness.talk import open_talk
from tests.harness.world import PROGRAMS, until

pytestmark = pytest.mark.both_stores


def sse_events(text):
    blocks = [block for block in text.split("\n\n") if block]
    return [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]


def request_head(world, verb, path, secret=None, more=""):
    headers = f"Host: localhost\r\nAuthorization: Bearer {secret or world.token}\r\n{more}"
    return f"{verb} /api/v3{path} HTTP/1.1\r\n{headers}\r\n".encode()


async def test_a_run_is_started_once_streamed_and_resumed(world, http, runs):
    options = {"json": {"prompt": "go", "mode": "read-only"}, "headers": {"Idempotency-Key": "k"}}
    first = await http.post(runs, **options)
    again = await http.post(runs, **options)
    assert (first.status_code, first.json()) == (202, again.json())
    other = await http.post(runs, **options | {"json": {"prompt": "another"}})
    assert outcome(other) == (422, {"code": "idempotency_key_reused"})
    stream = f"{runs}/{first.json()['runId']}/stream"
    whole = sse_events((await http.get(stream)).text)
    assert (whole[-1]["event"], json.loads(whole[-1]["data"])["payload"]["final_text"]) == ("turn_completed", "ok")
    assert sse_events((await http.get(stream, headers={"Last-Event-ID": whole[2]["id"]})).text) == whole[3:]
    assert (await http.get(stream, headers={"Last-Event-ID": whole[-1]["id"]})).status_code == 204
    assert len(world.model.requests) == 1


async def test_runs_are_listed_by_key_and_status_and_cancelled(http, talk, runs):
    ids = [await talk.begin(Hold(), queue=True) for _ in range(3)]
    first = (await http.get(runs, params={"limit": 2})).json()
    second = (await http.get(runs, params={"cursor": first["nextCursor"]})).json()
    assert [each["runId"] for each in first["runs"] + second["runs"]] == ids[::-1]
    assert second["nextCursor"] is None
    assert [(await http.post(f"{runs}/{ids[1]}/cancel")).json()["status"] for _ in range(2)] == ["cancelled"] * 2
    assert [each["runId"] for each in (await http.get(runs, params={"status": "queued"})).json()["runs"]] == ids[2:]


async def test_errors(http, runs):
    as_json = {"Content-Type": "application/json"}
    for status, response in [
        (400, await http.post(runs, json={"prompt": " "})),
        (400, await http.post(runs, json={"prompt": "a", "projectId": "other"})),
        (400, await http.post(runs, content="[", headers=as_json)),
        (404, await http.get("/nothing")),
        (405, await http.delete(runs)),
        (413, await http.post(runs, json={"prompt": "x" * 1_100_000})),
        (415, await http.post(runs, content='{"prompt": "a"}', headers={"Content-Type": "text/plain"})),
    ]:
        assert (response.status_code, list(response.json())) == (status, ["code"])


@pytest.mark.parametrize(("profile", "limit"), [("edge", 4), ("standalone", 32)])
async def test_past_the_concurrency_it_is_503_at_once_and_slow_callers_use_none(world, monkeypatch, profile, limit):
    async def slow(*arguments):
        waiting.append(1)
        await release.wait()

    waiting = []
    release = trio.Event()
    async with world.daemon(profile=PROFILES[profile]), open_api(world) as api, AsyncExitStack() as stack:
        for secret in [world.token, "wrong"] * limit:
            slow_caller = await stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", world.port))
            more = "Content-Type: application/json\r\nContent-Length: 9\r\n"
            await slow_caller.send_all(request_head(world, "POST", "/projects/p/runs", secret, more))
        monkeypatch.setattr(Store, "read_stored", slow)
        async with trio.open_nursery() as nursery:
            for _ in range(limit):
                nursery.start_soon(api.get, "/projects/p/runs/r/events")
            await until(lambda: len(waiting) == limit)
            busy = await api.get("/projects")
            probe = await api.get(f"http://127.0.0.1:{world.port}/readyz")
            release.set()
        assert outcome(busy) == (503, {"code": "busy"})
        assert busy.headers["retry-after"] == "1"
        assert probe.status_code == 200
        assert (await api.get("/projects")).status_code == 200


async def test_strangers_give_way_and_one_caller_cannot_take_every_stream(world):
    async with world.daemon(profile=Profile(8, 4, 4, streams=2)), open_talk(world) as talk, AsyncExitStack() as stack:
        for _ in range(20):
            await stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", world.port))
        path = f"/projects/{talk.ref.project_id}/runs/{await talk.begin(Hold())}/stream"
        guest = await issue(talk.client, None, "session.read")
        heads = [
            await stack.enter_async_context(open_tcp(world, request_head(world, "GET", path, each)))
            for each in (guest, guest, None)
        ]
        assert [head[9:12] for _, head in heads] == [b"200", b"503", b"200"]


async def test_probes_reveal_nothing_and_health_needs_a_credential(world, http):
    anonymous = {"Authorization": ""}
    for path in ("healthz", "readyz"):
        response = await http.get(f"http://127.0.0.1:{world.port}/{path}", headers=anonymous)
        assert outcome(response) == (200, {"ok": True})
    assert world.sql("SELECT COUNT(*) FROM audit") == [(0,)]
    for path in ("/health", "/metrics"):
        assert (await http.get(path, headers=anonymous)).status_code == 401

    capabilities = (await http.get("/health")).json()["capabilities"]
    assert {each["capability"]: each["state"] for each in capabilities}["store"] == "ready"
    families = text_string_to_metric_families((await http.get("/metrics")).text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["synapse_refusals_total"] == 2


@pytest.mark.sqlite_only
async def test_readiness_follows_the_store_and_not_the_models(world, http):
    async def probe(path):
        return (await http.get(f"http://127.0.0.1:{world.port}/{path}")).status_code

    world.config.write_text("")
    assert (await http.get("/health")).json()["state"] == "unavailable"
    assert await probe("readyz") == 200
    world.sql("CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'full'); END")
    assert (await http.get("/projects")).status_code == 503
    assert await probe("readyz") == 503
    assert await probe("healthz") == 200


@pytest.mark.sqlite_only
async def test_what_the_wire_sends_fits_its_schema(world, http, talk):
    def check(value, schema):
        jsonschema.validate(value, schema | {"$defs": document["$defs"]})

    document = (await http.get("/wire.json")).json()
    jsonschema.Draft202012Validator.check_schema(document)
    await talk.turn(call("write_file", file_path="a", content=""))
    for event in talk.events:
        check(json.loads(bytes(event.payload)), document["payloads"][event.kind])
    session = {"session": {"project_id": talk.ref.project_id, "thread_id": talk.ref.thread_id}}
    async with open_raw(world) as raw:
        for method, params in {
            "session.history": session,
            "events.read": session,
            "run.list": {"detailed": True},
        }.items():
            check(params, document["methods"][f"runtime.{method}"]["params"])
            check((await raw.call(method, **params))["result"], document["methods"][f"runtime.{method}"]["result"])


@pytest.mark.timeout(300)
@pytest.mark.sqlite_only
async def test_schemathesis_finds_the_api_as_documented(world):
    with world.daemon_process():
        async with open_talk(world) as talk:
            await talk.turn()
        known = f'[parameters]\nprojectId = "{talk.ref.project_id}"\nrunId = "{talk.turn_id}"'
        (world.root / "schemathesis.toml").write_text(known)
        command = [PROGRAMS / "st", "run", f"http://127.0.0.1:{world.port}/api/v3/openapi.json", "--seed=1"]
        # A schema cannot say that a model must exist, or that a prompt may not be blank.
        command += ["--max-examples=15", "--exclude-checks=positive_data_acceptance", "--phases=coverage,fuzzing"]
        done = subprocess.run(
            [*command, "-H", f"Authorization: Bearer {world.token}"], cwd=world.root, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout[-6000:]
