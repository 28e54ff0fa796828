"""Credentials, permissions, the pepper and the audit."""

import json
import stat
import traceback
from contextlib import asynccontextmanager, suppress

import msgspec
import pytest
import trio
from trio_websocket import ConnectionClosed

from synapse.client import Refused, events, wire
from synapse.contract.errors import ServiceError
from synapse.contract.ports import AgentRuntimeService
from synapse.contract.wire.console import InviteConsole
from synapse.contract.wire.request import Permission
from synapse.runtime.service.local import LocalAgentRuntimeService
from synapse.runtime.transport.routes import ROUTES
from synapse.store.store import Store
from synapse.store.tables.audit import Audit
from synapse.store.tables.credentials import CredentialTable
from tests.harness.http import issue, open_api, outcome
from tests.harness.raw import error_of, open_raw, open_tcp, read_to_end, upgrade
from tests.harness.script import Hold, shell
from tests.harness.talk import refused

pytestmark = pytest.mark.both_stores

DENIED = 403, {"code": "permission_denied"}
UNAUTHENTICATED = 401, {"code": "unauthenticated"}


async def register_another_project(world, client):
    project = await client.call(wire.projects.RegisterProject(str(world.home)))
    return project.project_id


def stored_audit(world):
    """What is in the database now, oldest first. Asking the daemon would first flush what it has only queued."""
    return world.sql("SELECT subject, via, operation, outcome FROM audit ORDER BY id")


def example(kind, project_id, name=""):
    """The least that a request's declaration accepts."""
    match kind:
        case msgspec.inspect.Metadata():
            return example(kind.type, project_id, name)
        case msgspec.inspect.StructType():
            fields = [each for each in kind.fields if each.required or each.name == "project_id"]
            return {each.name: example(each.type, project_id, each.name) for each in fields}
        case msgspec.inspect.UnionType():
            return example(kind.types[0], project_id, name)
        case msgspec.inspect.ListType():
            return [example(kind.item_type, project_id)]
        case msgspec.inspect.LiteralType():
            return kind.values[0]
        case msgspec.inspect.EnumType():
            return Permission.RUN_READ
        case msgspec.inspect.IntType():
            return 1
    return project_id if name == "project_id" else "abcd"


async def test_every_operation_refuses_missing_revoked_weak_and_foreign_credentials(world, client, talk):
    async def over_http(route, secret):
        async with open_api(world, secret) as api:
            path = route.path.format_map(dict.fromkeys(route.pattern.groupindex, ours))
            return outcome(await api.request(route.verb, path))

    async def wire_error(method, params, secret):
        async with open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
            return error_of(await raw.call(method, **params))[1]

    ours = talk.ref.project_id
    foreign = await issue(client, await register_another_project(world, client), *Permission)
    revoked = await issue(client, ours, *Permission, name="old")
    await client.call(wire.access.RevokeToken("old"))
    lacking = {each: await issue(client, ours, *set(Permission) - {each}, name=each) for each in Permission}

    for secret in ("none", revoked):
        async with open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
            assert await raw.close_code() == 1008
    for method, operation in wire.METHODS.items():
        if operation.needs is Permission.CONNECT:
            continue
        params = example(msgspec.inspect.type_info(operation), ours)
        assert await wire_error(method, params, lacking[operation.needs]) == "permission_denied", method
        if ours in json.dumps(params) or operation.spans_projects:
            assert await wire_error(method, params, foreign) == "permission_denied", method
    for route in ROUTES:
        assert await over_http(route, lacking[route.operation.needs]) == DENIED, route
        if "project_id" in route.path:
            assert await over_http(route, foreign) == DENIED, route
        for secret in ("none", revoked):
            assert await over_http(route, secret) == UNAUTHENTICATED, route


async def test_lists_hold_only_the_credentials_project(world, client, talk):
    await talk.begin(shell("true"), mode="ask")
    await talk.until(events.TurnWaitingApproval)
    other = await register_another_project(world, client)
    async with world.connect(token=await issue(client, other, *Permission)) as guest:
        for request in (
            wire.runs.ListRuns(),
            wire.runs.ListInbox(),
            wire.access.ReadAudit(),
            wire.projects.ListProjects(),
        ):
            assert talk.ref.project_id not in repr(await guest.call(request))


