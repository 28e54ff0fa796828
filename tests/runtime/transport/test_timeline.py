"""A run's timeline, over HTTP and as a projection."""

import pytest

from synapse.client import events, wire
from synapse.contract.errors import StoreError
from synapse.contract.timeline import project_timeline
from synapse.store.store import Store
from synapse.store.tables.runs import Timelines
from tests.harness.http import issue, open_api, outcome
from tests.harness.raw import open_tcp, read_to_end
from tests.harness.script import Refuse, call, write

pytestmark = pytest.mark.both_stores

NOT_FOUND = 404, {"code": "run_not_found"}


@pytest.fixture
async def timeline(talk, runs):
    await talk.begin(Refuse(503), write("private-path", ""), Refuse(400, "private error"), text="private", mode="ask")
    await talk.until(events.TurnWaitingApproval)
    await talk.decide("allow_once")
    await talk.until(events.Ending)
    return f"{runs}/{talk.turn_id}/events"


async def test_it_tells_what_happened_and_by_whom_and_nothing_else(world, talk, runs, timeline):
    async with open_api(world, await issue(talk.client, talk.ref.project_id, "run.read")) as api:
        answers = [await api.get(path) for path in (timeline, "/projects", runs, f"{runs}/{talk.turn_id}")]
    page = answers[0].json()
    assert list(page) == ["events", "hasMore", "nextAfterSequence"]
    assert {tuple(event) for event in page["events"]} == {("sequence", "type", "actorType", "createdAtMs")}
    assert {(event["type"], event["actorType"]) for event in page["events"]} >= {
        *(("user_message", "user"), ("model_call_started", "agent"), ("model_retry", "system")),
        *(("approval_resolved", "user"), ("tool_finished", "agent"), ("turn_failed", "system")),
    }
    assert [each.status_code for each in answers] == [200] * 4
    for answer in answers:
        assert "private" not in answer.text
        assert world.work.name not in answer.text.replace("workspace", "")  # That word is a mode's name.


async def test_pages_go_forward_by_key(http, timeline):
    whole = (await http.get(f"{timeline}?limit=64")).json()["events"]
    pages = [(await http.get(f"{timeline}?limit=3")).json()]
    while pages[-1]["hasMore"]:
        response = await http.get(f"{timeline}?limit=3&after_sequence={pages[-1]['nextAfterSequence']}")
        pages.append(response.json())
    assert [event for page in pages for event in page["events"]] == whole
    assert not (await http.get(f"{timeline}?limit={len(whole)}")).json()["hasMore"]
    beyond = {"events": [], "hasMore": False, "nextAfterSequence": 2147483647}
    assert outcome(await http.get(f"{timeline}?after_sequence=2147483647")) == (200, beyond)


async def test_a_page_has_32_events_unless_up_to_64_are_asked_for(http, talk, runs):
    await talk.turn([call("glob", pattern=f"*.{number}") for number in range(40)])
    path = f"{runs}/{talk.turn_id}/events"
    assert len((await http.get(path)).json()["events"]) == 32
    largest = await http.get(f"{path}?limit=64")
    assert len(largest.json()["events"]) == 64
    assert len(largest.content) < 64 * 1024


async def test_the_database_is_asked_for_one_row_more_than_the_limit(http, timeline, monkeypatch):
    class CountingReader:
        def __init__(self, db):
            self._db = db

        def execute(self, sql, parameters):
            rows = list(self._db.execute(sql, parameters))
            if "FROM events" in sql:
                rows_read.append(len(rows))
            return rows

    async def counting(store, query):
        return await read_stored(store, lambda db: query(CountingReader(db)))

    rows_read = []
    read_stored = Store.read_stored
    monkeypatch.setattr(Store, "read_stored", counting)
    assert (await http.get(f"{timeline}?limit=2")).status_code == 200
    assert rows_read == [3]


