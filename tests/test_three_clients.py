"""An editor, the web console and the chat, all in one session."""

from playwright.sync_api import expect

from tests.harness.browser import open_console
from tests.harness.editor import open_editor
from tests.harness.script import write
from tests.harness.terminal import on_terminal
from tests.harness.world import PATIENCE_S


def test_an_editors_prompt_is_approved_in_the_browser_and_followed_in_the_terminal_through_a_restart(world, needs):
    needs("chromium")
    world.model.script(write("greeting", "hello"), "It is written.")
    with (
        world.daemon_process() as first,
        open_editor(world, needs, "--mode", "ask") as editor,
        open_console(world) as page,
    ):
        editor.new_session()
        prompt = editor.begin("write a greeting")
        question = editor.question()
        with on_terminal(world, "--continue") as terminal:
            terminal.see("write a greeting", "+hello")
            first.kill()
            first.wait(PATIENCE_S)
            expect(page.get_by_text("Reconnecting")).to_be_visible()
            with world.daemon_process():
                expect(page.get_by_text("Reconnecting")).to_be_hidden()
                page.get_by_role("button", name="Allow").click()
                terminal.see("Allowed: greeting", "It is written.")
                editor.wait_until_withdrawn(question)
                assert editor.finish(prompt) == {"stopReason": "end_turn"}
                assert editor.text() == "It is written."
    assert (world.work / "greeting").read_text() == "hello"
