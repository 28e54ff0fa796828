import json
import stat

import msgspec
import pytest
import trio

from synapse.client import Refused, events, wire
from synapse.contract.wire.request import Permission
from synapse.runtime.transport.routes import ROUTES
from synapse.store.store import Store
from synapse.store.tables.audit import Audit
from tests.harness.http import issue, open_api, outcome
from tests.harness.raw import error_of, open_raw, open_tcp, read_to_end
from tests.harness.script import Hold, shell
from tests.harness.talk import refused

pytestmark = pytest.mark.both_stores


def example(kind, project_id, name=""):
    """The least that a request's declaration accepts."""
    match kind := getattr(kind, "type", kind) if isinstance(kind, msgspec.inspect.Metadata) else kind:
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


async def test_every_operation_with_no_wrong_project_too_weak_and_revoked_credentials(world, client, talk):
    async def over_http(route, secret):
        async with open_api(world, secret) as api:
            path = route.path.format_map(dict.fromkeys(route.pattern.groupindex, ours))
            return outcome(await api.request(route.verb, path))

    async def over_the_wire(operation, secret):
        async with open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
            if secret in ("none", revoked):
                return await raw.close_code()
            return error_of(await raw.call(operation.method, **example(msgspec.inspect.type_info(operation), ours)))[1]

    ours, other = talk.ref.project_id, (await client.call(wire.projects.RegisterProject(str(world.home)))).project_id
    revoked, elsewhere = await issue(client, ours, *Permission, name="old"), await issue(client, other, *Permission)
    await client.call(wire.access.RevokeToken("old"))
    weak = {each: await issue(client, ours, *set(Permission) - {each}, name=each) for each in Permission}
    for operation in (each for each in wire.METHODS.values() if each.needs is not Permission.CONNECT):
        names_project = ours in json.dumps(example(msgspec.inspect.type_info(operation), ours))
        for secret in (weak[operation.needs], *[elsewhere] * (names_project or operation.spans_projects)):
            assert await over_the_wire(operation, secret) == "permission_denied", operation
        assert [await over_the_wire(operation, secret) for secret in ("none", revoked)] == [1008] * 2
    for route in ROUTES:
        for secret in (weak[route.operation.needs], *[elsewhere] * ("project_id" in route.path)):
            assert await over_http(route, secret) == (403, {"code": "permission_denied"}), route
        for secret in ("none", revoked):
            assert await over_http(route, secret) == (401, {"code": "unauthenticated"}), route


async def test_lists_hold_only_the_credentials_project(world, client, talk):
    await talk.begin(shell("true"), mode="ask")
    await talk.until(events.TurnWaitingApproval)
    other = (await client.call(wire.projects.RegisterProject(str(world.home)))).project_id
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
        assert (await raw.close_code(), b"user_message" in await read_to_end(stream)) == (1008, True)


async def test_a_credential_is_confirmed_again_before_data_leaves(world, client, talk, runs, monkeypatch):
    async def revoked_meanwhile(store, query):
        await client.call(wire.access.RevokeToken("guest"))
        return await store.read(query)

    await talk.turn()
    async with open_api(world, await issue(client, None, "run.read")) as api:
        monkeypatch.setattr(Store, "read_stored", revoked_meanwhile)
        assert outcome(await api.get(f"{runs}/{talk.turn_id}/events")) == (401, {"code": "unauthenticated"})


@pytest.mark.sqlite_only
async def test_only_a_peppered_digest_is_stored_and_the_pepper_rotates(world):
    async def status():
        async with open_api(world, secret) as api:
            return (await api.get("/projects")).status_code

    with world.daemon_process():
        made = world.synapse(
            "token", "create", "ci", "--project", ".", "--allow", "run.read,run.start", "--expires", "1d"
        )
        [secret], old_pepper = made.stdout.splitlines(), world.state.pepper.read_bytes()
        assert (world.state_files_with(secret.encode()), world.state_files_with(old_pepper.strip())) == (
            [],
            [world.state.pepper],
        )
        world.synapse("token", "rotate")
        assert (await status(), stat.S_IMODE(world.state.pepper.stat().st_mode)) == (200, 0o600)
        assert "run.read,run.start" in world.synapse("token").stdout
        assert "project.summaries" in world.synapse("audit", "--subject", "token:ci").stdout
    world.state.pepper.write_bytes(old_pepper)
    with world.daemon_process():
        assert await status() == 401


async def test_the_audit_holds_requests_connections_changes_and_refusals(world, client, talk, http, runs):
    await talk.turn(text="private")
    await talk.view(), await http.get(runs), await http.get("/projects/private/runs?limit=0")
    await http.get(runs, headers={"Authorization": "Bearer private"})
    records = (await client.call(wire.access.ReadAudit())).records[::-1]
    assert [
        (each.subject, each.via, each.operation, each.project_id, each.outcome) for each in (records[0], *records[-4:])
    ] == [
        ("runtime-daemon", "websocket", "connect", None, "ok"),
        ("runtime-daemon", "websocket", "turn.submit", talk.ref.project_id, "ok"),
        ("runtime-daemon", "http", "run.list", talk.ref.project_id, "ok"),
        ("runtime-daemon", "http", "run.list", None, "invalid_request"),
        (None, "http", "authenticate", None, "unauthenticated"),
    ]


@pytest.mark.sqlite_only
async def test_with_no_audit_only_the_daemons_token_can_still_mend_things(world, client, talk, http, runs):
    guest = await issue(client, None, *Permission)
    await talk.begin(hold := Hold())
    await trio.to_thread.run_sync(hold.reached.wait), await talk.view()
    world.sql("CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'full'); END")
    async with open_api(world, guest) as api:
        for response in (await http.get(runs), await api.get("/health"), await http.post(runs, json={"prompt": "go"})):
            assert outcome(response) == (503, {"code": "store_unavailable"})
    assert (await http.get("/health")).status_code == 200
    async with world.connect() as rescuer:
        await rescuer.call(wire.turns.CancelTurn(talk.ref, talk.turn_id))
        await talk.until(events.TurnCancelled)
        await rescuer.call(wire.sessions.DeleteSession(talk.ref))
    assert (world.sql("SELECT id FROM runs"), "did session.delete" in world.state.log.read_text()) == ([], True)


async def test_a_flood_is_counted_not_stored_and_old_records_go(world, daemon, http, monkeypatch):
    for _ in range(200):
        await http.get("/projects", headers={"Authorization": "Bearer wrong"})
    await (audit := daemon.capabilities[Audit]).sweep()
    [(rows, total)] = world.sql("SELECT COUNT(*), SUM(count) FROM audit")
    assert (rows < 130, total) == (True, 200)
    monkeypatch.setattr("synapse.store.tables.audit.MAX_RECORDS", 5)
    await audit.sweep(), await daemon.capabilities[Store].flush()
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
        (file := world.root / "credential").write_text(made.stdout)
        assert world.synapse("run", "--token-file", file, "go").stdout == "ok\n"
        assert "succeeded" in world.synapse("runs", "--token-file", file).stdout