async def test_any_other_query_or_a_body_is_400(http, timeline):
    values = "0", "65", "01", "+1", "-1", "%201", "1.0", "1e1", "", "%31", "0x1", "1&limit=1", "1&", "1&other=1"
    queries = [
        *(f"limit={each}" for each in values),
        "after_sequence=2147483648",
        "limit",
        "afterSequence=1",
        "run_id=x",
    ]
    assert [query for query in queries if (await http.get(f"{timeline}?{query}")).status_code != 400] == []
    assert outcome(await http.request("GET", timeline, json={})) == (400, {"code": "invalid_request"})


async def test_a_missing_run_and_another_projects_are_the_same(world, http, talk, runs, timeline):
    other = (await talk.client.call(wire.projects.RegisterProject(str(world.home)))).project_id
    odd_ids = "0" * 32, "x", "", "%00", "%ff", "a%2Fb", "é" * 900, talk.turn_id[:8]
    paths = [f"{runs}/{run_id}/events" for run_id in odd_ids]
    for path in [*paths, timeline.replace(talk.ref.project_id, other), timeline.replace(talk.ref.project_id, "none")]:
        assert outcome(await http.get(path)) == NOT_FOUND


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET kind = 'some private text' WHERE turn_sequence = 2",
        "UPDATE events SET actor = 'someone'",
        "UPDATE events SET created_us = 'soon'",
        "UPDATE events SET turn_sequence = 2.5 WHERE turn_sequence = 2",
        "ALTER TABLE events RENAME TO gone",
    ],
)
@pytest.mark.sqlite_only
async def test_it_fails_closed(world, http, timeline, damage):
    world.sql(damage)
    assert outcome(await http.get(timeline)) == (503, {"code": "store_unavailable"})


class FixedRows:
    """A store that returns these rows, whatever it is asked for."""

    def __init__(self, rows):
        self._rows = rows

    def project_of(self, run_id):
        return "p"

    def events_after(self, run_id, sequence, limit):
        return self._rows


def notices(*sequences):
    return FixedRows([(sequence, "notice", "system", 1) for sequence in sequences])


@pytest.mark.parametrize("sequences", [[7, 6], [6, 6], [5]])
def test_a_wrong_order_fails_closed(sequences):
    with pytest.raises(StoreError, match="out of order"):
        project_timeline(notices(*sequences), wire.runs.ListRunEvents("p", "r", after_sequence=5))


@pytest.mark.parametrize(
    "row",
    [
        (1, "notice", "system"),
        (True, "notice", "system", 1),
        (2**31, "notice", "system", 1),
        (1, b"notice", "system", 1),
        (1, "notice", [], 1),
        (1, "notice", "system", -1),
    ],
)
def test_a_malformed_row_fails_closed(row):
    with pytest.raises(StoreError, match="malformed"):
        project_timeline(FixedRows([row]), wire.runs.ListRunEvents("p", "r"))


async def test_too_many_rows_fail_closed(http, timeline, monkeypatch):
    monkeypatch.setattr(Timelines, "events_after", notices(1, 2, 3).events_after)
    assert (await http.get(f"{timeline}?limit=2")).json()["hasMore"]
    assert outcome(await http.get(f"{timeline}?limit=1")) == (503, {"code": "store_unavailable"})


@pytest.mark.sqlite_only
async def test_a_page_is_found_by_the_index(world, daemon):
    sql = "SELECT kind FROM events WHERE run_id = '' AND is_delta = 0 AND turn_sequence > 0 ORDER BY turn_sequence"
    [(*_, step)] = world.sql(f"EXPLAIN QUERY PLAN {sql}")
    assert "events_by_run (run_id=? AND turn_sequence>?)" in step


async def test_a_body_that_is_never_read_hangs_nothing(world, daemon):
    start = b"POST /api/v3/projects HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    async with open_tcp(world, start + b"1\r\nx\r\n" * 1000) as (stream, head):
        assert head.startswith(b"HTTP/1.1 401")
        assert await read_to_end(stream) == b'{"code":"unauthenticated"}'
