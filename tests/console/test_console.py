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
from tests.harness.script import Hold, Think, call, shell, write
from tests.harness.world import PATIENCE_S, wait_until


@pytest.fixture
def daemon_process(world, needs, sandbox):
    needs("chromium")
    world.write("a", "one\n")
    world.commit()
    with world.daemon_process() as process:
        world.synapse("sessions")  # This makes the folder a project.
        yield process


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def say(page, text):
    page.get_by_label("Prompt").fill(text)
    page.keyboard.press("Enter")


def test_a_session_is_prompted_steered_approved_undone_forked_and_stopped(world, daemon_process):
    steps = [call("plan", steps=["look", "write"]), call("task", prompt="a small job"), write("b", "new line")]
    hold = Hold()
    world.model.script(["streaming **now**", hold, *steps], "the sub-agent's report", "finished", Hold())
    with open_console(world) as page:
        page.get_by_label("Mode").select_option("ask")
        picture = {"name": "a.png", "mimeType": "image/png", "buffer": pictures.PNG}
        page.locator("input[type=file]").set_input_files(picture)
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
    assert list(world.files()) == ["a"]
    assert pictures.count_in(world.model.requests[0]) == 1
    assert world.model.requests[2].texts("user")[-1] == "and be brief"


def test_model_and_file_text_stays_text(world, daemon_process):
    trick = "<img src=x onerror=alert(1)> <script>alert(2)</script>"
    links = "![x](http://tracker.invalid/x.png) [y](javascript:alert(3))\n```python\nif a < b: pass\n```"
    world.model.script(write(trick.replace("/", ""), trick), f"{trick} {links}")
    world.synapse("run", trick)
    with open_console(world) as page:
        page.get_by_role("link", name="<img src=x").click()
        expect(page.locator(".markdown")).to_contain_text(trick)
        expect(page.locator(".markdown .k").first).to_have_text("if")
        expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)


def test_the_inbox_works_by_keyboard_on_a_phone_through_a_restart(world, daemon_process):
    world.model.script(shell("touch made"), "done")
    with open_console(world, viewport={"width": 375, "height": 700}) as page:
        daemon_process.kill()
        daemon_process.wait(PATIENCE_S)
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


def test_approvals_keep_their_place_and_typed_text_is_never_lost(world, daemon_process):
    def touch_the_file_that_the_prompt_names(request):
        if request.texts("tool"):
            return "done"
        return shell(f"touch {request.texts('user')[0]}")

    world.model.otherwise = touch_the_file_that_the_prompt_names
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
        page.get_by_role("link", name="Timeline").click()
        page.go_back()
        expect(page.get_by_label("Prompt")).to_have_value("a draft")
        world.synapse("sessions", "delete", page.url.rpartition("/")[2])
        expect(page.get_by_text("This session has been deleted.")).to_be_visible()
    assert sorted(world.files()) == ["a", "first"]


def test_a_schedule_is_added_and_run_and_its_worktree_applied(world, daemon_process):
    world.model.script(write("b", "new"))
    with open_console(world) as page:
        page.get_by_role("link", name="Schedules").click()
        expect(page.get_by_text("No schedules")).to_be_visible()
        page.get_by_label("Prompt").fill("nightly work")
        press(page, "Add")
        press(page, "Run now")
        page.get_by_role("link", name="succeeded").click()
        page.get_by_role("link", name="nightly work").click()
        press(page, "Apply")
        wait_until((world.work / "b").exists)


def test_stages_reasoning_a_queued_prompt_and_a_declined_action_are_shown(world, daemon_process):
    hold = Hold()
    world.model.script([Think("let me see"), hold, shell("touch refused")], "understood")
    stages = ["--setup", "echo prepared", "--until", "echo checked"]
    world.synapse("run", "--detach", "--mode", "ask", *stages, "a task")
    with open_console(world) as page:
        page.get_by_role("link", name="a task").click()
        expect(page.locator(".step", has_text="set-up: echo prepared").locator("pre")).to_have_text("prepared")
        expect(page.locator(".step", has_text="reasoning")).to_contain_text("let me see")

        picture = {"name": "a.png", "mimeType": "image/png", "buffer": pictures.PNG}
        page.locator("input[type=file]").set_input_files(picture)  # With a picture, a prompt queues and does not steer.
        say(page, "for later")
        expect(page.locator(".prompt", has_text="for later")).to_contain_text("queued")
        press(page, "Remove")
        expect(page.locator(".ending .badge")).to_have_text("cancelled")

        hold.released.set()
        page.get_by_label("What to do instead").fill("leave it")
        press(page, "Decline")
        expect(page.locator(".step", has_text="check: echo checked").locator("pre")).to_have_text("checked")
        expect(page.locator(".ending .badge")).to_have_text(["completed", "cancelled"])
        expect(page.get_by_label("Approval")).to_have_count(0)

        page.get_by_role("link", name="Timeline").first.click()
        expect(page.locator(".track .bar.stage")).to_have_count(2)
        expect(page.locator(".track .bar.approval")).to_have_count(1)
    assert "leave it" in world.model.requests[1].texts("tool")[0]


def test_a_long_session_shows_its_end_and_loads_the_rest_on_request(world, daemon_process):
    with connect_blocking() as client:
        session = client.new_session(world.work, "long")
        for number in range(30):
            with client.run(wire.turns.SubmitTurn(session, f"prompt {number}")) as turn:
                assert isinstance(list(turn)[-1].decode(), events.TurnCompleted)
    with open_console(world) as page:
        page.get_by_role("link", name="long").first.click()
        expect(page.locator(".ending").last).to_be_in_viewport()
        expect(page.locator(".turn")).to_have_count(12)
        press(page, "Show earlier turns (18)")
        press(page, "Show earlier turns (6)")
        expect(page.locator(".prompt")).to_have_text([f"prompt {number}" for number in range(30)])


def test_the_token_never_reaches_the_browser_and_its_login_can_be_revoked(world, daemon_process):
    with open_console(world) as page:
        assert world.token not in page.link
        assert world.token not in str(page.evaluate("({...localStorage})"))
        assert "tkt_" not in page.url
        for request in page.sent:
            assert world.token not in str(request.headers)
            assert "tkt_" not in request.url.partition("#")[0]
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

    async def new_login_ticket():
        return (await client.call(wire.console.InviteConsole())).ticket

    async def new_socket_ticket():
        return (await post("ticket", credential)).json()["ticket"]

    login_ticket = await new_login_ticket()
    credential = (await post("login", login_ticket)).json()["secret"]
    assert (await post("login", login_ticket)).status_code == 401
    assert (await post("ticket", await new_login_ticket())).status_code == 403
    assert not await opens_a_socket(await new_login_ticket())
    assert (await post("login", credential)).status_code == 403

    socket_ticket = await new_socket_ticket()
    assert await opens_a_socket(socket_ticket)
    assert not await opens_a_socket(socket_ticket)
    assert (await post("login", await new_socket_ticket())).status_code == 401

    monkeypatch.setattr("synapse.runtime.service.keyring.TICKET_LIFE_S", 0)
    assert (await post("login", await new_login_ticket())).status_code == 401