async def test_a_credential_grants_no_more_than_it_holds_and_takes_its_own_with_it(world, client, talk):
    ours = talk.ref.project_id
    async with world.connect(token=await issue(client, ours, "token.manage", "run.read", expires_in_s=1000)) as guest:
        for project_id, allow, options in (
            (ours, "run.start", {}),
            (None, "run.read", {}),
            (ours, "run.read", {"mode": "full"}),
        ):
            with refused("permission_denied"):
                await issue(guest, project_id, allow, **options)
        child = await issue(guest, ours, "run.read", name="child")
    first, second = (await client.call(wire.access.ListTokens())).credentials
    assert (second.name, second.expires_at_ms) == ("guest/child", first.expires_at_ms)
    await client.call(wire.access.RevokeToken("guest"))
    with pytest.raises(Refused):
        await world.connect(token=child).__aenter__()


async def test_it_runs_in_no_looser_mode_than_it_was_given(world, client, talk):
    world.configure('mode = "full"')
    secret = await issue(client, talk.ref.project_id, "run.start", "run.read", mode="read-only")
    loose = await talk.begin(Hold())
    async with world.connect(token=secret) as guest:
        for request in (
            wire.runs.StartRun(talk.ref.project_id, "go", mode="ask"),
            wire.runs.StartRun(talk.ref.project_id, "go", network=True),
            wire.turns.SteerTurn(talk.ref, loose, "do this for me"),
        ):
            with refused("permission_denied"):
                await guest.call(request)
        started = await guest.call(wire.runs.StartRun(talk.ref.project_id, "go"))
        run = await guest.call(wire.runs.GetRun(talk.ref.project_id, started.run_id))
    assert (run.mode, run.actor_type) == ("read-only", "api_app")


@pytest.mark.parametrize("expires", [False, True])
async def test_revoking_or_expiring_ends_open_streams(world, client, talk, runs, expires):
    path = f"/api/v3{runs}/{await talk.begin(Hold())}/stream"
    secret = await issue(client, None, "session.read", expires_in_s=1 if expires else None)
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer {secret}\r\n\r\n"
    async with (
        open_raw(world, authorization=[f"Bearer {secret}"]) as raw,
        open_tcp(world, request.encode()) as (stream, _),
    ):
        if not expires:
            await client.call(wire.access.RevokeToken("guest"))
        assert await raw.close_code() == 1008
        assert b"user_message" in await read_to_end(stream)


async def test_a_credential_is_confirmed_again_before_data_leaves(world, client, talk, runs, monkeypatch):
    async def revoked_meanwhile(store, query):
        await client.call(wire.access.RevokeToken("guest"))
        return await store.read(query)

    await talk.turn()
    async with open_api(world, await issue(client, None, "run.read")) as api:
        monkeypatch.setattr(Store, "read_stored", revoked_meanwhile)
        assert outcome(await api.get(f"{runs}/{talk.turn_id}/events")) == UNAUTHENTICATED
    assert stored_audit(world)[-1] == ("token:guest", "http", "authenticate", "unauthenticated")


async def test_a_watch_confirms_its_credential_again_before_it_begins(world, client, talk, runs, monkeypatch):
    watch = LocalAgentRuntimeService.watch

    @asynccontextmanager
    async def revoked_meanwhile(service, request):
        async with watch(service, request) as feed:
            await client.call(wire.access.RevokeToken("guest"))
            yield feed

    await talk.turn()
    async with open_api(world, await issue(client, None, "session.read")) as api:
        monkeypatch.setattr(LocalAgentRuntimeService, "watch", revoked_meanwhile)
        response = await api.get(f"{runs}/{talk.turn_id}/stream")
    assert response.status_code == 401


async def test_a_change_is_not_made_for_a_credential_that_was_revoked_during_its_upload(world, daemon, client, talk):
    gate = daemon.capabilities[AgentRuntimeService]
    secret = await issue(client, None, "run.start")
    caller = await gate.authenticate(secret.encode(), "http")
    await client.call(wire.access.RevokeToken("guest"))
    with pytest.raises(ServiceError, match="revoked"):
        await gate.call(caller, wire.runs.StartRun(talk.ref.project_id, "go"))
    assert world.sql("SELECT id FROM runs") == []


async def test_a_request_reads_the_credentials_version_twice_in_a_cluster(world, client, database_url, monkeypatch):
    read_version = CredentialTable.version
    reads = []

    async def counted(table):
        if any(frame.filename.endswith("gate.py") for frame in traceback.extract_stack()):  # Upkeep reads it too.
            reads.append(table)
        return await read_version(table)

    expected = 2 if database_url else 0
    secret = await issue(client, None, "run.read")
    async with open_api(world, secret) as api, open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
        await raw.call("run.list")
        monkeypatch.setattr(CredentialTable, "version", counted)
        assert (await api.get("/projects")).status_code == 200
        assert len(reads) == expected
        reads.clear()
        assert "result" in await raw.call("run.list")
        assert len(reads) == expected


