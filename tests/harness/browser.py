"""Opens the console in a real Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness.world import PATIENCE_S

expect.set_options(timeout=PATIENCE_S * 1000)


@contextmanager
def open_console(world, **options):
    """Logs in as a user would, and gives the page. `page.link` is the login link, and `page.sent` are its requests.

    At the end, the page must have had no error, and must have asked no other host for anything.
    """
    link = world.synapse("web", "--no-open").stdout.strip()
    errors = []
    requests = []

    def note_policy_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(**options).new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.link = link
        page.sent = requests
        page.on("pageerror", lambda error: errors.append(error.stack or error))
        page.on("console", note_policy_violation)
        page.on("request", lambda request: requests.append(request))
        page.goto(link)
        expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
        yield page
        browser.close()

    assert errors == []
    own_address = link.partition("#")[0]
    assert [request.url for request in requests if not request.url.startswith((own_address, "data:"))] == []
