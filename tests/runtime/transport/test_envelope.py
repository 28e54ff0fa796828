"""The frames of wire v1, and the limits of one connection."""

import json

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from synapse.client import events, wire
from synapse.contract.wire import METHODS
from synapse.contract.wire.connection import MAX_IN_FLIGHT, MAX_SUBSCRIPTIONS
from synapse.runtime.transport import envelope
from synapse.store.store import Store
from tests.harness.raw import error_of, open_raw, request
from tests.harness.world import until

PARSE = -32700, "parse_error"
INVALID = -32600, "invalid_request"
PARAMS = -32602, "invalid_params"
BUSY = -32001, "transport_busy"
LIST = request("project.list", {})
REF = {"project_id": "p", "thread_id": "t"}


@pytest.fixture
async def raw(world, daemon):
    async with open_raw(world) as raw:
        yield raw


async def test_each_bad_frame_gets_its_error_and_the_connection_goes_on(raw):
    def nested(value):
        return json.dumps(LIST).replace("{}", f'{{"x": {value}}}')

    unreadable = ["", "{", nested("NaN"), nested("1e999"), nested(2**63), nested('"\\ud800"'), nested('1, "x": 2')]
    unreadable += [nested("[" * 63 + "]" * 63), "[" * 100_000, nested([0] * 4097), nested("9" * 5000)]
    cases = [(text, None, PARSE) for text in unreadable]
    cases += [([LIST], None, INVALID)]  # a batch
    cases += [(LIST | {"id": bad_id}, None, INVALID) for bad_id in (None, True, 1.0, "x" * 257)]
    changes = [{"meta": {}}, {"jsonrpc": "1.0"}, {"params": []}, {"params": None}, {"method": "x" * 129}, {"method": 1}]
    cases += [(LIST | change, 1, INVALID) for change in changes]
    cases += [(LIST | {"method": name}, 1, (-32601, "method_not_found")) for name in ("project.list", "runtime.nope")]
    for sent, request_id, expected in cases:
        reply = await raw.exchange(sent)
        assert (reply["id"], error_of(reply)) == (request_id, expected), str(sent)[:100]
        assert (reply.keys(), reply["meta"]) == ({"jsonrpc", "id", "meta", "error"}, {"wire_version": "1"})
    for request_id in (2**63 - 1, "name"):
        assert (await raw.exchange(LIST | {"id": request_id})).keys() == {"jsonrpc", "id", "meta", "result"}


async def test_params_are_strict(raw):
    turn = {"session": REF, "expected_turn_id": "t"}
    cases = {
        "project.list": [{"x": 1}, {"limit": 0}, {"limit": 101}, {"limit": True}, {"limit": 1.0}, {"limit": None}],
        "project.register": [{}, {"workspace_path": ""}, {"workspace_path": "a\0"}, {"workspace_path": "é" * 2049}],
        "session.get": [{"session": REF | {"x": 1}}, {"session": REF | {"thread_id": "é" * 129}}],
        "session.create": [{"project_id": "p", "title": each} for each in (" ", "x" * 121)],
        "session.open": [{"session": REF, "command_id": each} for each in ("", None, "x" * 257)],
        "session.history": [{"session": REF, "before_turn": 0}],
        "turn.submit": [{"session": REF, "text": " "}, {"session": REF, "text": "a", "attachments": [1]}],
        "turn.approval.resume": [turn | {"decisions": each} for each in ([], [{"kind": "approve"}])],
        "events.read": [{"session": REF, "filter": each} for each in ({"kinds": []}, {"kinds": ["x"], "turn_ids": []})],
        "events.watch": [{"session": REF, "queue_size": 4097}, {"session": REF, "max_event_bytes": 1023}],
        "protocol.negotiate": [{"versions": each} for each in ([], ["1", "1"], ["-"], ["1\n"])],
    }
    for method, attempts in cases.items():
        for params in attempts:
            assert error_of(await raw.call(method, **params)) == PARAMS, (method, params)


async def test_negotiation(raw):
    assert error_of(await raw.call("protocol.negotiate", versions=["2"])) == (-32002, "protocol_version_unsupported")
    for _ in range(2):
        assert (await raw.call("protocol.negotiate", versions=["2", "1"]))["result"] == {
            "wire_version": "1",
            "supported_versions": ["1"],
            "capabilities": dict.fromkeys(("approval_resume", "legacy_v1", "raw_cursor", "watch_resume"), True),
        }
    assert error_of(await raw.call("protocol.negotiate", versions=["1"])) == (-32003, "protocol_already_selected")


async def test_any_other_request_fixes_the_version(raw):
    await raw.call("project.list")
    assert error_of(await raw.call("protocol.negotiate", versions=["1"]))[0] == -32003