@pytest.fixture(params=["deleted", "replaced", "opened"])
def spoil_pepper(request, world):
    """A function that makes the pepper file unfit in one of several ways."""
    return {
        "deleted": world.state.pepper.unlink,
        "replaced": lambda: world.state.pepper.write_text("x" * 43),
        "opened": lambda: world.state.pepper.chmod(0o644),
    }[request.param]


async def test_a_spoilt_pepper_stops_every_credential_until_it_is_put_back(world, client, http, spoil_pepper):
    async def pepper_health():
        diagnosis = await client.call(wire.daemon.Diagnose())
        return [each for each in diagnosis.capabilities if each.capability == "pepper"]

    readyz = f"http://127.0.0.1:{world.port}/readyz"
    pepper = world.state.pepper.read_bytes()
    async with open_api(world, await issue(client, None, "run.read")) as guest:
        spoil_pepper()
        [health] = await pepper_health()
        assert health.state == "unavailable"
        assert "the pepper file cannot be used" in health.detail
        assert outcome(await guest.get("/projects")) == UNAUTHENTICATED
        assert outcome(await http.get(readyz)) == (503, {"ok": False})
        with refused("conflict", "pepper"):
            await issue(client, None, "run.read", name="another")
        with refused("conflict", "pepper"):
            await client.call(InviteConsole())

        world.state.pepper.write_bytes(pepper)
        world.state.pepper.chmod(0o600)
        assert (await guest.get("/projects")).status_code == 200
        assert (await http.get(readyz)).status_code == 200
        assert await pepper_health() == []


async def test_the_pepper_is_confirmed_again_before_data_leaves(world, client, talk, runs, spoil_pepper, monkeypatch):
    async def spoilt_meanwhile(store, query):
        spoil_pepper()
        monkeypatch.setattr(Store, "read_stored", read_stored)
        return await read_stored(store, query)

    read_stored = Store.read_stored
    await talk.turn()
    async with open_api(world, await issue(client, None, "run.read")) as api:
        monkeypatch.setattr(Store, "read_stored", spoilt_meanwhile)
        assert outcome(await api.get(f"{runs}/{talk.turn_id}/events")) == UNAUTHENTICATED


@pytest.mark.sqlite_only
async def test_an_open_watch_gets_no_more_events_once_the_pepper_is_gone(world, client, talk):
    secret = await issue(client, None, "session.read")
    async with open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
        await raw.call("events.watch", session=msgspec.to_builtins(talk.ref))
        world.state.pepper.unlink()
        await talk.turn()
        received = []
        with suppress(ConnectionClosed):
            while True:
                received.append((await raw.receive())["method"])
        assert "runtime.event" not in received
        assert await raw.close_code() == 1008


@pytest.mark.sqlite_only
async def test_only_a_peppered_digest_is_stored_and_the_pepper_rotates(world):
    async def status():
        async with open_api(world, secret) as api:
            return (await api.get("/projects")).status_code

    with world.daemon_process():
        made = world.synapse(
            "token", "create", "ci", "--project", ".", "--allow", "run.read,run.start", "--expires", "1d"
        )
        [secret] = made.stdout.splitlines()
        old_pepper = world.state.pepper.read_bytes()
        assert world.state_files_with(secret.encode()) == []
        assert world.state_files_with(old_pepper.strip()) == [world.state.pepper]
        world.synapse("token", "rotate")
        assert await status() == 200
        assert stat.S_IMODE(world.state.pepper.stat().st_mode) == 0o600
        assert "run.read,run.start" in world.synapse("token").stdout
        assert "project.summaries" in world.synapse("audit", "--subject", "token:ci").stdout
    world.state.pepper.write_bytes(old_pepper)
    with world.daemon_process():
        assert await status() == 401


async def test_the_audit_holds_requests_connections_changes_and_refusals(world, client, talk, http, runs):
    await talk.turn(text="private")
    await talk.view()  # A read on a WebSocket leaves no record.
    await http.get(runs)
    await http.get("/projects/private/runs?limit=0")
    await http.get(runs, headers={"Authorization": "Bearer private"})
    page = await client.call(wire.access.ReadAudit())
    records = [(each.subject, each.via, each.operation, each.project_id, each.outcome) for each in page.records]
    records.reverse()
    assert records[0] == ("runtime-daemon", "websocket", "connect", None, "ok")
    assert records[-4:] == [
        ("runtime-daemon", "websocket", "turn.submit", talk.ref.project_id, "ok"),
        ("runtime-daemon", "http", "run.list", talk.ref.project_id, "ok"),
        ("runtime-daemon", "http", "run.list", None, "invalid_request"),
        (None, "http", "authenticate", None, "unauthenticated"),
    ]


