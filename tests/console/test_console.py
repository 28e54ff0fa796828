import json
from contextlib import suppress

import pytest
from playwright.sync_api import expect
from trio_websocket import ConnectionClosed

from synapse.client import connect_blocking, events, wire
from tests.harness import pictures
from tests.harness.browser import open_console
from tests.harness.http import open_api
from tests.harness.raw import open_raw
from tests.harness.script import Hold, call, shell, write
from tests.harness.world import PATIENCE_S, wait_until


@pytest.fixture
def running(world, needs, sandbox):
    needs("chromium")
    world.write("a", "one\n")
    world.commit()
    with world.daemon_process() as process:
        world.synapse("sessions")  # which makes the folder a project
        yield process


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def say(page, text):
    page.get_by_label("Prompt").fill(text)
    page.keyboard.press("Enter")


def test_a_session_is_prompted_steered_approved_undone_forked_and_stopped(world, running):
    steps = [call("plan", steps=["look", "write"]), call("task", prompt="a small job"), write("b", "new line")]
    world.model.script(["streaming **now**", hold := Hold(), *steps], "the sub-agent's report", "finished", Hold())
    with open_console(world) as page:
        page.get_by_label("Mode").select_option("ask")
        page.locator("input[type=file]").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": pictures.PNG}
        )
        say(page, "make b")
        expect(page.locator(".markdown strong")).to_have_text("now")
        expect(page.get_by_alt_text("a.png")).to_be_visible()
        say(page, "and be brief")
        expect(page.locator(".prompt").last).to_have_text("and be brief")
        hold.released.set()
        expect(page.locator(".approval .added")).to_have_text("+new line")
        press(page, "Allow")
        expect(page.get_by_label("Plan")).to_contain_text("write")
        press(page, "Undo")
        expect(page.get_by_text("Put back 1 file.")).to_be_visible()
        press(page, "Fork here")
        expect(page.get_by_role("heading", name="fork of make b")).to_be_visible()
        say(page, "more")
        press(page, "Stop")
        expect(page.locator(".ending .badge").last).to_have_text("cancelled")
        page.get_by_role("link", name="Timeline").first.click()
        expect(page.locator(".span", has_text="write_file b")).to_be_visible()
    assert (list(world.files()), pictures.count_in(world.model.requests[0])) == (["a"], 1)
    assert world.model.requests[2].texts("user")[-1] == "and be brief"


def test_model_and_file_text_stays_text(world, running):
    trick = "<img src=x onerror=alert(1)> <script>alert(2)</script>"
    links = "![x](http://tracker.invalid/x.png) [y](javascript:alert(3))\n```python\nif a < b: pass\n```"
    world.model.script(write(trick.replace("/", ""), trick), f"{trick} {links}")
    world.synapse("run", trick)
    with open_console(world) as page:
        page.get_by_role("link", name="<img src=x").click()
        expect(page.locator(".markdown")).to_contain_text(trick)
        expect(page.locator(".markdown .k").first).to_have_text("if")
        expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)


def test_the_inbox_works_by_keyboard_on_a_phone_through_a_restart(world, running):
    world.model.script(shell("touch made"), "done")
    with open_console(world, viewport={"width": 375, "height": 700}) as page:
        running.kill(), running.wait(PATIENCE_S)
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        with world.daemon_process():
            world.synapse("run", "--detach", "--mode", "ask", "a task")
            expect(page.get_by_label("Approval")).to_contain_text("touch made")
            for key in ("Tab", "Tab", "Enter"):
                page.keyboard.press(key)
            wait_until((world.work / "made").exists)
            for name in ("Sessions", "Schedules", "Spending", "Health"):
                page.get_by_role("link", name=name).click()
                expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
                assert page.locator("html").evaluate("html => html.scrollWidth") == 375