async def test_requests_in_flight_are_limited_and_their_ids_unique(raw, monkeypatch):
    monkeypatch.setattr(Store, "projects", lambda *_: trio.sleep_forever())
    await raw.send("project.list")
    assert error_of(await raw.exchange(LIST)) == INVALID
    for _ in range(MAX_IN_FLIGHT - 1):
        await raw.send("project.list")
    assert error_of(await raw.call("project.list")) == BUSY


async def test_a_bug_in_a_handler_reveals_nothing_and_ends_nothing(raw, monkeypatch):
    monkeypatch.setattr(Store, "projects", lambda *_: {}["secret"])
    reply = await raw.call("project.list")
    assert (error_of(reply), reply["error"]["message"]) == ((-32603, "internal_error"), "internal error")
    assert "result" in await raw.call("daemon.diagnose")


async def test_subscriptions_are_limited_and_belong_to_their_connection(world, daemon, talk, raw):
    session = await (await daemon.router.manager(talk.ref.project_id)).session(talk.ref.thread_id)
    async with open_raw(world) as other:
        watches = [await other.call("events.watch", session=asdict(talk.ref)) for _ in range(MAX_SUBSCRIPTIONS)]
        assert error_of(await other.call("events.watch", session=asdict(talk.ref))) == BUSY
        name = watches[0]["result"]["subscription_id"]
        for socket, removed in ((raw, False), (other, True), (other, False)):
            assert (await socket.call("events.unwatch", subscription_id=name))["result"] == {"removed": removed}
    await until(lambda: session.watchers == 1)


async def test_unwatching_ends_the_subscriptions_task_though_no_event_comes(talk, raw):
    def subscription_tasks(task):
        frames = [frame.f_code.co_name for frame, _ in task.iter_await_frames()]
        found = [task] if "_run_subscription" in frames else []
        for nursery in task.child_nurseries:
            for child in nursery.child_tasks:
                found += subscription_tasks(child)
        return found

    root = trio.lowlevel.current_root_task()
    others = set(subscription_tasks(root))
    watching = await raw.call("events.watch", session=asdict(talk.ref))
    [task] = await until(lambda: set(subscription_tasks(root)) - others)
    await raw.call("events.unwatch", subscription_id=watching["result"]["subscription_id"])
    await until(lambda: task not in subscription_tasks(root))


async def test_the_shape_of_a_watch(talk, raw):
    await talk.turn()
    only_endings = {"kinds": ["turn_completed"], "turn_ids": []}
    watching = (await raw.call("events.watch", session=asdict(talk.ref), filter=only_endings))["result"]
    assert watching["cursor"] == 0
    notification = await raw.receive()
    assert (notification.keys(), notification["method"]) == ({"jsonrpc", "meta", "method", "params"}, "runtime.event")
    event = notification["params"]["event"]
    last = talk.events[-1].sequence
    assert event.keys() == {"version", "sequence", "turn_sequence", "turn_id", "kind", "payload"}
    assert (event["version"], event["sequence"], notification["params"]["cursor"]) == (1, last, last)
    await talk.call(wire.sessions.CloseSession)
    complete = await raw.receive()
    assert complete["method"] == "runtime.subscription.complete"
    assert complete["params"] == {"subscription_id": watching["subscription_id"], "cursor": last}


async def test_an_event_over_the_watchers_limit_ends_the_watch(talk, raw):
    await talk.begin(text="x" * 2000)
    await talk.until(events.Ending)
    await raw.call("events.watch", session=asdict(talk.ref), max_event_bytes=1024)
    assert (await raw.receive())["params"]["event"]["kind"] == "activity_started"
    failed = await raw.receive()
    assert (failed["method"], error_of(failed["params"])) == ("runtime.subscription.error", (-32000, "event_too_large"))


FIELDS = sorted({field for request in METHODS.values() for field in request.__struct_fields__})
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(FIELDS), inner))


@settings(max_examples=600)
@given(st.data())
def test_any_frame_is_a_request_or_a_protocol_error(data):
    method = data.draw(st.sampled_from(sorted(METHODS)))
    fields = METHODS[method].__struct_fields__
    params = {"session": REF} if "session" in fields else {}
    params |= data.draw(st.dictionaries(st.sampled_from(fields or ["x"]), VALUES))
    text = json.dumps({"jsonrpc": "2.0", "id": 1, "method": f"runtime.{method}", "params": params})
    damaged_at = data.draw(st.none() | st.integers(0, len(text)))
    if damaged_at is not None:
        text = text[:damaged_at] + data.draw(st.text(max_size=2)) + text[damaged_at + 1 :]
    try:
        _, method, params = envelope.parse_frame(text)
        assert type(envelope.parse_request(method, params)) in METHODS.values()
    except envelope.ProtocolError as error:
        refusal = envelope.error_frame(error.request_id, error)
        assert json.loads(refusal)["error"]["code"] < 0