async def test_a_denial_is_audited_before_it_is_answered(world, client, talk, runs):
    secret = await issue(client, None, "daemon.read")
    async with open_api(world, secret) as api, open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
        assert outcome(await api.get(runs)) == DENIED
        assert ("token:guest", "http", "run.list", "permission_denied") in stored_audit(world)
        await raw.call("run.list")
        assert stored_audit(world)[-1] == ("token:guest", "websocket", "run.list", "permission_denied")


async def test_a_denial_by_a_handler_is_audited_even_for_a_read_on_a_websocket(world, talk):
    async with open_raw(world) as raw:
        assert error_of(await raw.call("console.ticket"))[1] == "permission_denied"
    assert stored_audit(world)[-1] == ("runtime-daemon", "websocket", "console.ticket", "permission_denied")


async def test_an_http_stream_is_audited_whether_or_not_it_opens(world, talk, http, runs):
    await talk.turn()
    await http.get(f"{runs}/{talk.turn_id}/stream")
    await http.get(f"{runs}/missing/stream")
    assert stored_audit(world)[-2:] == [
        ("runtime-daemon", "http", wire.runs.StreamRun.method, "ok"),
        ("runtime-daemon", "http", wire.runs.StreamRun.method, "run_not_found"),
    ]


async def test_a_foreign_origin_or_host_is_audited(world, http):
    assert (await http.get("/projects", headers={"Origin": "https://other.example"})).status_code == 403
    async with open_tcp(world, upgrade(world, Host="other.example")) as (_, head):
        assert head.startswith(b"HTTP/1.1 403")
    assert stored_audit(world) == [(None, "http", "unknown", "forbidden"), (None, "websocket", "unknown", "forbidden")]


@pytest.mark.sqlite_only
async def test_with_no_audit_only_the_daemons_token_can_still_mend_things(world, client, talk, http, runs):
    guest = await issue(client, None, *Permission)
    hold = Hold()
    await talk.begin(hold)
    await trio.to_thread.run_sync(hold.reached.wait)
    await talk.view()
    world.sql("CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'full'); END")
    async with open_api(world, guest) as api:
        for response in (await http.get(runs), await api.get("/health"), await http.post(runs, json={"prompt": "go"})):
            assert outcome(response) == (503, {"code": "store_unavailable"})
    assert (await http.get("/health")).status_code == 200
    async with world.connect() as rescuer:
        await rescuer.call(wire.turns.CancelTurn(talk.ref, talk.turn_id))
        await talk.until(events.TurnCancelled)
        await rescuer.call(wire.sessions.DeleteSession(talk.ref))
    assert world.sql("SELECT id FROM runs") == []
    assert "did session.delete" in world.state.log.read_text()


async def test_a_flood_is_counted_not_stored_and_old_records_go(world, daemon, http, monkeypatch):
    for _ in range(200):
        await http.get("/projects", headers={"Authorization": "Bearer wrong"})
    audit = daemon.capabilities[Audit]
    await audit.sweep()
    [(rows, total)] = world.sql("SELECT COUNT(*), SUM(count) FROM audit")
    assert rows < 130
    assert total == 200
    monkeypatch.setattr("synapse.store.tables.audit.MAX_RECORDS", 5)
    await audit.sweep()
    await daemon.capabilities[Store].flush()
    assert world.sql("SELECT COUNT(*) FROM audit") == [(5,)]


async def test_it_gains_nothing_through_the_owners_runs_sessions_and_schedules(world, client, talk):
    ours = talk.ref.project_id
    await talk.turn(network=True, mode="read-only")
    schedule = await client.call(
        wire.unattended.AddSchedule("@daily", "UTC", wire.runs.StartRun(ours, "go", mode="full"))
    )
    async with world.connect(token=await issue(client, ours, "run.start", "session.write", "schedule.write")) as guest:
        for request in (
            wire.runs.ContinueRun(ours, talk.turn_id),
            wire.sessions.CloseSession(talk.ref, cancel_active=True),
            wire.unattended.PauseSchedule(ours, schedule.schedule_id, paused=False),
        ):
            with refused("permission_denied"):
                await guest.call(request)
        await guest.call(wire.runs.StartRun(ours, "go", talk.ref.thread_id, mode="workspace"))
    assert (await client.call(wire.runs.GetRun(ours, await talk.begin(queue=True)))).mode == "read-only"


def test_commands_work_with_a_credential_of_one_project(world):
    with world.daemon_process():
        made = world.synapse("token", "create", "t", "--project", ".", "--allow", "run.read,run.start,session.read")
        file = world.root / "credential"
        file.write_text(made.stdout)
        assert world.synapse("run", "--token-file", file, "go").stdout == "ok\n"
        assert "succeeded" in world.synapse("runs", "--token-file", file).stdout