def test_approvals_keep_their_place_and_typed_text_is_never_lost(world, running):
    world.model.otherwise = lambda request: (
        "done" if request.texts("tool") else shell(f"touch {request.texts('user')[0]}")
    )
    world.synapse("run", "--detach", "--mode", "ask", "first")
    with open_console(world) as page:
        page.get_by_label("What to do instead").press_sequentially("a note")
        world.synapse("run", "--detach", "--mode", "ask", "second")
        expect(page.get_by_label("Approval")).to_have_count(2)
        expect(page.get_by_label("What to do instead").first).to_be_focused()
        page.get_by_role("button", name="Allow").first.dblclick(delay=100)
        expect(page.get_by_label("Approval")).to_have_count(1)
        page.get_by_role("link", name="first").last.click()
        expect(page.locator(".ending")).to_be_visible()
        page.get_by_label("Prompt").fill("a draft")
        page.get_by_role("link", name="Timeline").click(), page.go_back()
        expect(page.get_by_label("Prompt")).to_have_value("a draft")
        world.synapse("sessions", "delete", page.url.rpartition("/")[2])
        expect(page.get_by_text("This session has been deleted.")).to_be_visible()
    assert sorted(world.files()) == ["a", "first"]


def test_a_schedule_is_added_and_run_and_its_worktree_applied(world, running):
    world.model.script(write("b", "new"))
    with open_console(world) as page:
        page.get_by_role("link", name="Schedules").click()
        expect(page.get_by_text("No schedules")).to_be_visible()
        page.get_by_label("Prompt").fill("nightly work")
        press(page, "Add"), press(page, "Run now")
        page.get_by_role("link", name="succeeded").click()
        page.get_by_role("link", name="nightly work").click()
        press(page, "Apply")
        wait_until((world.work / "b").exists)


def test_a_long_session_shows_its_end_and_loads_the_rest_on_request(world, running):
    with connect_blocking() as client:
        session = client.new_session(world.work, "long")
        for number in range(30):
            with client.run(wire.turns.SubmitTurn(session, f"prompt {number}")) as turn:
                assert isinstance(list(turn)[-1].decode(), events.TurnCompleted)
    with open_console(world) as page:
        page.get_by_role("link", name="long").first.click()
        expect(page.locator(".ending").last).to_be_in_viewport()
        expect(page.locator(".turn")).to_have_count(12)
        press(page, "Show earlier turns (18)"), press(page, "Show earlier turns (6)")
        expect(page.locator(".prompt")).to_have_text([f"prompt {number}" for number in range(30)])


def test_the_token_never_reaches_the_browser_and_its_login_can_be_revoked(world, running):
    with open_console(world) as page:
        assert world.token not in str(
            [page.link, page.evaluate("({...localStorage})"), [each.headers for each in page.sent]]
        )
        assert "tkt_" not in page.url + "".join(each.url.partition("#")[0] for each in page.sent)
        [credential] = json.loads(world.synapse("token", "--json").stdout)
        world.synapse("token", "revoke", credential["name"])
        expect(page.get_by_text("Log in from a terminal")).to_be_visible()


async def test_a_ticket_works_once_briefly_and_only_for_its_purpose(world, client, monkeypatch):
    async def post(path, secret):
        async with open_api(world, secret) as api:
            return await api.post(f"/console/{path}")

    async def opens_a_socket(secret):
        async with open_raw(world, authorization=[f"Bearer {secret}"]) as raw:
            with suppress(ConnectionClosed):
                return "result" in await raw.call("project.list")
        return False

    first, second, third = [(await client.call(wire.console.InviteConsole())).ticket for _ in range(3)]
    secret = (await post("login", first)).json()["secret"]
    assert [(await post(*each)).status_code for each in (("login", first), ("ticket", second), ("login", secret))] == [
        401,
        403,
        403,
    ]
    ticket, another = [(await post("ticket", secret)).json()["ticket"] for _ in range(2)]
    assert [await opens_a_socket(each) for each in (third, ticket, ticket)] == [False, True, False]
    assert (await post("login", another)).status_code == 401
    monkeypatch.setattr("synapse.runtime.service.keyring.TICKET_LIFE_S", 0)
    assert (await post("login", (await client.call(wire.console.InviteConsole())).ticket)).status_code == 401
